"""One rank's pod: what we know of it, and the calls that change it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from fairgpu.executors.base import Launch
from fairgpu.executors.kubernetes.admission import Share, create_pod
from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.log_collector import LogCollector
from fairgpu.executors.kubernetes.manifest import FINISHED, NOTICE
from fairgpu.executors.kubernetes.outcome import Outcome, outcome_of_rank
from fairgpu.executors.kubernetes.pods import Pod
from fairgpu.executors.kubernetes.settings import Json

SETTLE = 3.0  # A container may appear or disappear this many seconds after the API says so.


@dataclass(slots=True)
class Rank:
    number: int
    name: str
    node: str
    api: Api
    read: Callable[[Json], Pod]
    pod: Pod | None = None  # This is the newest version seen.
    unconfirmed: bool = True  # The pod may not exist, so the API server must be asked.
    gone_at: float | None = None
    bound: bool = False  # This is set even before the watch shows the binding.
    judged: bool = False  # How its start went has been counted for or against its node.
    lost: Outcome | None = None  # This is set once there is no hope of seeing the pod end.
    collector: LogCollector | None = None

    @property
    def over(self) -> bool:
        return bool(self.lost or (self.pod.over if self.pod else self.gone_at))

    @property
    def needs_notice(self) -> bool:
        """Whether the pod may still run, and nothing has told it to stop."""
        return not self.over and not (self.pod and (self.pod.deleted or NOTICE in self.pod.annotations))

    @property
    def has_only_sidecars(self) -> bool:
        return bool(self.pod and self.pod.lingers and not (self.pod.deleted or self.lost or self.gone_at))

    def has_failed(self, launch: Launch) -> bool:
        """Whether this rank has failed or is stopping, in which case the others must stop too."""
        if self.lost or (self.gone_at and not self.over):
            return True
        if not self.pod:
            return False
        if NOTICE in self.pod.annotations:
            return True
        has_ended = self.pod.over or FINISHED in self.pod.annotations
        return outcome_of_rank(self.pod, launch).exit_code != 0 if has_ended else self.pod.deleted

    def outcome(self, launch: Launch) -> tuple[Outcome, Pod | None]:
        """The outcome of a rank that is over, and the pod from which it was read, if any."""
        if self.lost:
            return self.lost, None
        assert self.pod
        return outcome_of_rank(self.pod, launch), self.pod

    def why_waiting(self, namespace: str) -> str:
        reason, message = self.pod.waiting if self.pod else ("", "")
        detail = f"{reason}: {message}" if message else "pulling the image or mounting volumes can be slow"
        where = f"kubectl -n {namespace} describe pod {self.name}"
        return f"Its container on {self.node} has not started ({detail}); see {where}"

    def see(self, pod: Pod) -> None:
        """Keep the newest version of the pod, since an answer and the watch may arrive in either order."""
        if not self.pod or (pod.uid == self.pod.uid and int(pod.version) >= int(self.pod.version)):
            self.pod, self.unconfirmed, self.bound = pod, False, self.bound or bool(pod.node)

    async def create(self, manifest: Json, share: Share) -> None:
        try:
            self.see(self.read(await create_pod(self.api, manifest, share)))
        except ApiError as error:
            # It exists if an earlier try, or an earlier server, got this far.
            if error.code != 409 or not (existing := await self.api.get(self.name)):
                raise
            self.see(self.read(existing))

    async def confirm(self) -> None:
        """Ask the API server whether the pod exists. A watch that lacks it may merely be behind."""
        found = await self.api.get(self.name)
        if found and (not self.pod or self.pod.uid == found["metadata"]["uid"]):
            self.see(self.read(found))
        else:
            self.gone_at, self.unconfirmed = self.gone_at or time.monotonic(), False

    async def bind(self) -> None:
        assert self.pod
        await self.api.bind(self.name, self.pod.uid, self.node)
        self.bound = True

    async def annotate(self, annotations: dict[str, str], *, as_seen: bool = False, spec: Json | None = None) -> None:
        """With `as_seen` it fails if the pod has changed since we last saw it."""
        assert self.pod
        condition = {"resourceVersion": self.pod.version} if as_seen else {"uid": self.pod.uid}
        changes = {"metadata": {"annotations": annotations, **condition}, "spec": spec or {}}
        self.see(self.read(await self.api.patch(self.name, changes)))

    async def end_sidecars(self) -> None:
        """Only a deletion ends them soon. The finalizer keeps the exit status, but the log must be copied first."""
        assert self.pod
        if self.collector:
            await self.collector.finish()
        await self.annotate({FINISHED: "true"})
        self.see(self.read(await self.api.delete(self.name, self.pod.uid, hurry=True)))

    async def delete(self) -> None:
        assert self.pod
        self.see(self.read(await self.api.delete(self.name, self.pod.uid)))
