"""One attempt, from the creation of its pods to its end.

    create unbound -> Prepared -> bind by UID -> deliver the snapshot -> release -> Running -> Ended -> remove the pods

Each look compares the pods with what is wanted and takes the next step, so any step may fail and be repeated, by
this server or the next. A stop is an annotation that entry.sh obeys. A pod that ran is deleted only once its end is
committed, because its log goes with it.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from fairgpu.errors import BadInput
from fairgpu.executors.base import Ended, Launch, Observation, Prepared, Running, Stalled
from fairgpu.executors.kubernetes import outcome
from fairgpu.executors.kubernetes.api import Api, ApiError
from fairgpu.executors.kubernetes.collector import Collector
from fairgpu.executors.kubernetes.delivery import Courier
from fairgpu.executors.kubernetes.manifest import (
    ABORTED,
    DEADLINE,
    MASTER,
    NOTICE,
    awaits_release,
    check_options,
    pod_manifest,
    pod_name,
)
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.executors.kubernetes.outcome import Outcome
from fairgpu.executors.kubernetes.pods import Pod, read_pod
from fairgpu.executors.kubernetes.rank import Rank
from fairgpu.executors.kubernetes.settings import Json, Settings
from fairgpu.units import format_duration

log = logging.getLogger(__name__)

SLOW = 10.0  # seconds after which a start, or a stop past its grace, is worth explaining
SETTLE = 3.0  # seconds that a container may take to appear or disappear after the API says otherwise


@dataclass(frozen=True, slots=True)
class Context:
    """What all attempts share."""

    api: Api
    installation: str
    settings: Settings
    nodes: Nodes
    report: Callable[[Observation], None]
    paused: Callable[[], bool]
    courier: Courier

    def read(self, pod: Json) -> Pod:
        return read_pod(pod, self.installation, self.settings.namespace)


class Attempt:
    def __init__(self, launch: Launch, folder: Path, context: Context) -> None:
        self.launch = launch
        self.ranks = [
            Rank(number, pod_name(context.installation, launch.id, number), node, context.api, context.read)
            for number, node in enumerate(launch.slots)
        ]
        self.end: Ended | None = None
        self._folder = folder
        self._context = context
        self._handles = launch.handles
        self._adopted = launch.handles is not None  # an earlier server began it, and we have not yet seen how it is
        self._news = asyncio.Event()
        self._since = time.monotonic()
        self._stop_reason: str | None = None  # the controller's
        self._failure: Outcome | None = None  # our own reason to give up
        self._stopping_since: float | None = None
        self._prepared: Prepared | None = None
        self._started_at: float | None = None
        self._ended_at = 0.0
        self._trouble: str | None = None
        self._stalled: str | None = None
        self._delivery: asyncio.Task[str | None] | None = None

    def want(self, launch: Launch, stop_reason: str | None) -> None:
        """The controller repeats itself when it may have missed an answer, so answer again."""
        first_handles = launch.handles and not self._handles
        self._handles = self._handles or launch.handles
        self._stop_reason = self._stop_reason or stop_reason
        if self._prepared and not self._handles and not self._stop_reason and not self.end:
            self._context.report(self._prepared)
        if not first_handles:
            self._report_progress()
        self.wake()

    def see(self, pod: Pod, vanished: bool = False) -> None:
        for rank in self.ranks:
            if rank.name == pod.name and (not self._handles or pod.uid == self._handles[rank.number]):
                rank.see(pod)
                rank.doubted = rank.doubted or vanished
                self.wake()

    @property
    def owes_notice(self) -> bool:
        told = (rank.over or (rank.pod and (rank.pod.deleted or NOTICE in rank.pod.orders)) for rank in self.ranks)
        return bool(self._stop_reason) and not all(told)

    def wake(self) -> None:
        self._news.set()

    async def run(self) -> None:
        try:
            while not self.end:
                self._news.clear()
                try:
                    await self._look()
                    self._trouble = None
                except ApiError as error:
                    self._trouble = str(error)
                except Exception:
                    log.exception("Job %d hit an error and carries on", self.launch.id.job)
                    await asyncio.sleep(1)
                self._explain()
                steady = self._started_at and not (self._stopping_since or self._trouble)
                with suppress(TimeoutError):
                    async with asyncio.timeout(0 if self.end else None if steady else 1):
                        await self._news.wait()
        finally:
            if self._delivery:
                self._delivery.cancel()
            for rank in self.ranks:
                if rank.collector:
                    rank.collector.cancel()

    async def _look(self) -> None:
        if not self._handles and not self._prepared and not self._stop_reason and not self._failure:
            await self._prepare()
        await _all(rank.confirm() for rank in self.ranks if rank.doubted)
        for rank in self.ranks:
            self._assess(rank)
        self._note_running()
        if self._stop_reason or self._failure or self._first_failed():
            self._stopping_since = self._stopping_since or time.monotonic()
            await _all(self._stop(rank) for rank in self.ranks)
        elif self._handles:
            await _all(rank.bind() for rank in self.ranks if not rank.bound)
            await self._release()
            self._note_running()
        if all(rank.over for rank in self.ranks):
            await self._finish()
        self._adopted = False

    # Starting.

    async def _prepare(self) -> None:
        try:
            if (self._folder / "stopped").exists():
                self._stop_reason = "it was stopped before"
                return
            check_options(self.launch.image, self.launch.secrets, self._context.settings)  # they may have changed
            await _all(rank.create(self._manifest(rank)) for rank in self.ranks if not rank.pod)
        except BadInput as error:
            self._failure = Outcome(outcome.CANNOT_START, f"It cannot start: {error}")
        except ApiError as error:
            self._failure = outcome.refusal(error) or self._too_slow(str(error))
            if not self._failure:
                raise
        else:
            pods = [rank.pod for rank in self.ranks if rank.pod]
            if any(pod.node for pod in pods):
                self._failure = Outcome(None, "A pod of its name had run already, as happens after a restore.")
            elif len(pods) == len(self.ranks):
                self._prepared = Prepared(self.launch.id, tuple(pod.uid for pod in pods))
                self._context.report(self._prepared)

    def _manifest(self, rank: Rank) -> Json:
        return pod_manifest(self.launch, rank.number, self._context.installation, self._context.settings)

    async def _release(self) -> None:
        """Let a gang's commands start, once every rank is there."""
        pods = [rank.pod for rank in self.ranks if rank.pod and rank.pod.started]
        if awaits_release(self.launch) and len(pods) == len(self.ranks) and (address := pods[0].address):
            waiting = [rank for rank in self.ranks if rank.pod and MASTER not in rank.pod.orders]
            if len(waiting) < len(pods) or self._is_delivered():
                await _all(rank.annotate({MASTER: address}) for rank in waiting)

    def _is_delivered(self) -> bool:
        """It goes on in a task of its own, so that a stop need not wait for it."""
        if not self.launch.snapshot:
            return True
        if not self._delivery:
            pods = [rank.name for rank in self.ranks]
            self._delivery = asyncio.create_task(self._context.courier.deliver(self.launch, pods))
            self._delivery.add_done_callback(self._wake_after)
        if not self._delivery.done():
            self._failure = self._too_slow("its snapshot is still on its way")
            return False
        if error := self._delivery.exception():
            self._delivery, self._failure = None, self._too_slow(str(error))
            raise error
        if why := self._delivery.result():
            self._failure = Outcome(outcome.CANNOT_START, why)
        return not why

    def _wake_after(self, delivery: asyncio.Task[str | None]) -> None:
        if not delivery.cancelled() and not delivery.exception():  # after an error, the next look is soon enough
            self.wake()

    def _too_slow(self, why: str) -> Outcome | None:
        limit = self._context.settings.start_timeout
        if time.monotonic() - self._since < limit or self._context.paused():
            return None
        return Outcome(None, f"It did not start within {format_duration(limit * 1000)}: {why}")

    # Watching.

    def _assess(self, rank: Rank) -> None:
        if self._handles and rank.pod and rank.pod.uid != self._handles[rank.number]:
            rank.pod, rank.gone_at = None, time.monotonic()  # a deposed leader's copy, which nobody will bind
        pod, now = rank.pod, time.monotonic()
        if not pod:
            if self._handles:
                rank.lost = Outcome(None, f"Its pod {rank.name} no longer exists.")
            return
        if pod.started and not rank.collector:
            rank.collector = Collector(rank.api, rank.name, self._folder / str(rank.number))
        if rank.over:
            return
        if rank.gone_at:
            # Its processes outlive the object, by the grace at most.
            if not rank.bound or now > rank.gone_at + self.launch.grace + SETTLE:
                rank.lost = Outcome(None, f"Someone else removed its pod {rank.name} by force.")
        elif pod.node and (why := self._context.nodes.lost(rank.node)):
            rank.lost = Outcome(None, f"Its node {rank.node} was lost: {why}.")
        elif not self._started_at and not self._stopping_since and not self._stop_reason:
            rank.stuck_at = (rank.stuck_at or now) if outcome.is_stuck(pod) else None
            self._failure = self._failure or outcome.cannot_start(pod, now - (rank.stuck_at or now))
            if not pod.started:
                self._failure = self._failure or self._too_slow(self._why_waiting(rank))

    def _first_failed(self) -> Rank | None:
        """A rank without which the others must not go on."""
        for rank in self.ranks:
            pod = rank.pod
            if rank.lost or (rank.gone_at and not rank.over) or (pod and NOTICE in pod.orders):
                return rank
            if pod and (outcome.outcome_of_rank(pod, self.launch).exit_code != 0 if pod.over else pod.deleted):
                return rank
        return None

    def _note_running(self) -> None:
        held = awaits_release(self.launch)
        pods = [rank.pod for rank in self.ranks if rank.pod and (not held or MASTER in rank.pod.orders)]
        starts = [pod.started for pod in pods if pod.started and not (pod.exit and "unstarted" in pod.exit.lines)]
        if not self._started_at and len(starts) == len(self.ranks):
            self._started_at = self._when(max(starts))
            if self._failure and not any(NOTICE in pod.orders for pod in pods):  # we gave up on an outdated view
                self._failure = self._stopping_since = None
            self._report_progress()

    def _when(self, stamp: float) -> float:
        """A node's clock is trusted only for what happened while no server was looking."""
        return time.monotonic() - (max(time.time() - stamp, 0) if self._adopted else 0)

    def _report_progress(self) -> None:
        now = time.monotonic()
        if self._started_at:
            self._context.report(Running(self.launch.id, now - self._started_at))
        if self.end:
            self._context.report(replace(self.end, age=now - self._ended_at))

    def _explain(self) -> None:
        now, message = time.monotonic(), self._trouble and f"Kubernetes says: {self._trouble}"
        slow = [rank for rank in self.ranks if not rank.over]
        if self._stopping_since:
            if slow and now > self._stopping_since + self.launch.grace + SLOW:
                message = message or f"Its pod {slow[0].name} on {slow[0].node} has not ended, and still holds its GPUs"
        elif waiting := [rank for rank in slow if rank.pod and not rank.pod.started]:
            stuck = [rank for rank in waiting if rank.stuck_at]
            if stuck or now > self._since + SLOW:
                message = message or self._why_waiting((stuck or waiting)[0])
        if message != self._stalled and not self.end:
            self._stalled = message
            self._context.report(Stalled(self.launch.id, message))

    def _why_waiting(self, rank: Rank) -> str:
        reason, message = rank.pod.waiting if rank.pod else ("", "")
        detail = f"{reason}: {message}" if message else "pulling the image or mounting volumes can be slow"
        where = f"kubectl -n {self._context.settings.namespace} describe pod {rank.name}"
        return f"Its container on {rank.node} has not started ({detail}); see {where}"

    # Stopping.

    async def _stop(self, rank: Rank) -> None:
        pod = rank.pod
        if not pod or pod.over or pod.deleted or rank.gone_at:
            return
        assert self._stopping_since
        elapsed = time.monotonic() - self._stopping_since
        if rank.lost:  # so that its kubelet ends it, should the node come back
            await rank.delete()
            return
        if NOTICE not in pod.orders:
            await self._give_notice(rank)
        if not pod.started:
            # A container that is about to start will read the notice, and has a log worth keeping if it just did.
            if not rank.bound or outcome.is_stuck(pod) or elapsed > SETTLE:
                await rank.delete()
        elif elapsed > self.launch.grace + SLOW and DEADLINE not in pod.orders:
            # entry.sh has not obeyed. A deadline in the past has the kubelet kill the pod, and keeps the log.
            await rank.annotate({DEADLINE: "true"}, spec={"activeDeadlineSeconds": 1})

    async def _give_notice(self, rank: Rank) -> None:
        failed = self._first_failed()
        if self._stop_reason:
            await rank.annotate({NOTICE: " ".join(self._stop_reason.split()) or "stopped"})
        elif failed and failed.pod and NOTICE in failed.pod.orders:  # finish a stop that reached only some ranks
            orders = {key: failed.pod.orders[key] for key in (NOTICE, ABORTED) if key in failed.pod.orders}
            await rank.annotate(orders)
        else:
            # Our own decision, so it holds only if the pod is still as we saw it: this process may have been frozen.
            reason = f"rank {failed.number} failed" if failed else "it could not start"
            await rank.annotate({NOTICE: reason, ABORTED: "true"}, as_seen=True)

    async def _finish(self) -> None:
        pods = [rank.pod for rank in self.ranks if rank.pod]
        ends = [pod.exit.at + 1 for pod in pods if pod.exit]  # times are cut to whole seconds
        self._ended_at = self._when(max(ends)) if len(ends) == len(self.ranks) else time.monotonic()
        await _all(rank.collector.finish() for rank in self.ranks if rank.collector and not rank.lost)
        noticed = any(map(outcome.was_noticed, pods))
        if self._stop_reason and not self._handles and not self._failure:
            verdict, noticed = outcome.stopped_before_start(self.launch), True
            with suppress(OSError):  # nothing in the cluster remembers it
                self._folder.mkdir(mode=0o750, parents=True, exist_ok=True)
                (self._folder / "stopped").touch()
        else:
            verdict = self._failure or outcome.outcome_of_gang([self._outcome(rank) for rank in self.ranks])
        self.end = Ended(self.launch.id, verdict.exit_code, noticed, verdict.message)
        self._context.report(replace(self.end, age=time.monotonic() - self._ended_at))

    def _outcome(self, rank: Rank) -> tuple[Outcome, Pod | None]:
        if rank.lost:
            return rank.lost, None
        assert rank.pod
        return outcome.outcome_of_rank(rank.pod, self.launch), rank.pod


async def _all(steps: Iterable[Awaitable[None]]) -> None:
    """Run them together, and let each finish before any failure is raised."""
    for result in await asyncio.gather(*steps, return_exceptions=True):
        if result:
            raise result
