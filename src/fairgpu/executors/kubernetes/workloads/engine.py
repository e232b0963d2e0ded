"""Kubernetes as the engine of other tools' jobs. People command those with kubectl, whose rights then apply."""

from collections.abc import Callable, Collection, Mapping

from fairgpu.errors import Conflict
from fairgpu.executors.base import Spelling
from fairgpu.executors.kubernetes.workloads import marks
from fairgpu.executors.kubernetes.workloads.kinds import KINDS, KUBEFLOW
from fairgpu.executors.kubernetes.workloads.model import parse_reference
from fairgpu.executors.kubernetes.workloads.registry import Workloads
from fairgpu.executors.kubernetes.workloads.review import BUDGET, MIN_RUNTIME, SAVES
from fairgpu.spec import JobSpec

_LABELS = {
    **dict.fromkeys(("jobset", "jobset-group"), marks.JOBSET),
    **dict.fromkeys(("raycluster", "ray-group"), marks.RAY),
    **dict.fromkeys((*KUBEFLOW, "kubeflow-group"), marks.KUBEFLOW_JOB),
    "job": "batch.kubernetes.io/job-name",
}


def remedy(verb: str, reference: str) -> str:
    """What to do with kubectl in place of one of fairgpu's commands."""
    namespace, kind, name, _ = parse_reference(reference)
    name, kubectl = name.partition(":")[0], f"kubectl -n {namespace}"
    pods = name if kind == "pod" else f"-l {_LABELS[kind]}={name}" if kind in _LABELS else "POD"
    if verb == "logs":
        return f"use `{kubectl} logs {pods}{' --prefix --tail=-1' if kind in _LABELS else ''}`"
    if verb == "connect":
        return f"use `{kubectl} exec {name if kind == 'pod' else 'POD'}`, or `port-forward`"
    if verb == "resubmit":
        return "delete it, and create it again as before"
    if verb == "cancel":
        return f"use `{kubectl} delete {f'{kind} {name}' if kind in KINDS else f'pod {pods}'}`"
    if verb == "update":
        return (
            f"use `{kubectl} label pod {pods} --overwrite {BUDGET}=NAME`, or `annotate` for {MIN_RUNTIME} and {SAVES}"
        )
    if kind not in KINDS:
        return "a pod cannot be held or released, except by scheduling gates that it was created with"
    patch = f'{{"suspend":{"true" if verb == "hold" else "false"}}}'
    patch = f'{{"runPolicy":{patch}}}' if kind in KUBEFLOW else patch
    warning = ", which also stops any pods that run" if verb == "hold" else ""
    return f"""use `{kubectl} patch {kind} {name} --type=merge -p '{{"spec":{patch}}}'`{warning}"""


class KubernetesEngine:
    spelling = Spelling(
        "Kubernetes",
        options={
            "--budget": f"the pod label {BUDGET}={{}}",
            "--min-runtime": f"the annotation {MIN_RUNTIME}={{}}",
            "--spare": f"the annotation {MIN_RUNTIME}=0",
            "--saves": f"the annotation {SAVES}={{}}",
            "--priority": "a priority class whose value is {}",
            "--nodes": "{} nodes and",
            "--gpus": "{} of nvidia.com/gpu on a node",
        },
        instead=remedy,
    )

    def __init__(self, call: Callable[[Callable[[Workloads], None]], None]) -> None:
        """`call` runs a function on the executor's event loop."""
        self._call = call

    def expect(self, jobs: Mapping[str, str], history_age: float | None) -> None:
        self._call(lambda workloads: workloads.expect(jobs))

    def explain(self, reasons: Mapping[str, str]) -> None:
        self._call(lambda workloads: workloads.explain(reasons))

    def set_drained(self, node: str, reason: str | None) -> None:
        self._call(lambda workloads: workloads.set_drained(node, reason is not None))

    def cancel(self, references: Collection[str]) -> None:
        raise Conflict(remedy("cancel", min(references)))

    def hold(self, references: Collection[str], held: bool, by_owner: bool) -> None:
        raise Conflict(remedy("hold" if held else "release", min(references)))

    def update(self, references: Collection[str], changes: Mapping[str, int | str | None]) -> None:
        raise Conflict(remedy("update", min(references)))

    # Kubernetes has no partitions or accounts, and leaves submissions to the server.

    takes_submissions = False

    def default_account(self, user: str) -> str | None:
        return None

    def govern(self, partitions: Collection[str]) -> None:
        pass

    def submit(self, spec: JobSpec, key: str | None) -> int | None:
        return None

    def submitted(self, user: str, key: str) -> int | None:
        return None

    def recall(self, user: str, reference: str) -> JobSpec | None:
        return None

    def webhook(self, reference: str) -> str | None:
        return None
