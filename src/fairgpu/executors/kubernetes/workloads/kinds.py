"""The objects that own or describe groups of pods, and what each says of its group's size and state."""

import re
from contextlib import suppress
from enum import Enum, auto
from typing import NamedTuple

from fairgpu.core.model import State
from fairgpu.executors.kubernetes.settings import SCHEDULER, Json
from fairgpu.executors.kubernetes.workloads.model import STOPPED, seconds

KUBEFLOW = ("pytorchjob", "tfjob", "xgboostjob", "paddlejob", "jaxjob", "mpijob")
# Each kind has its resource, its API group, and the versions that we can read.
KINDS: dict[str, tuple[str, str, tuple[str, ...]]] = {
    "job": ("jobs", "batch", ("v1",)),
    "jobset": ("jobsets", "jobset.x-k8s.io", ("v1alpha2",)),
    "raycluster": ("rayclusters", "ray.io", ("v1",)),
    "rayjob": ("rayjobs", "ray.io", ("v1",)),
    **{kind: (f"{kind}s", "kubeflow.org", ("v2beta1", "v1") if kind == "mpijob" else ("v1",)) for kind in KUBEFLOW},
    "PodGroup": ("podgroups", "scheduling.x-k8s.io", ("v1alpha1",)),
    "Volcano PodGroup": ("podgroups", "scheduling.volcano.sh", ("v1beta1",)),
}
_ENDS = {
    **dict.fromkeys(("Complete", "SuccessCriteriaMet", "Completed", "Succeeded"), State.SUCCEEDED),
    **dict.fromkeys(("Failed", "FailureTarget"), State.FAILED),
}


class Ref(NamedTuple):
    """An object in a pod's own namespace."""

    kind: str
    name: str
    uid: str = ""  # Without one, any object of that name will do.


class Missing(Enum):
    """Why an object cannot be had."""

    NOT_YET = auto()
    GONE = auto()
    NOT_INSTALLED = auto()  # The cluster has no such kind.
    UNREADABLE = auto()


def owner_of(metadata: Json) -> Ref | None:
    """An object's controller, if it is of a kind that we read. A pod that we stopped no longer calls it so."""
    is_stopped = STOPPED in metadata.get("annotations", {})
    for owner in metadata.get("ownerReferences", ()):
        kind, group = owner["kind"].lower(), owner["apiVersion"].partition("/")[0]
        if (owner.get("controller") or is_stopped) and kind in KINDS and KINDS[kind][1] == group:
            is_sound = re.fullmatch(r"[-.a-z0-9]{1,253} [-\w]{1,64}", f"{owner['name']} {owner['uid']}", re.ASCII)
            return Ref(kind, owner["name"], owner["uid"]) if is_sound else None
    return None


def end_of(owner: Json) -> tuple[State, float | None] | None:
    """The final state of a Job or of an operator's object, and when it was reached if that is known."""
    status = owner.get("status", {})
    for condition in status.get("conditions") or ():
        if condition.get("status") == "True" and (state := _ENDS.get(condition.get("type"))):
            return state, seconds(at) if (at := condition.get("lastTransitionTime")) else None
    if state := _ENDS.get(status.get("jobDeploymentStatus")):
        return state, seconds(at) if (at := status.get("endTime")) else None
    return (State.CANCELLED, None) if "deletionTimestamp" in owner["metadata"] else None


def is_suspended(owner: Json) -> bool:
    spec = owner.get("spec", {})
    return bool(spec.get("suspend") or spec.get("runPolicy", {}).get("suspend"))


def replaces_pods(owner: Json) -> bool:
    """A RayJob starts again only by way of suspension, which KubeRay allows if the job's cluster goes with it."""
    spec = owner.get("spec", {})
    return owner["kind"] != "RayJob" or bool(spec.get("shutdownAfterJobFinishes") and not spec.get("clusterSelector"))


def first_wave(job_spec: Json) -> int:
    """A Job begins with so many pods."""
    parallelism = int(job_spec.get("parallelism", 1))
    return min(parallelism, int(job_spec.get("completions", parallelism)))


def pods_wanted(job: Json) -> int:
    """The Job controller now keeps so many pods in being."""
    spec, status = job["spec"], job.get("status", {})
    done = status.get("succeeded", 0) + len(status.get("uncountedTerminatedPods", {}).get("succeeded", ()))
    if "completions" not in spec:  # After one success, such a Job makes no more pods.
        return 0 if done else first_wave(spec)
    spans = [part.split("-") for part in status.get("failedIndexes", "").split(",") if part]
    given_up = sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
    return max(min(first_wave(spec), int(spec["completions"] - done - given_up)), 0)


def stage_of(jobset: Json, replicated_job: str) -> str:
    """Name the parts of a JobSet that are made together after the first of them. Those made at the start have ''."""
    spec = jobset.get("spec", {})
    parts = spec.get("replicatedJobs", [])
    in_order = spec.get("startupPolicy", {}).get("startupPolicyOrder") == "InOrder"
    after = [index if in_order else part.get("dependsOn") for index, part in enumerate(parts)]
    for part, condition in zip(parts, after, strict=True):
        if part.get("name") == replicated_job and condition:
            return str(parts[after.index(condition)]["name"])
    return ""


def declared_size(kind: str, found: Json, stage: str, has_jobs: bool) -> int | None:
    """So many pods are made without waiting for any to run. None means that the object does not say."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):  # Not every definition has a schema.
        spec = found["spec"]
        if kind.endswith("PodGroup"):
            return int(spec["minMember"])
        if kind == "jobset":
            parts = [(each, each["template"]["spec"]) for each in spec["replicatedJobs"]]
            roles = [
                (job, part.get("replicas", 1) * first_wave(job))
                for part, job in parts
                if stage_of(found, part["name"]) == stage
            ]
        elif kind == "raycluster":
            roles = [(each, _ray_workers(each)) for each in spec.get("workerGroupSpecs", ())]
            roles.append((spec.get("headGroupSpec", {}), 1))
        else:
            (replicas,) = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
            is_late = spec.get("launcherCreationPolicy") == "WaitForWorkersReady" and not has_jobs
            roles = [(it, it.get("replicas", 1)) for name, it in replicas.items() if name != "Launcher" or not is_late]
        # A head or a launcher may be left to another scheduler. If no template names us, a webhook does.
        named = [(role.get("template", {}).get("spec", {}).get("schedulerName"), count) for role, count in roles]
        return int(sum([count for name, count in named if name == SCHEDULER] or [count for _, count in named]))
    return None


def _ray_workers(group: Json) -> int:
    wanted = max(group.get("replicas", 0), group.get("minReplicas", 0))
    return (
        0 if group.get("suspend") else int(min(wanted, group.get("maxReplicas", wanted)) * group.get("numOfHosts", 1))
    )
