"""A workload's pod with the node that its attempt gave it: what its status means, and the calls that change it."""

import time
from dataclasses import dataclass

from fairgpu.executors.kubernetes.api import Api
from fairgpu.executors.kubernetes.rank import SETTLE
from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.workloads.model import STOPPED, Member, seconds

BOUND_BY = "fairgpu/bound-by"  # This annotation names the installation that bound the pod.

_FORCED_GRACE = 30  # A pod that was removed by force is taken to outlive its object by this many seconds at most.
_JOB_FINALIZER = "batch.kubernetes.io/job-tracking"
_JOB_SELECTOR = ("batch.kubernetes.io/controller-uid", "controller-uid")
_COUNT_FAILURES = ("batch/", "kubeflow.org/")  # Owners of these API groups hold a stopped pod against their retries.


@dataclass(slots=True)
class Seat:
    member: Member  # This is the newest version seen.
    node: str | None = None  # It is None until the pod has been placed.
    bound: bool = False  # This is set even before the watch shows the binding.
    interrupted: bool = False  # It was deleted while it ran, so even exit status 0 is no success.
    gone_at: float | None = None
    lost: str | None = None  # This says why there is no hope of seeing the pod end.
    behind_since: float | None = None  # It has kept its gang from starting since this time.

    def __post_init__(self) -> None:
        self.see(self.member)

    def see(self, member: Member) -> None:
        if int(member.pod.version) >= int(self.member.pod.version):
            self.member = member
            self.interrupted = self.interrupted or (member.pod.deleted and not member.pod.over)
            self.node, self.bound = member.pod.node or self.node, self.bound or bool(member.pod.node)

    @property
    def handle(self) -> str:
        """It names the node too, so that a pod that is placed anew waits for a new commit."""
        return f"{self.member.uid}@{self.node}"

    @property
    def over(self) -> bool:
        if self.lost or self.member.pod.over:
            return True
        outlives = min(self.member.grace, _FORCED_GRACE) + SETTLE
        return bool(self.gone_at and (not self.bound or time.monotonic() > self.gone_at + outlives))

    @property
    def leaving(self) -> bool:
        return bool(self.member.pod.deleted or self.gone_at)

    @property
    def stopped(self) -> str | None:
        return self.member.pod.annotations.get(STOPPED)

    @property
    def started(self) -> bool:
        """Whether its main containers have run. They may have failed, or be restarting, since."""
        main = self._status.get("containerStatuses", ())
        return bool(main) and all(map(_has_run, main))

    @property
    def initializing(self) -> bool:
        """Whether an init container is at work. A sidecar, which runs all along, is no sign of progress."""
        sidecars = {
            each["name"] for each in self.member.raw["spec"].get("initContainers", ()) if "restartPolicy" in each
        }
        statuses = self._status.get("initContainerStatuses", ())
        return any(
            "running" in each.get("state", {}) and each["name"] not in sidecars and not each.get("restartCount")
            for each in statuses
        )

    @property
    def rejected(self) -> bool:
        """Whether the kubelet failed it before anything ran, as it does if the node is full after all."""
        return self.member.phase == "Failed" and not self.leaving and not any(map(_has_run, self._containers))

    @property
    def exit_code(self) -> int | None:
        codes = [end["exitCode"] for end in self._ends]
        return 0 if self.member.phase == "Succeeded" else next(filter(None, codes), None)

    @property
    def started_at(self) -> float:
        states = [state for each in self._containers for state in each.get("state", {}).values()]
        return (
            max((seconds(state["startedAt"]) for state in states if state.get("startedAt")), default=0) or time.time()
        )

    @property
    def ended_at(self) -> float | None:
        """Kubernetes cuts times to whole seconds, so this is the latest that it can have been."""
        return max((seconds(end["finishedAt"]) + 1 for end in self._ends if end.get("finishedAt")), default=None)

    @property
    def why_waiting(self) -> str:
        reason, message = self.member.pod.waiting
        detail = f"{reason}: {message}" if message else "its image, its volumes or an init container may be slow"
        where = f"kubectl -n {self.member.namespace} describe pod {self.member.name}"
        return f"Its pod {self.member.name} on {self.node} has not started ({detail}); see {where}"

    @property
    def counted_by(self) -> Json | None:
        """The owner that would count the end of this pod as a failure or a success."""
        owners = self.member.raw["metadata"].get("ownerReferences", ())
        return next(
            (it for it in owners if it.get("controller") and it["apiVersion"].startswith(_COUNT_FAILURES)), None
        )

    async def bind(self, api: Api, annotations: dict[str, str], *, dry_run: bool = False) -> None:
        own = self.member.raw["metadata"].get("annotations", {})
        added = {key: value for key, value in annotations.items() if key == BOUND_BY or key not in own}
        metadata = {"name": self.member.name, "uid": self.member.uid, "annotations": added}
        binding = {"metadata": metadata, "target": {"kind": "Node", "name": self.node}}
        await api.call("POST", f"{self._path}/binding", binding, **({"dryRun": "All"} if dry_run else {}))
        self.bound = self.bound or not dry_run

    async def disown(self, api: Api, reason: str, as_seen: bool) -> Json:
        """Mark the pod as stopped, and hide it from an owner that would count its end. That owner makes a new one.

        A Job counts only the pods that have its finalizer, but its podFailurePolicy judges all that it controls, even
        while it is suspended. Without the selector's labels it does not adopt the pod again. With `as_seen` it fails if
        the pod has changed, since it may have just finished.
        """
        metadata: Json = {**self._precondition(as_seen), "annotations": {STOPPED: reason}}
        if owner := self.counted_by:
            metadata["ownerReferences"] = [{"uid": owner["uid"], "controller": False}]
            metadata["labels"] = dict.fromkeys(_JOB_SELECTOR)
            metadata["$deleteFromPrimitiveList/finalizers"] = [_JOB_FINALIZER]
        return await api.call("PATCH", self._path, {"metadata": metadata})

    async def mark_disrupted(self, api: Api, reason: str) -> Json:
        condition = {
            "type": "DisruptionTarget",
            "status": "True",
            "reason": "PreemptionByScheduler",
            "message": f"fairgpu: {reason}",
            "lastTransitionTime": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        }
        changes = {"metadata": {"uid": self.member.uid}, "status": {"conditions": [condition]}}
        return await api.call("PATCH", f"{self._path}/status", changes)

    async def delete(self, api: Api, grace: int, as_seen: bool) -> Json:
        """With `as_seen` it fails if the pod has changed, since a Job with its own selector may have adopted it."""
        options = {"preconditions": self._precondition(as_seen), "gracePeriodSeconds": grace}
        return await api.call("DELETE", self._path, options)

    def _precondition(self, as_seen: bool) -> Json:
        return {"resourceVersion": self.member.pod.version} if as_seen else {"uid": self.member.uid}

    @property
    def _path(self) -> str:
        return f"namespaces/{self.member.namespace}/pods/{self.member.name}"

    @property
    def _status(self) -> Json:
        status: Json = self.member.raw.get("status", {})
        return status

    @property
    def _containers(self) -> list[Json]:
        return [*self._status.get("containerStatuses", ()), *self._status.get("initContainerStatuses", ())]

    @property
    def _ends(self) -> list[Json]:
        return [end for each in self._containers if (end := _end(each.get("state", {})))]


def _end(state: Json) -> Json | None:
    end: Json | None = state.get("terminated")
    return end if end and end.get("reason") != "ContainerStatusUnknown" else None  # The kubelet is only guessing.


def _has_run(container: Json) -> bool:
    state = container.get("state", {})
    return bool("running" in state or _end(state) or _end(container.get("lastState", {})))
