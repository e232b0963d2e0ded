"""Keeps the live attempts of workloads, and passes each the changes to its pods."""

import asyncio
from collections.abc import Collection

from fairgpu.executors.base import AttemptId, Launch
from fairgpu.executors.kubernetes.attempt import Context
from fairgpu.executors.kubernetes.pods import Pod
from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.workloads.attempt import Shared, WorkloadAttempt
from fairgpu.executors.kubernetes.workloads.layout import Layout
from fairgpu.executors.kubernetes.workloads.model import Spawn, Workload
from fairgpu.executors.kubernetes.workloads.registry import Workloads
from fairgpu.executors.kubernetes.workloads.seat import BOUND_BY

FIRST_PAUSE, LONGEST_PAUSE = 5, 600  # The seconds between starts that fail double each time.


class WorkloadAttempts:
    def __init__(self, context: Context, workloads: Workloads, layout: Layout, spawn: Spawn) -> None:
        self._shared = Shared(context, workloads, layout)
        self._workloads, self._spawn = workloads, spawn
        self._attempts: dict[AttemptId, tuple[WorkloadAttempt, asyncio.Task[None]]] = {}
        self._of_pod: dict[str, WorkloadAttempt] = {}  # A pod is entered once its handle is committed.
        workloads.on_change = self._wake

    def request(self, launch: Launch, stop_reason: str | None) -> None:
        if launch.id not in self._attempts:
            attempt = WorkloadAttempt(launch, self._shared)
            self._attempts[launch.id] = attempt, self._spawn(attempt.run())
            self._workloads.claim(attempt.reference, launch.id)
        attempt = self._attempts[launch.id][0]
        self._unindex(attempt)
        attempt.request(launch, stop_reason)
        self._of_pod.update(dict.fromkeys(attempt.committed, attempt))

    def forget(self, id: AttemptId) -> None:
        if known := self._attempts.pop(id, None):
            attempt, task = known
            task.cancel()
            self._unindex(attempt)
            attempt.release_room()
            if workload := self._workloads.get(attempt.reference):
                workload.failed_starts = workload.failed_starts + 1 if workload.setback else 0
                if workload.setback:
                    pause = min(FIRST_PAUSE * 2 ** (workload.failed_starts - 1), LONGEST_PAUSE)
                    asyncio.get_running_loop().call_later(pause, self._try_again, workload)
            self._workloads.unclaim(attempt.reference)

    def see(self, pod: Pod, raw: Json, deleted: bool) -> None:
        attempt, is_bound = self._of_pod.get(pod.uid), self._is_bound_by_us(pod)
        if not attempt and not is_bound:
            return
        member = self._shared.read(raw)
        if deleted:
            self._shared.bound.pop(pod.uid, None)
        elif is_bound:
            self._shared.bound[pod.uid] = member
        if attempt:
            if seat := attempt.seats.get(pod.uid):
                seat.see(member)
            attempt.wake()

    def keep_only(self, uids: Collection[str]) -> None:
        for uid in self._shared.bound.keys() - uids:
            del self._shared.bound[uid]
            if attempt := self._of_pod.get(uid):
                attempt.wake()

    def accounts_for(self, pod: Pod) -> bool:
        """Whether the controller counts the pod's room. At first it has yet to name its attempts."""
        if attempt := self._of_pod.get(pod.uid):
            return not attempt.end and pod.node in attempt.launch.slots
        return not self._workloads.ready.is_set() and not pod.deleted and self._is_bound_by_us(pod)

    def nodes_of(self, id: AttemptId) -> Collection[str]:
        return known[0].launch.slots if (known := self._attempts.get(id)) else ()

    def uses(self, node: str) -> bool:
        return any(node in attempt.launch.slots and not attempt.end for attempt, _ in self._attempts.values())

    def wake_on(self, nodes: set[str]) -> None:
        for attempt, _ in self._attempts.values() if nodes else ():
            if any(seat.node in nodes for seat in attempt.seats.values()):
                attempt.wake()

    def _try_again(self, workload: Workload) -> None:
        workload.setback = None
        self._workloads.touch(workload)

    def _is_bound_by_us(self, pod: Pod) -> bool:
        return bool(pod.node) and pod.annotations.get(BOUND_BY) == self._shared.context.installation

    def _wake(self, workload: Workload) -> None:
        if workload.attempt and (known := self._attempts.get(workload.attempt)):
            known[0].wake()

    def _unindex(self, attempt: WorkloadAttempt) -> None:
        for uid in attempt.committed:
            if self._of_pod.get(uid) is attempt:
                del self._of_pod[uid]
