"""What we keep of each pod in the cluster, ours or not."""

from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from lightkube.utils.quantity import parse_quantity

from fairgpu.executors.base import AttemptId
from fairgpu.executors.kubernetes import manifest
from fairgpu.executors.kubernetes.settings import GPU, Json

_COUNTED = (GPU, "cpu", "memory")


class Exit(NamedTuple):
    code: int
    reason: str  # This is the container runtime's, such as OOMKilled or StartError.
    lines: list[str]  # The termination message comes from entry.sh, or else from the runtime.
    at: float


@dataclass(frozen=True, slots=True)
class Pod:
    name: str
    uid: str
    version: str
    attempt: AttemptId | None  # It is None for someone else's pod.
    node: str | None
    holds: tuple[float, ...]  # These are its GPUs, CPUs and bytes of memory.
    deleted: bool
    over: bool  # None of its containers runs or ever will.
    annotations: dict[str, str]  # Only fairgpu's are kept.
    address: str | None = None
    started: float | None = None
    exit: Exit | None = None
    waiting: tuple[str, str] = ("", "")  # These are the kubelet's reason and message.
    disruption: str | None = None  # This says why Kubernetes rejected or ended it.
    waits_for_other: bool = False  # `waiting` is about a container that the template or a webhook added.
    start_error: str | None = None  # The runtime could not start one of its containers, and said this.
    lingers: bool = False  # The job's container has ended, but a sidecar keeps the pod and its GPUs.
    runtime_class: str | None = None  # This is set only while it runs, which shows that its node has that runtime.
    namespace: str = ""


def read_pod(pod: Json, installation: str, namespace: str) -> Pod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    attempt = _attempt(metadata, installation) if metadata["namespace"] == namespace else None
    deleted, node = "deletionTimestamp" in metadata, spec.get("nodeName")
    annotations = metadata.get("annotations", {})
    states = {
        container["name"]: container.get("state", {})
        for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    }
    state = states.get(manifest.CONTAINER, {}) if attempt else {}
    waits = {name: each["waiting"] for name, each in states.items() if "waiting" in each}
    # A container with a complaint explains the wait best, and among those the job's own.
    slowest = max(waits, key=lambda name: ("message" in waits[name], name == manifest.CONTAINER), default=None)
    waiting: Json = waits.get(slowest, {})
    ends = (each["terminated"] for each in (state, *states.values()) if "terminated" in each)
    over = status.get("phase") in ("Succeeded", "Failed") or (deleted and not node)
    ended = state.get("terminated")
    if ended and ended.get("reason") == "ContainerStatusUnknown":  # The kubelet never saw it, and is guessing.
        ended = None
    return Pod(
        name=metadata["name"],
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        version=metadata["resourceVersion"],
        attempt=attempt,
        node=node,
        holds=tuple(requested(spec, resource) for resource in _COUNTED),
        deleted=deleted,
        over=over,
        annotations={key: value for key, value in annotations.items() if key.startswith("fairgpu/")},
        address=status.get("podIP"),
        started=_time((state.get("running") or ended or {}).get("startedAt")),
        exit=_exit(ended) if ended else None,
        waiting=(waiting.get("reason", ""), waiting.get("message", "")),
        disruption=_disruption(status),
        waits_for_other=slowest not in (None, manifest.CONTAINER),
        start_error=next((each.get("message", "") for each in ends if each.get("reason") == "StartError"), None),
        lingers=bool(ended) and not over and any("terminated" not in each for each in states.values()),
        runtime_class=spec.get("runtimeClassName") if status.get("phase") == "Running" else None,
    )


@lru_cache(maxsize=4096)
def quantity(text: str) -> float:
    try:
        return float(parse_quantity(text) or 0)
    except (ValueError, ArithmeticError):  # One pod's absurd request must not stop us from reading the others.
        return 0


def _attempt(metadata: Json, installation: str) -> AttemptId | None:
    labels = metadata.get("labels", {})
    job, number = labels.get(manifest.JOB, ""), labels.get(manifest.ATTEMPT, "")
    if labels.get(manifest.INSTALLATION) != installation or not (job.isdigit() and number.isdigit()):
        return None
    attempt = AttemptId(int(job), int(number))
    # A copy made with `kubectl debug` can have our labels, but not our name.
    before_the_rank = manifest.pod_name(installation, attempt, 0).removesuffix("0")
    return attempt if metadata["name"].rstrip("0123456789") == before_the_rank else None


def requested(spec: Json, resource: str) -> float:
    """As the kubelet counts it: init containers run one at a time, beside the sidecars that started before them."""

    def of(part: Json) -> float:
        return quantity(part.get("resources", {}).get("requests", {}).get(resource, "0"))

    sidecars = peak = 0.0
    for container in spec.get("initContainers", ()):
        peak = max(peak, sidecars + of(container))
        if container.get("restartPolicy") == "Always":
            sidecars += of(container)
    steady = sidecars + sum(map(of, spec["containers"]))
    return max(peak, steady, of(spec)) + quantity(spec.get("overhead", {}).get(resource, "0"))


def _exit(ended: Json) -> Exit:
    lines = ended.get("message", "").splitlines()
    return Exit(ended["exitCode"], ended.get("reason", ""), lines, _time(ended.get("finishedAt")) or 0)


def _disruption(status: Json) -> str | None:
    conditions = status.get("conditions", ())
    targeted = [each for each in conditions if (each["type"], each["status"]) == ("DisruptionTarget", "True")]
    for source in (status, *targeted):
        if source.get("reason"):
            return f"{source['reason']}: {source.get('message', '')}".removesuffix(": ")
    return None


def _time(text: str | None) -> float | None:
    seconds = datetime.fromisoformat(text).timestamp() if text else 0
    return seconds if seconds > 0 else None  # A container that could not be started has a start in 1970.
