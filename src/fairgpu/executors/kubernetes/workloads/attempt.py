"""One attempt of a workload, whose pods another tool makes and replaces.

    place the pods -> Prepared -> bind by UID -> Running -> seat or turn away later pods -> Ended

Each pass compares the pods with what is wanted and takes the next step, so any step may fail and be repeated, by
this server or the next. A later pod takes over room that the attempt holds, and so never renews its contract.
"""

import asyncio
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from fairgpu.core.model import Outcome, State
from fairgpu.executors.base import Declined, Ended, Launch, Prepared, Running, Shrunk, Stalled
from fairgpu.executors.kubernetes.api import ApiError, together
from fairgpu.executors.kubernetes.attempt import SLOW, Context
from fairgpu.executors.kubernetes.manifest import DO_NOT_EVICT
from fairgpu.executors.kubernetes.settings import Json
from fairgpu.executors.kubernetes.workloads import assignment
from fairgpu.executors.kubernetes.workloads.ending import Failure, broken, ending
from fairgpu.executors.kubernetes.workloads.layout import Layout
from fairgpu.executors.kubernetes.workloads.model import Member, Workload, seconds
from fairgpu.executors.kubernetes.workloads.needs import Needs, read_needs
from fairgpu.executors.kubernetes.workloads.registry import Workloads
from fairgpu.executors.kubernetes.workloads.seat import BOUND_BY, Seat
from fairgpu.executors.kubernetes.workloads.stop import Stop
from fairgpu.spec import Held
from fairgpu.units import SECOND, format_duration

log = logging.getLogger(__name__)

BIND_TIMEOUT = 30.0  # A binding that fails for this many seconds ends the start.
OWNER_WAIT = 5.0  # An owner gets this many seconds after its last pod to say how it ended, or to make more pods.
SUCCESSOR_WAIT = 10.0  # The GPUs of a pod that has finished are kept this many seconds for the next one.
_HOPELESS = ("ErrImageNeverPull", "InvalidImageName")


@dataclass(frozen=True, slots=True)
class Shared:
    context: Context
    workloads: Workloads
    layout: Layout
    # These are the pods that this installation has bound, by UID, even if their namespace is no longer governed.
    bound: dict[str, Member] = field(default_factory=dict)

    def read(self, raw: Json) -> Member:
        return Member(self.context.read(raw), raw, read_needs(raw))


class WorkloadAttempt:
    def __init__(self, launch: Launch, shared: Shared) -> None:
        self.launch = launch
        self.reference = launch.payload.reference or ""
        self.seats: dict[str, Seat] = {}
        self.end: Ended | Declined | None = None
        self.failure: Failure | None = None
        self._shared, self._context = shared, shared.context
        self._changed = asyncio.Event()
        self._since = time.monotonic()
        self._adopted = launch.handles is not None  # An earlier server or attempt began it.
        self._may_be_bound = self._adopted  # A binding with no answer may still take effect.
        self._is_catching_up = self._adopted  # This lasts for one pass.
        self._held: Mapping[str, Held] = {}
        self._asked: Prepared | Shrunk | None = None  # This awaits the controller's commit.
        self._stop_reason: str | None = None
        self._stop: Stop | None = None
        self._started_at = self._since if launch.has_run else None
        self._ended_at: float | None = None
        self._idle_since: float | None = None
        self._trouble: str | None = None
        self._stalled: str | None = None

    def request(self, launch: Launch, stop_reason: str | None) -> None:
        """Take a start or a stop. The controller repeats a call when it may have missed the answer, so answer again."""
        self.launch, self._stop_reason = launch, self._stop_reason or stop_reason
        if isinstance(self._asked, Prepared) and self._asked.handles == launch.handles:
            self._asked = None
        if self._started_at and not launch.has_run:
            self._context.report(Running(launch.id, time.monotonic() - self._started_at))
        if self.end:
            self._report_end()
        elif self._asked:
            self._context.report(self._asked)
        self._stalled = None
        self.wake()

    @property
    def committed(self) -> list[str]:
        """The UIDs of the pods that the database knows."""
        return [handle.partition("@")[0] for handle in self.launch.handles or ()]

    def release_room(self) -> None:
        self._shared.layout.release([uid for uid, seat in self.seats.items() if not seat.bound])

    def wake(self) -> None:
        self._changed.set()

    async def run(self) -> None:
        await self._shared.workloads.ready.wait()
        if self._adopted:
            self._adopt()
        while not self.end:
            self._changed.clear()
            try:
                await self._reconcile(self._shared.workloads.get(self.reference))
                self._trouble, self._is_catching_up = None, False
            except ApiError as error:
                self._trouble = str(error)
            except Exception:
                log.exception("Job %d hit an error and carries on", self.launch.id.job)
                await asyncio.sleep(1)
            if not self.end:
                self._explain()
                with suppress(TimeoutError):
                    async with asyncio.timeout(None if self._is_steady() else 1):
                        await self._changed.wait()

    def _is_steady(self) -> bool:
        """Whether no retry or limit can fall due."""
        busy = self._stop or self._trouble or self._idle_since or self._ended_at or self._context.paused()
        return not busy and all(seat.over or (seat.started and not seat.leaving) for seat in self.seats.values())

    async def _reconcile(self, workload: Workload | None) -> None:
        if not self.seats and not self._adopted and not self._stop_reason:
            return await self._prepare(workload)
        self._assess(workload)
        if reason := self._stop_reason or (self.failure and self.failure.message):
            if not self._may_be_bound:
                return self._withdraw()
            if not self._stop and workload and self.failure and self.failure.may_recur:
                workload.setback = f"waiting to try again. {self.failure.message}"
                self._shared.workloads.touch(workload)
            if not self._stop and workload and not workload.fate:
                self._shared.workloads.tell_owners(workload, self._stop_event, f"Stopped by fairgpu: {reason}.")
            self._stop = self._stop or self._new_stop(reason)
            doomed = [seat for seat in self.seats.values() if _is_doomed(seat, workload)]
            if not await self._stop.advance(doomed, workload):
                return None
        elif self._live and not self._asked and not self._context.paused():
            await self._carry_on(workload)
        if not self.end and not any(seat.bound or not self._stop for seat in self._live):
            self._finish(workload)
        return None

    async def _carry_on(self, workload: Workload | None) -> None:
        if rejected := [seat for seat in self.seats.values() if seat.rejected and _is_doomed(seat, workload)]:
            await self._new_stop("its kubelet rejected it").advance(rejected, None)
        if any(not seat.node for seat in self._live):
            if why := await self._place([seat.member for seat in self._live if not seat.node]):
                self.failure = Failure(why, may_recur=True)
                self.wake()
        elif any(not seat.bound for seat in self._live):
            await self._bind()
        elif workload:
            await self._seat_late_pods(workload)
        self._give_back_idle_gpus(workload)

    @property
    def _live(self) -> list[Seat]:
        return [seat for seat in self.seats.values() if not seat.over]

    # Starting.

    def _adopt(self) -> None:
        workload = self._shared.workloads.get(self.reference)
        for uid in self.committed:
            if member := self._shared.bound.get(uid) or (workload and workload.members.get(uid)):
                self.seats[uid] = Seat(member)
            elif not self.launch.has_run and workload and workload.waiting:
                self.failure = Failure("One of its pods was deleted before all had started", Outcome.REQUEUED)
        if workload and workload.kind == "rayjob" and not workload.fate and not self._live:
            self.failure = Failure("Its pods no longer exist")  # A stop that was cut short may have left it suspended.
        held = assignment.held(self._shared.layout, self._placed(), self.launch.slots)
        self._held = _larger({node: Held(gpus) for node, gpus in self.launch.slots.items()}, held)

    async def _prepare(self, workload: Workload | None) -> None:
        if not workload or not (gang := self._shared.workloads.gang(workload)):
            self._decline((workload and workload.barred) or "its pods have changed")
        elif why := await self._place(gang):
            self._decline(why)

    async def _place(self, members: list[Member]) -> str | None:
        """Give these pods nodes beside the others, and ask for the commit. Return why not, if they do not fit."""
        layout, uids = self._shared.layout, [member.uid for member in members]
        staying = [seat for seat in self._live if seat.bound]
        everyone = [*(seat.member for seat in staying), *members]
        found = assignment.assign(layout, [member.needs for member in everyone], self.launch)
        if isinstance(found, str):
            return found
        try:
            await together(self._context.api.select_node(*claim) for claim in found.claims)
        except ApiError as error:
            layout.release(uids)
            return f"Kubernetes would not prepare its volumes: {error}"
        self.seats = {seat.member.uid: seat for seat in staying}
        self.seats |= {member.uid: Seat(member, found.nodes[member.uid]) for member in members}
        self._held = _larger(self._held, found.held)
        self._asked = Prepared(self.launch.id, tuple(seat.handle for seat in self.seats.values()), self._held)
        self._context.report(self._asked)
        return None

    async def _bind(self) -> None:
        api, unbound = self._context.api, [seat for seat in self._live if not seat.bound]
        marks = (DO_NOT_EVICT if self.launch.min_runtime else {}) | {BOUND_BY: self._context.installation}
        if not self._may_be_bound:
            try:  # A binding cannot be undone, so first see that each would be accepted.
                await together(seat.bind(api, marks, dry_run=True) for seat in unbound)
            except ApiError as error:
                if 400 <= error.code < 500:
                    return self._decline(f"Kubernetes refuses to bind one of its pods: {error}")
                raise
        self._may_be_bound = True
        try:
            await together(seat.bind(api, marks) for seat in unbound)
        finally:
            for seat in unbound:
                if seat.bound:
                    paid = f"job {self.launch.id.job}, charged to {self.launch.request.budget}"
                    self._shared.workloads.events.tell(seat.member, "Scheduled", f"Placed on {seat.node} as {paid}.")
        return None

    def _decline(self, why: str) -> None:
        self.end = Declined(self.launch.id, why)
        self._report_end()

    def _withdraw(self) -> None:
        """End an attempt that has touched no pod."""
        if self.failure and not self._stop_reason:
            return self._decline(self.failure.message)
        self.end = Ended(self.launch.id, None, True, launched=False, outcome=Outcome.REQUEUED, fate=State.QUEUED)
        return self._report_end()

    # Following.

    def _assess(self, workload: Workload | None) -> None:
        now, seats = time.monotonic(), self.seats.values()
        for uid, seat in self.seats.items():
            if member := self._shared.bound.get(uid) or (workload and workload.members.get(uid)):
                seat.see(member)
            else:
                seat.gone_at = seat.gone_at or now
            if seat.bound and not seat.over and not seat.lost:
                seat.lost = self._why_lost(seat)
        if self._stop or self._stop_reason or self.failure:
            return
        if not self._started_at and seats and self._has_started(now):
            age = self._age(max(seat.started_at for seat in seats))
            self._started_at = now - age
            self._context.report(Running(self.launch.id, age))
        if why := next((seat.stopped for seat in self._live if seat.stopped), None):
            self.failure = Failure(why)  # An earlier server began to stop it.
        has_begun = any(seat.started for seat in seats)
        for seat in seats:
            self.failure = self.failure or broken(seat, bool(self._started_at)) or self._too_slow(seat, has_begun, now)

    def _age(self, stamp: float) -> float:
        """The node's clock is trusted only for what no server was there to see."""
        return max(time.time() - stamp, 0) if self._is_catching_up else 0

    def _why_lost(self, seat: Seat) -> str | None:
        if why := self._context.nodes.lost(seat.node or ""):
            return f"Its node {seat.node} was lost: {why}"
        # A node without GPUs is never found to be lost, and its pod must not keep the others' GPUs for ever.
        due, limit = seat.member.raw["metadata"].get("deletionTimestamp"), self._context.settings.node_timeout
        if due and not seat.member.needs.resources.gpus and time.time() > seconds(due) + limit:
            return f"Its pod {seat.member.name} on {seat.node} does not end"
        return None

    def _has_started(self, now: float) -> bool:
        """Init containers may work for long, but not with a contract that has yet to begin."""
        is_late = now > self._since + self._context.settings.start_timeout
        return all(seat.started or (is_late and seat.initializing) for seat in self.seats.values())

    def _too_slow(self, seat: Seat, has_begun: bool, now: float) -> Failure | None:
        """A pod may take any time in an init container, unless others of its gang are waiting for it."""
        if seat.over or seat.started or (seat.initializing and not has_begun) or self._context.paused():
            seat.behind_since = None
            return None
        seat.behind_since = seat.behind_since or now
        limit = self._context.settings.start_timeout
        if not seat.bound or seat.member.pod.waiting[0] in _HOPELESS:
            limit = min(limit, BIND_TIMEOUT)
        if now < seat.behind_since + limit:
            return None
        why = seat.why_waiting if seat.bound else f"Its pod {seat.member.name} cannot be bound ({self._trouble})"
        return Failure(f"It did not start within {format_duration(int(limit * SECOND))}. {why}", may_recur=True)

    async def _seat_late_pods(self, workload: Workload) -> None:
        """Replacements and further pods take the room that the attempt holds. If there is none, they queue alone."""
        late = [member for member in self._shared.workloads.late(workload) if member.uid not in self.seats]
        free = self._idle_gpus()
        fitting = []
        for member in late:
            gpus = member.needs.resources.gpus
            if node := min((name for name in free if free[name] >= gpus), key=free.__getitem__, default=None):
                free[node] -= gpus
                fitting.append(member)
        # If they cannot all go there, as when a node is cordoned, then one at a time.
        for members in ([fitting] if len(fitting) > 1 else []) + [[member] for member in fitting]:
            if await self._place(members) is None:
                return
        if not any(seat.leaving for seat in self._live):
            for member in late:
                self._shared.workloads.split_off(member)

    def _idle_gpus(self) -> Counter[str]:
        free = Counter({node: len(gpus) for node, gpus in self.launch.slots.items()})
        for seat in self._live:
            if seat.node and seat.node in free:
                free[seat.node] -= seat.member.needs.resources.gpus
        return free

    def _give_back_idle_gpus(self, workload: Workload | None) -> None:
        if self._asked or not self._started_at or self._idle_gpus().total() <= 0:
            self._idle_since = None
            return
        self._idle_since = self._idle_since or time.monotonic()
        # An owner may wait for minutes before it replaces a pod that failed, and the others may need that pod.
        is_short = workload and workload.requeue and not workload.fate and len(self._live) < workload.size
        if time.monotonic() > self._idle_since + (self._context.settings.start_timeout if is_short else SUCCESSOR_WAIT):
            held = assignment.held(self._shared.layout, self._placed(), self.launch.slots)
            self._asked = Shrunk(self.launch.id, held or {next(iter(self.launch.slots)): Held()})
            self._context.report(self._asked)

    def _placed(self) -> dict[str, list[Needs]]:
        placed = defaultdict(list)
        for seat in self._live:
            if seat.node:
                placed[seat.node].append(seat.member.needs)
        return placed

    def _explain(self) -> None:
        message, live = self._trouble and f"Kubernetes says: {self._trouble}", self._live
        slow = [seat for seat in live if seat.bound and not seat.started]
        if not message and not self._stop and slow and time.monotonic() > self._since + SLOW:
            message = max(slow, key=lambda seat: bool(seat.member.pod.waiting[1])).why_waiting
        elif not message and self._stop and self._stop.overdue and live:
            message = f"Its pod {live[0].member.name} on {live[0].node} has not ended, and still holds its GPUs"
        if message != self._stalled:
            self._stalled = message
            self._context.report(Stalled(self.launch.id, message))

    # Ending.

    @property
    def _stop_event(self) -> str:
        return "Preempted" if self._stop_reason else "Stopped"

    def _new_stop(self, reason: str) -> Stop:
        def tell(member: Member, message: str) -> None:
            self._shared.workloads.events.tell(member, self._stop_event, message, True)

        return Stop(self._context.api, self._shared.read, tell, reason, self.launch.request.grace / SECOND)

    def _finish(self, workload: Workload | None) -> None:
        seats, now = [seat for seat in self.seats.values() if seat.bound or seat.stopped], time.monotonic()
        if not self._ended_at:
            self._ended_at = now - self._age(max((seat.ended_at or time.time() for seat in seats), default=time.time()))
        is_undecided = workload and not workload.fate and not workload.waiting and not any(s.stopped for s in seats)
        if not is_undecided or now > self._ended_at + OWNER_WAIT:
            self.end = ending(self.launch.id, seats, workload, self.failure, bool(self._stop_reason))
            self._report_end()

    def _report_end(self) -> None:
        assert self.end
        self.release_room()
        age = time.monotonic() - self._ended_at if self._ended_at else 0
        self._context.report(replace(self.end, age=age) if isinstance(self.end, Ended) else self.end)


def _is_doomed(seat: Seat, workload: Workload | None) -> bool:
    """Whether a stop deletes this pod. One that ended by itself stays, for its owner to count.

    One that is not bound goes only if it will be replaced. A binding that is still on its way can then do no harm.
    """
    if seat.stopped or (seat.rejected and seat.counted_by):
        return True
    if seat.member.phase in ("Succeeded", "Failed"):
        return False
    return seat.bound or bool(workload and workload.requeue)


def _larger(before: Mapping[str, Held], after: Mapping[str, Held]) -> dict[str, Held]:
    """An attempt is charged alike from start to end, so it keeps what it has held."""
    held = dict(before)
    if not any(each.gpus for each in after.values()):  # A node outside its pool would exempt it from preemption.
        after = {node: each for node, each in after.items() if node in before or not before}
    for node, new in after.items():
        old = held.get(node, new)
        held[node] = Held(old.gpus, max(old.millicpus, new.millicpus), max(old.memory, new.memory))
    return held
