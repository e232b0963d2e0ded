"""Stop an attempt's pods. A notice is an annotation that entry.sh obeys; the rest is for pods that cannot or do not."""

import time

from fairgpu.executors.base import Launch
from fairgpu.executors.kubernetes.api import together
from fairgpu.executors.kubernetes.manifest import ABORTED, DEADLINE, NOTICE, REMINDER
from fairgpu.executors.kubernetes.outcome import is_stuck
from fairgpu.executors.kubernetes.rank import SETTLE, Rank

KILL_DELAY = 10.0  # This many seconds after the grace, the kubelet is told to kill the pod.
FIRST_REMINDER = 3.0  # A busy kubelet can miss a notice, and would look again only after a minute.


class Stop:
    """One stop of an attempt. Its grace counts from when this object is made."""

    def __init__(self, launch: Launch, ranks: list[Rank]) -> None:
        self._launch = launch
        self._ranks = ranks
        self._since = time.monotonic()
        self._remind_after = dict.fromkeys(range(len(ranks)), FIRST_REMINDER)

    @property
    def overdue(self) -> bool:
        return time.monotonic() > self._since + self._launch.grace + KILL_DELAY

    async def advance(self, reason: str | None) -> None:
        """Take the next step. `reason` is the controller's, or None if a rank failed or could not start."""
        await together(self._advance(rank, reason) for rank in self._ranks)

    async def _advance(self, rank: Rank, reason: str | None) -> None:
        pod = rank.pod
        if not pod or pod.over or pod.deleted or rank.gone_at:
            return
        settled, overdue = time.monotonic() > self._since + SETTLE, self.overdue  # Read the time before any slow call.
        if rank.lost:  # Its kubelet will then end it, should the node come back.
            await rank.delete()
            return
        if NOTICE not in pod.annotations:
            await self._give_notice(rank, reason)
        if not pod.started:
            # A container that is about to start will read the notice, and has a log worth keeping if it just did.
            if not rank.bound or is_stuck(pod) or settled:
                await rank.delete()
        elif overdue and DEADLINE not in pod.annotations:
            # entry.sh has not obeyed. A deadline in the past has the kubelet kill the pod, and keeps the log.
            await rank.annotate({DEADLINE: "true"}, spec={"activeDeadlineSeconds": 1})
        elif not overdue and (waited := time.monotonic() - self._since) > self._remind_after[rank.number]:
            self._remind_after[rank.number] = waited * 3
            await rank.annotate({REMINDER: f"{waited:.0f}"})

    async def _give_notice(self, rank: Rank, reason: str | None) -> None:
        failed = next((each for each in self._ranks if each.has_failed(self._launch)), None)
        if reason:
            await rank.annotate({NOTICE: " ".join(reason.split()) or "stopped"})
        elif failed and failed.pod and NOTICE in failed.pod.annotations:  # An earlier stop got to only some ranks.
            notice = {key: failed.pod.annotations[key] for key in (NOTICE, ABORTED) if key in failed.pod.annotations}
            await rank.annotate(notice)
        else:
            # Our own decision, so it holds only if the pod is still as we saw it: this process may have been frozen.
            why = f"rank {failed.number} failed" if failed else "it could not start"
            await rank.annotate({NOTICE: why, ABORTED: "true"}, as_seen=True)
