"""Stop a workload's pods so that its owner makes new ones, and counts neither a failure nor a success.

Pods are deleted and not evicted, as when kube-scheduler preempts. A PodDisruptionBudget would otherwise give any
workload protection without end, which only its minimum runtime and its budget's `min_gpus` may give.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fairgpu.executors.kubernetes.api import Api, ApiError, together
from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.workloads.model import STOPPED, Member, Workload
from fairgpu.executors.kubernetes.workloads.seat import Seat

PATIENCE = 10.0  # After this many seconds, a pod that keeps changing can no longer put off its stop.
OPERATOR_WAIT = 30.0  # KubeRay gets this many seconds to notice that a RayJob is suspended.


class Stop:
    """One stop. Every step leaves its mark in the cluster, so another server can take up a stop that is half done."""

    def __init__(
        self,
        api: Api,
        read: Callable[[Json], Member],
        tell: Callable[[Member, str], None],
        reason: str,
        longest_grace: float,
    ) -> None:
        self._api, self._read, self._tell = api, read, tell
        self._reason, self._longest_grace = reason, longest_grace
        self._since = time.monotonic()
        self._suspended = False

    async def advance(self, seats: list[Seat], workload: Workload | None) -> bool:
        """Take the next step, and return whether every pod is on its way out.

        No pod is signalled until all are disowned, since its peers may then crash.
        """
        seats = [seat for seat in seats if not seat.gone_at]
        owned = [seat for seat in seats if not seat.stopped or seat.counted_by]
        await together(self._apply(seat, seat.disown(self._api, self._reason, self._is_patient)) for seat in owned)
        if workload and workload.kind == "rayjob" and workload.requeue and not await self._reset_ray_job(workload):
            return False
        await together(self._delete(seat) for seat in seats if self._needs_deleting(seat))
        return True

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._since + self._longest_grace + PATIENCE

    @property
    def _is_patient(self) -> bool:
        return time.monotonic() < self._since + PATIENCE

    def _needs_deleting(self, seat: Seat) -> bool:
        """Someone may have deleted it already, but with any grace they liked."""
        given = seat.member.raw["metadata"].get("deletionGracePeriodSeconds")
        return given is None or given > max(self._longest_grace, 1)

    async def _delete(self, seat: Seat) -> None:
        # A grace of 0 would remove the object at once, and hide a process that still holds GPUs.
        grace = max(min(seat.member.grace, int(self._longest_grace)), 1)
        if seat.bound and not seat.over and not seat.member.pod.disruption:
            with suppress(ApiError):  # It only informs, so it must not hold up the stop.
                await self._apply(seat, seat.mark_disrupted(self._api, self._reason))
        if seat.counted_by and self._is_patient:
            raise ApiError(409, f"its owner has adopted the pod {seat.member.name} again")
        await self._apply(seat, seat.delete(self._api, grace, self._is_patient))
        capped = ", which is the most that policy.max_grace allows" if grace < seat.member.grace else ""
        self._tell(seat.member, f"Stopped by fairgpu: {self._reason}. Its grace is {grace} s{capped}.")

    async def _apply(self, seat: Seat, call: Awaitable[Json]) -> None:
        try:
            seat.see(self._read(await call))
        except ApiError as error:
            if error.code != 404:  # The watch is about to say that the pod is gone.
                raise

    async def _reset_ray_job(self, workload: Workload) -> bool:
        """A running RayJob fails with its cluster, unless it is suspended. Return whether that is over.

        Once KubeRay has begun to suspend it, it goes through with that and then starts afresh, so the flag is cleared
        at once. Our annotation tells our suspension from its owner's.
        """
        path = f"/apis/ray.io/v1/namespaces/{workload.namespace}/rayjobs/{workload.name}"
        try:
            job = await self._api.call("GET", path)
        except ApiError as error:
            if error.code == 404:
                return True
            raise
        metadata, is_running = job["metadata"], job.get("status", {}).get("jobDeploymentStatus") == "Running"
        is_ours = STOPPED in metadata.get("annotations", {})
        if is_ours and is_running and time.monotonic() < self._since + OPERATOR_WAIT:
            return False
        if not is_ours and (self._suspended or job["spec"].get("suspend") or not is_running):
            return True
        mark = {"resourceVersion": metadata["resourceVersion"], "annotations": {STOPPED: None if is_ours else "true"}}
        await self._api.call("PATCH", path, {"metadata": mark, "spec": {"suspend": not is_ours}})
        self._suspended = True
        return is_ours
