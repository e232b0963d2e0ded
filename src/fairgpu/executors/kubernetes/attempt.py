"""One attempt, from the creation of its pods to its end.

    create unbound -> Prepared -> bind by UID -> deliver the snapshot -> release -> Running -> Ended -> remove the pods

Each pass compares the pods with what is wanted and takes the next step, so any step may fail and be repeated, by
this server or the next. A pod that ran is deleted only once its end is committed, because its log goes with it.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

from fairgpu.core.model import State
from fairgpu.errors import BadInput
from fairgpu.executors import logs
from fairgpu.executors.base import Declined, Ended, Launch, Observation, Prepared, Running, Stalled
from fairgpu.executors.kubernetes import accounts, blame, outcome
from fairgpu.executors.kubernetes.api import Api, ApiError, together
from fairgpu.executors.kubernetes.job_checks import check_image
from fairgpu.executors.kubernetes.log_collector import LogCollector
from fairgpu.executors.kubernetes.manifest import (
    MASTER,
    NOTICE,
    NVIDIA_RUNTIME,
    REMINDER,
    awaits_release,
    pod_manifest,
    pod_name,
)
from fairgpu.executors.kubernetes.network import Policies
from fairgpu.executors.kubernetes.nodes import Nodes
from fairgpu.executors.kubernetes.outcome import Outcome
from fairgpu.executors.kubernetes.pods import Pod, read_pod
from fairgpu.executors.kubernetes.rank import SETTLE, Rank
from fairgpu.executors.kubernetes.settings import Json, Settings
from fairgpu.executors.kubernetes.snapshot_sender import SnapshotSender
from fairgpu.executors.kubernetes.stop import Stop
from fairgpu.executors.local.supervision.saves import REPORT_EVERY
from fairgpu.units import format_duration

log = logging.getLogger(__name__)

SLOW = 10.0  # A start that takes more seconds than this is explained to the job's owner.
DECLINE_AFTER = 3.0  # A pod is refused for this many seconds before its GPUs are given back. A quota lags a little.
REMINDER_PAUSES = (3.0, 9.0)  # A release is repeated after each of these many seconds.
UID = "uid"  # This file in a first attempt's folder has the uid that it ran as, unless that was the template's.
STOPPED = "stopped"  # This file in an attempt's folder says that it was stopped before its pods were committed.


@dataclass(frozen=True, slots=True)
class Context:
    api: Api
    installation: str
    settings: Settings
    nodes: Nodes
    report: Callable[[Observation], None]
    paused: Callable[[], bool]
    snapshot_sender: SnapshotSender
    pods_on: Callable[[str], Iterable[Pod]]
    policies: Policies

    def read(self, pod: Json) -> Pod:
        return read_pod(pod, self.installation, self.settings.namespace)


class Attempt:
    def __init__(self, launch: Launch, folder: Path, context: Context) -> None:
        self.launch = launch
        self.ranks = [
            Rank(number, pod_name(context.installation, launch.id, number), node, context.api, context.read)
            for number, node in enumerate(launch.slots)
        ]
        self.end: Ended | Declined | None = None
        self._folder = folder
        self._context = context
        self._handles = launch.handles
        self._adopted = launch.handles is not None  # An earlier server began it, and no pass has finished since.
        self._changed = asyncio.Event()
        self._since = time.monotonic()
        self._stop_reason: str | None = None  # This comes from the controller.
        self._failure: Outcome | None = None  # This is the executor's own reason to give up.
        self._stop: Stop | None = None
        self._prepared: Prepared | None = None
        self._started_at: float | None = None
        self._ended_at = 0.0
        self._trouble: str | None = None
        self._stalled: str | None = None
        self._delivery: asyncio.Task[str | None] | None = None
        self._reminders: asyncio.Task[None] | None = None
        self._saves_timer: asyncio.TimerHandle | None = None
        self._report_at = 0.0  # Saves are reported no sooner than this.

    def request(self, launch: Launch, stop_reason: str | None) -> None:
        """Take a start or a stop. The controller repeats a call when it may have missed the answer, so answer again."""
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
                rank.unconfirmed = rank.unconfirmed or vanished
                self.wake()

    @property
    def owes_notice(self) -> bool:
        return bool(self._stop_reason) and any(rank.needs_notice for rank in self.ranks)

    def wake(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        try:
            while not self.end:
                self._changed.clear()
                try:
                    await self._reconcile()
                    self._trouble = None
                except ApiError as error:
                    self._trouble = str(error)
                except Exception:
                    log.exception("Job %d hit an error and carries on", self.launch.id.job)
                    await asyncio.sleep(1)
                self._explain()
                await self._await_change()
        finally:
            if self._delivery:
                self._delivery.cancel()
            if self._reminders:
                self._reminders.cancel()
            if self._saves_timer:
                self._saves_timer.cancel()
            for rank in self.ranks:
                if rank.collector:
                    rank.collector.cancel()

    async def _await_change(self) -> None:
        """Wait for a change, or for a second unless it runs steadily, since there may be a retry or a limit due."""
        if self.end:
            return
        steady = self._started_at and not self._stop and not self._trouble
        with suppress(TimeoutError):
            async with asyncio.timeout(None if steady else 1):
                await self._changed.wait()

    async def _reconcile(self) -> None:
        if not self._handles and not self._prepared and not self._stop_reason and not self._failure:
            await self._prepare()
            if self.end:
                return
        await together(rank.confirm() for rank in self.ranks if rank.unconfirmed)
        for rank in self.ranks:
            self._assess(rank)
            self._judge_node(rank)
        await together(rank.end_sidecars() for rank in self.ranks if rank.has_only_sidecars)
        self._note_running()
        if self._stop_reason or self._failure or any(rank.has_failed(self.launch) for rank in self.ranks):
            self._stop = self._stop or Stop(self.launch, self.ranks)
            await self._stop.advance(self._stop_reason)
        elif self._handles:
            await together(rank.bind() for rank in self.ranks if not rank.bound and not self._context.paused())
            await self._release()
            self._note_running()
        if all(rank.over for rank in self.ranks):
            await self._finish()
        self._adopted = False

    # Starting.

    async def _prepare(self) -> None:
        try:
            if (self._folder / STOPPED).exists():
                self._stop_reason = "it was stopped before"
                return
            # The settings and the budget's members may have changed since it was submitted.
            check_image(self.launch.payload.image, self._context.settings)
            allowed = self._context.settings.belongings.secrets(self.launch.memberships)
            if withdrawn := [secret for secret in self.launch.payload.secrets if secret not in allowed]:
                raise BadInput(
                    f"its owner no longer has the secret {withdrawn[0]!r} under {self.launch.request.budget!r}. "
                    "Ask an administrator, and then use `fairgpu resubmit`"
                )
            await together(self._create(rank) for rank in self.ranks if not rank.pod)
        except BadInput as error:
            self._failure = Outcome(outcome.CANNOT_START, f"It cannot start: {error}")
        except ApiError as error:
            self._failure = outcome.refusal(error)
            if self._failure:
                return
            # Without an answer, a pod may yet appear. Scheduling is then paused, so nobody else could use the GPUs.
            is_refused = error.code and time.monotonic() > self._since + DECLINE_AFTER
            if not is_refused and not self._too_slow(str(error)):
                raise
            self.end = Declined(self.launch.id, f"Kubernetes will not create its pod now: {error}")
            self._report_progress()
        else:
            pods = [rank.pod for rank in self.ranks if rank.pod]
            if any(pod.node for pod in pods):
                self._failure = Outcome(None, "A pod of its name had run already, as happens after a restore.")
            elif len(pods) == len(self.ranks):
                self._prepared = Prepared(self.launch.id, tuple(pod.uid for pod in pods))
                self._context.report(self._prepared)

    async def _create(self, rank: Rank) -> None:
        context, gpus = self._context, len(self.launch.slots[rank.node])
        manifest = pod_manifest(self.launch, rank.number, context.installation, context.settings)
        # Where jobs need this class, so does the device plugin. The class alone may exist without its runtime.
        if gpus and any(pod.runtime_class == NVIDIA_RUNTIME and not pod.attempt for pod in context.pods_on(rank.node)):
            manifest["spec"].setdefault("runtimeClassName", NVIDIA_RUNTIME)
        record = self._folder.with_name(f"{self.launch.folders}.1") / UID
        accounts.hand_over_files(manifest["spec"], self.launch, context.settings, record)
        if context.settings.users and context.nodes.can_ignore_groups_of_image(rank.node):
            accounts.ignore_groups_of_image(manifest["spec"])
        await context.policies.protect(manifest, self.launch.user)
        await rank.create(manifest, context.nodes.share(rank.node, gpus))

    async def _release(self) -> None:
        """Let a gang's commands start, once every rank is there."""
        pods = [rank.pod for rank in self.ranks if rank.pod and rank.pod.started]
        if awaits_release(self.launch) and len(pods) == len(self.ranks) and (address := pods[0].address):
            waiting = [rank for rank in self.ranks if rank.pod and MASTER not in rank.pod.annotations]
            if len(waiting) < len(pods) or self._is_delivered():
                if waiting and not self._reminders:
                    self._reminders = asyncio.create_task(self._remind_of_release())
                await together(rank.annotate({MASTER: address}) for rank in waiting)

    async def _remind_of_release(self) -> None:
        """A busy kubelet can miss a release, and look again only after a minute. Only output shows that it did not."""
        for number, pause in enumerate(REMINDER_PAUSES, 1):
            await asyncio.sleep(pause)
            silent = [rank for rank in self.ranks if rank.pod and not (rank.collector and rank.collector.has_output)]
            with suppress(ApiError):
                await together(rank.annotate({REMINDER: f"release {number}"}) for rank in silent if not rank.over)

    def _is_delivered(self) -> bool:
        """Whether every pod has the snapshot. Sending is a task of its own, so that a stop need not wait for it."""
        if not self.launch.payload.snapshot:
            return True
        if not self._delivery:
            pods = [rank.name for rank in self.ranks]
            self._delivery = asyncio.create_task(self._context.snapshot_sender.deliver(self.launch, pods))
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
        if not delivery.cancelled() and not delivery.exception():  # After an error, the next pass retries.
            self.wake()

    def _too_slow(self, why: str) -> Outcome | None:
        limit = self._context.settings.start_timeout
        if time.monotonic() - self._since < limit or self._context.paused():
            return None
        return Outcome(None, f"It did not start within {format_duration(limit * 1000)}: {why}")

    # Watching.

    def _assess(self, rank: Rank) -> None:
        if self._handles and rank.pod and rank.pod.uid != self._handles[rank.number]:
            rank.pod, rank.gone_at = None, time.monotonic()  # A deposed leader made this pod, and nobody will bind it.
        pod, now = rank.pod, time.monotonic()
        if not pod:
            if self._handles:
                rank.lost = Outcome(None, f"Its pod {rank.name} no longer exists.")
            return
        if pod.started and not rank.collector:
            rank.collector = LogCollector(rank.api, rank.name, self._folder / str(rank.number), self._on_saves)
        if rank.over:
            return
        if rank.gone_at:
            # Its processes outlive the object, by the grace at most.
            if not rank.bound or now > rank.gone_at + self.launch.grace + SETTLE:
                rank.lost = Outcome(None, f"Someone else removed its pod {rank.name} by force.")
        elif pod.node and (why := self._context.nodes.lost(rank.node)):
            rank.lost = Outcome(None, f"Its node {rank.node} was lost: {why}.")
        elif not (self._started_at or self._stop or self._stop_reason or self._failure or pod.started):
            why = rank.why_waiting(self._context.settings.namespace)
            self._failure = outcome.cannot_start(pod) or self._too_slow(why)
            self._judge_node(rank, given_up=self._failure is not None)

    def _judge_node(self, rank: Rank, given_up: bool = False) -> None:
        if rank.judged or not rank.pod:
            return
        suspects, kind = self._context.nodes.suspects, blame.kind_of(self.launch)
        if rank.pod.started:
            rank.judged = True
            suspects.started(rank.node, kind)
        elif why := outcome.against_node(rank.pod, given_up):
            rank.judged = True
            if sick := suspects.failed(rank.node, kind, why, self.launch.user if self.launch.payload.image else None):
                self._context.report(sick)

    def _starts(self) -> list[float]:
        """When each rank that has begun its command started."""
        held = awaits_release(self.launch)
        pods = [rank.pod for rank in self.ranks if rank.pod and (not held or MASTER in rank.pod.annotations)]
        return [pod.started for pod in pods if pod.started and not (pod.exit and "unstarted" in pod.exit.lines)]

    def _may_have_run(self) -> bool:
        """A pod that ended while no server watched it, or that its kubelet did not see out, may have hidden a run."""
        is_unknown = self._adopted or any(rank.lost for rank in self.ranks)
        return bool(is_unknown or self.launch.has_run or self._started_at or self._starts())

    def _note_running(self) -> None:
        if not self._started_at and len(starts := self._starts()) == len(self.ranks):
            self._started_at = self._when(max(starts))
            if self._failure and not any(rank.pod and NOTICE in rank.pod.annotations for rank in self.ranks):
                self._failure = self._stop = None  # The failure was based on an outdated view.
            self._report_progress()

    def _when(self, stamp: float) -> float:
        """The monotonic time of an event. The node's clock is trusted only for what no server was there to see."""
        return time.monotonic() - (max(time.time() - stamp, 0) if self._adopted else 0)

    def _report_progress(self) -> None:
        now = time.monotonic()
        if self._started_at:
            self._context.report(Running(self.launch.id, now - self._started_at))
        self._report_saves()
        if isinstance(self.end, Declined):
            self._context.report(self.end)
        elif self.end:
            self._context.report(replace(self.end, age=now - self._ended_at))

    def _on_saves(self) -> None:
        def report() -> None:
            self._saves_timer, self._report_at = None, time.monotonic() + REPORT_EVERY
            self._report_saves()

        self._saves_timer = self._saves_timer or asyncio.get_running_loop().call_later(
            self._report_at - time.monotonic(), report
        )

    def _report_saves(self) -> None:
        if not self._context.settings.keeps_checkpoints:  # Its saves vanish with its pod, so they make no stop safe.
            return
        saves = [rank.collector.saves for rank in self.ranks if rank.collector and self._started_at]
        for seen in logs.save_observations(self.launch.id, saves, _when_saved):
            self._context.report(seen)

    def _explain(self) -> None:
        message = f"Kubernetes says: {self._trouble}" if self._trouble else self._why_slow()
        if message != self._stalled and not self.end:
            self._stalled = message
            self._context.report(Stalled(self.launch.id, message))

    def _why_slow(self) -> str | None:
        left = [rank for rank in self.ranks if not rank.over]
        if self._stop:
            if left and self._stop.overdue:
                return f"Its pod {left[0].name} on {left[0].node} has not ended, and still holds its GPUs"
        elif waiting := [rank for rank in left if rank.pod and not rank.pod.started]:
            stuck = [rank for rank in waiting if rank.pod and outcome.is_stuck(rank.pod)]
            if stuck or time.monotonic() > self._since + SLOW:
                return (stuck or waiting)[0].why_waiting(self._context.settings.namespace)
        return None

    # Ending.

    async def _finish(self) -> None:
        pods = [rank.pod for rank in self.ranks if rank.pod]
        ends = [pod.exit.at + 1 for pod in pods if pod.exit]  # Kubernetes cuts times to whole seconds.
        self._ended_at = self._when(max(ends)) if len(ends) == len(self.ranks) else time.monotonic()
        await together(rank.collector.finish() for rank in self.ranks if rank.collector and not rank.lost)
        noticed = any(map(outcome.was_noticed, pods))
        if self._stop_reason and not self._handles and not self._failure:
            verdict, noticed = outcome.stopped_before_start(self.launch), True
            with suppress(OSError):  # No pod records this stop, so a file must.
                self._folder.mkdir(mode=0o750, parents=True, exist_ok=True)
                (self._folder / STOPPED).touch()
        else:
            verdict = self._failure or outcome.outcome_of_gang([rank.outcome(self.launch) for rank in self.ranks])
        # The job is done only if every rank that got the notice says so.
        notified = [rank for rank in self.ranks if rank.pod and outcome.was_noticed(rank.pod)]
        done = bool(notified) and all(rank.collector and rank.collector.saves.get("done") for rank in notified)
        requeue = any("requeue" in rank.collector.saves for rank in self.ranks if rank.collector)
        self.end = Ended(self.launch.id, verdict.exit_code, noticed, verdict.message, done=done, requeue=requeue)
        if verdict.exit_code is None and not self._may_have_run():
            self.end = replace(self.end, fate=State.QUEUED)
        self._report_saves()
        self._context.report(replace(self.end, age=time.monotonic() - self._ended_at))


def _when_saved(stamp: str) -> tuple[int, float]:
    """A save is dated by the node's clock, since its line in the log may arrive late."""
    at = datetime.fromisoformat(stamp).timestamp()
    return int(at * 1000), max(time.time() - at, 0)
