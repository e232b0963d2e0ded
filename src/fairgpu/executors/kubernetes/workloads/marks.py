"""Which group a pod belongs to, and how large its own marks say that the group is."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.workloads.kinds import KUBEFLOW, Missing, Ref, owner_of, stage_of

Find = Callable[[Ref], Json | Missing]

GROUP_SIZE = "fairgpu/group-size"
JOBSET_JOBS = "jobset.sigs.k8s.io/global-replicas"
JOBSET, KUBEFLOW_JOB, RAY = "jobset.sigs.k8s.io/jobset-name", "training.kubeflow.org/job-name", "ray.io/cluster"
_TASK_GROUPS = "yunikorn.apache.org/task-groups"
_POD_GROUPS = {
    "scheduling.x-k8s.io/pod-group": "PodGroup",
    "scheduling.k8s.io/group-name": "Volcano PodGroup",
    "scheduling.volcano.sh/group-name": "Volcano PodGroup",
}
_NAMES = ("kueue.x-k8s.io/pod-group-name", "pod-group.scheduling.sigs.k8s.io/name", *_POD_GROUPS)
_COUNTS = (
    "kueue.x-k8s.io/pod-group-total-count",
    "pod-group.scheduling.sigs.k8s.io/min-available",
    "scheduling.volcano.sh/group-min-member",
)


class Identity(NamedTuple):
    group: Ref  # If it has no UID, only labels hold the group together, and its kind ends in -group.
    sized_by: Ref | None = None  # This operator's object says how many pods there are.
    job: Ref | None = None  # This Job made the pod.


def marks_of(subject: Json) -> dict[str, str]:
    """Tools differ in what they make a label and what an annotation, so either will do."""
    return {**subject["metadata"].get("annotations", {}), **subject["metadata"].get("labels", {})}


def identify(pod: Json, find: Find) -> Identity | Missing:
    """Find a pod's group, unless that depends on an object that cannot be read now."""
    marks, owner, job = marks_of(pod), owner_of(pod["metadata"]), None
    if owner and owner.kind == "job":
        if isinstance(found := find(job := owner), Missing) and found is not Missing.GONE:
            return found
        owner = None if isinstance(found, Missing) else owner_of(found["metadata"])
        # Ray's submitter runs after its cluster is up, and its cleaner after the cluster is gone.
        if (owner and owner.kind.startswith("ray")) or marks.get("ray.io/originated-from-crd") == "RayJob":
            return Identity(job, job=job)
    if owner and owner.kind in KUBEFLOW:
        return Identity(owner, owner, job)
    if owner and owner.kind in ("raycluster", "jobset"):
        if isinstance(found := find(owner), Missing):
            return found if found in (Missing.NOT_YET, Missing.UNREADABLE) else Identity(owner, owner, job)
        if (above := owner_of(found["metadata"])) and above.kind == "rayjob":  # It outlives its clusters.
            return Identity(above, owner)
        stage = stage_of(found, marks.get("jobset.sigs.k8s.io/replicatedjob-name", ""))
        return Identity(owner._replace(name=f"{owner.name}:{stage}") if stage else owner, owner, job)
    if labelled := _by_labels(marks):
        return labelled._replace(job=job)
    return Identity(job or Ref("pod", pod["metadata"]["name"], pod["metadata"]["uid"]), job=job)


def _by_labels(marks: dict[str, str]) -> Identity | None:
    if name := _name(marks, JOBSET):
        return Identity(Ref("jobset-group", name), Ref("jobset", name))
    if name := _name(marks, RAY):
        return Identity(Ref("ray-group", name), Ref("raycluster", name))
    if name := _name(marks, KUBEFLOW_JOB):
        operator = marks.get("training.kubeflow.org/operator-name", "").partition("-")[0].removesuffix("job")
        return Identity(
            Ref("kubeflow-group", name), Ref(kind, name) if (kind := f"{operator}job") in KUBEFLOW else None
        )
    keys = (*_NAMES, "yunikorn.apache.org/app-id", "applicationId") if _TASK_GROUPS in marks else _NAMES
    return next((Identity(Ref("pod-group", name)) for key in keys if (name := _name(marks, key))), None)


def _name(marks: dict[str, str], key: str) -> str:
    """An annotation may hold anything, but this name is stored, and shown in commands."""
    return re.sub(r"[^-.\w]", "_", marks.get(key, "")[:253], flags=re.ASCII)


def pod_group(pod: Json) -> Ref | None:
    marks = marks_of(pod)
    return next((Ref(kind, marks[key]) for key, kind in _POD_GROUPS.items() if marks.get(key)), None)


def marked_size(pod: Json, by_variables: bool) -> int | None:
    """Only Kubeflow's variables are known to count pods."""
    marks = marks_of(pod)
    sizes = [marks.get(key) for key in _COUNTS]
    with suppress(LookupError, TypeError, ValueError, RecursionError):
        sizes.append(str(sum(each["minMember"] for each in json.loads(marks[_TASK_GROUPS]))))
    return next(filter(None, map(as_size, [*sizes, *(_sizes_in_variables(pod) if by_variables else ())])), None)


def as_size(text: str | None) -> int | None:
    return (int(text) or None) if text and text.isdecimal() and len(text) < 7 else None


def _sizes_in_variables(pod: Json) -> Iterator[str | None]:
    variables = {it["name"]: it.get("value", "") for each in pod["spec"]["containers"] for it in each.get("env", ())}
    # Releases that set PET_NNODES count processes in WORLD_SIZE. An elastic job gives its least and its most.
    yield variables.get("PET_NNODES", variables.get("WORLD_SIZE", "")).partition(":")[0]
    with suppress(LookupError, TypeError, ValueError, AttributeError, RecursionError):
        yield str(sum(map(len, json.loads(variables["TF_CONFIG"])["cluster"].values())))
