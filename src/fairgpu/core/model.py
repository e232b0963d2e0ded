"""Jobs, their attempts and their reservations, and the events that report changes to them.

Times are in milliseconds. GPUs are placed as whole devices and are charged in centigpus, which are hundredths of a GPU.
A fractional job asks for part of one device, which it may share with other fractional jobs.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from fairgpu.spec import Extent, Held, Request, Resources
from fairgpu.units import AT_NOTICE, LONGEST, MINUTE, WHOLE

if TYPE_CHECKING:
    from fairgpu.core.node import Node

MAX_UNSAVED_STOPS = 2
OVERTIME = 2 * MINUTE  # An engine takes up to this long to end a job that has reached its time limit.


class State(StrEnum):
    """The state of a job. lifecycle.py has the legal moves."""

    QUEUED = auto()
    STARTING = auto()
    RUNNING = auto()
    STOPPING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()
    PREEMPTED = auto()  # The job was preempted, and had asked not to be requeued.


class Phase(Enum):
    """The phase of an attempt. lifecycle.py has the legal moves."""

    STARTING = auto()  # The attempt holds its GPUs, but not every rank runs yet.
    RUNNING = auto()
    STOPPING = auto()  # The attempt has been sent its notice, and still holds its GPUs.
    ENDED = auto()


class Outcome(StrEnum):
    """How an attempt ended, or why it was told to stop."""

    RUNNING = auto()
    COMPLETED = auto()
    FAILED = auto()
    PREEMPTED = auto()
    DRAINED = auto()
    LOST = auto()
    CANCELLED = auto()
    TIMEOUT = auto()
    REQUEUED = auto()


class NodeState(StrEnum):
    READY = auto()
    CORDONED = auto()  # The node takes no new work.
    DRAINING = auto()  # The node takes no new work, and each of its jobs is stopped after its minimum runtime.
    DOWN = auto()  # The node is dead, and whatever ran there is gone.


class Need(StrEnum):
    """How a job must end before a job that depends on it may run."""

    OK = auto()
    ANY = auto()
    FAILED = auto()  # Any end other than success will do.


class Dependency(NamedTuple):
    need: Need
    on: int  # This is the id of a job or of an array.


class FailedDependency(NamedTuple):
    """A dependency that can never be met. Jobs are named by their labels."""

    on: str
    origin: str  # In a chain of dependencies, this is the job whose end broke the chain.
    state: State  # The origin ended in this state.


class Demand(NamedTuple):
    """A period in which a job was funded, and was either running or eligible to run."""

    pool: str
    budget: str
    start: int
    end: int
    centigpus: int


class Refusal(NamedTuple):
    """The engine declined to start the job's last attempt."""

    message: str
    pause: int  # The job stays out of the queue for this long, which grows with each refusal in a row.
    until: int | None  # The pause ends at this time. None means that it is over.


class Charge(StrEnum):
    BLOCKED = auto()  # The time is added to the usage in the window.
    LANE = auto()  # The time is added to the usage, and counts against the budget's allowance in the debug lane.
    UNSAVED = auto()  # The time is a long stretch of unsaved work, which is remembered for longer than the window.


class Surcharge(NamedTuple):
    """GPU time that counts against a user's fair share although it is not usage. See books/surcharges.py."""

    pool: str
    budget: str
    user: str
    funded: bool
    start: int
    end: int
    centigpus: int
    kind: Charge = Charge.BLOCKED


@dataclass(eq=False, slots=True)
class Job:
    id: int  # Jobs and arrays are numbered together, in order of submission.
    request: Request  # The request is replaced when the job is updated or moves to another pool.
    submitted: int  # The job was submitted at this time.
    queued_at: int  # The job last joined the queue at this time.
    state: State = State.QUEUED  # Only lifecycle.py changes the state.
    funded: bool = False  # A funded job has a minimum runtime and a budget that can pay. Any other job is spare work.
    attempt: Attempt | None = None  # This attempt holds GPUs for the job now.
    reservation: Reservation | None = None  # A queued job may have nodes set aside for it.
    attempts: int = 0  # The job has started this many attempts.
    failures: int = 0  # This many attempts failed through the job's own fault, and each used a retry.
    losses: int = 0  # This many attempts were lost with a node, which uses no retry.
    cancelled: bool = False  # Somebody has cancelled the job, although its attempt may still be stopping.
    ended: int | None = None  # The job reached its final state at this time.
    array: int | None = None  # If the job is a task, this is the id of its array.
    index: int | None = None  # If the job is a task, this is its index in the array.
    held: bool = False  # A held job starts no attempt until it is released.
    awaits: tuple[Dependency, ...] = ()  # These dependencies have not been met yet.
    failed_dependency: FailedDependency | None = None  # The job is cancelled because this dependency cannot be met.
    ineligible: bool = False  # A hold, a bar, a dependency or its array's limit keeps the job out of the queue.
    delay: int = 0  # The job was ineligible for this long between its submission and its first attempt.
    wanted_since: int | None = None  # The job counts as its budget's demand from this time until it ends.
    past_demand: tuple[Demand, ...] = ()  # The job also counted as demand in these earlier periods.
    revised: int | None = None  # The job was last updated, or became eligible, at this time. This is not stored.
    proxy_for: Job | None = None  # A proxy queues in a second pool on behalf of this real job. See waiting.py.
    seen_saving: int | None = None  # The job has shown that it saves AT_NOTICE, or its last saves were this far apart.
    unsaved_stops: int = 0  # This many attempts were stopped at the limit of unsaved work since the last release.
    used_lane: bool = False  # Funded work was preempted for the job in the debug lane, which it may not use again.
    displaced: bool = False  # The job's last attempt was preempted.
    lost: int = 0  # Preemptions have thrown away this much of the job's running time.
    behind_at: int = 0  # The job was last seen not to be owed GPUs at this time. Its line in the queue keeps this.
    debt: int = 0  # Others lost this much GPU time to make room for the job. This is not stored.
    last_end: int = 0  # The latest of the job's attempts to end did so at this time.
    reported: bool = False  # The job belongs to an engine such as Slurm, which alone says when and how it finishes.
    watched: bool = False  # The engine also decides when the job starts and stops. Only its accounts are kept here.
    barred: str | None = None  # This sentence says why the job may start no attempt.
    refusal: Refusal | None = None  # This is kept until an attempt runs.

    @property
    def unplanned(self) -> bool:
        """Whether the job stays out of its pool's queue even while it is eligible, and so counts as demand."""
        return self.watched or (self.refusal is not None and self.refusal.until is not None)

    @property
    def label(self) -> str:
        return str(self.id) if self.array is None else f"{self.array}_{self.index}"

    @property
    def saves(self) -> int | None:
        """When the job saves, going by what its owner said and by what the job has shown. None means never."""
        said = self.request.saves
        return said if said == AT_NOTICE or self.seen_saving is None else self.seen_saving

    @property
    def held_for_overruns(self) -> bool:
        """Whether the scheduler holds the job because it neither saves nor finishes within the unsaved limit."""
        return self.held and self.unsaved_stops >= MAX_UNSAVED_STOPS

    @property
    def reserved_elsewhere(self) -> bool:
        """Whether this is a proxy whose real job has a reservation in another pool."""
        return bool(self.proxy_for and self.proxy_for.reservation)

    @property
    def min_runtime(self) -> int:
        """The minimum runtime that the next attempt would get, which is 0 unless the job is funded."""
        return self.request.min_runtime if self.funded else 0

    def order(self) -> tuple[int, int, int, int]:
        """Sorts one owner's jobs. Spare work that keeps losing its progress lets the owner's other jobs go first."""
        lost = 0 if self.request.min_runtime else self.lost
        if self.array is None:
            return -self.request.priority, lost, self.id, 0
        # The id of a reported task says nothing about its turn.
        return -self.request.priority, lost, self.array, (self.index or 0) if self.reported else self.id


_AS_REQUESTED = Resources(-1)


@dataclass(eq=False, slots=True)
class Attempt(Extent):
    """One run of a job.

    The attempt owns its allocation: `slots`, the amount `on` each node, `pool` and `budget`. They default to what the
    job requested, and stay as they are if the request changes. So ask the attempt what it holds, and never the request.
    """

    job: Job  # The attempt runs this job.
    number: int  # A job's attempts are numbered from 1.
    slots: dict[str, tuple[int, ...]]  # The attempt holds these GPU indices on each node. The nodes are in rank order.
    start: int  # The GPUs are held, and charged for, from this time.
    min_runtime: int  # The attempt is protected for this long once it runs. Spare work has 0.
    debug: bool = False  # The attempt came through the debug lane.
    running_since: int | None = None  # Every rank was running at this time, from which the minimum runtime counts.
    demoted: int | None = None  # The attempt became spare work at this time, because its budget could no longer pay.
    notice: int | None = None  # The attempt was told to stop at this time.
    cause: Outcome | None = None  # The attempt was told to stop for this reason.
    displaced_by: int | None = None  # The attempt was preempted for the job with this id.
    forced: bool = False  # An administrator or a dead node overrode the minimum runtime.
    end: int | None = None  # The attempt's last process was gone at this time.
    outcome: Outcome = Outcome.RUNNING  # The outcome stays RUNNING until the attempt has ended.
    exit_code: int | None = None  # The exit status is None until the end, and also if the attempt was lost.
    idle: bool = False  # Telemetry has seen all the attempt's GPUs do nothing for a while. This is not stored.
    pool: str = ""  # The attempt is charged in this pool. Only an engine can give it other pools' nodes too.
    budget: str = ""  # The attempt is charged to this budget.
    each: Resources = _AS_REQUESTED  # The attempt holds this much on each node, or on its largest if they differ.
    displaced_by_label: str | None = None  # The attempt was preempted for the job with this label.
    saved: int | None = None  # The attempt last reported a save at this time.
    lost: int = 0  # The attempt's end threw away this much running time on each of its GPUs.
    may_lose_work: bool = False  # Nobody waits for the attempt to save: it started out of turn, or blocks many GPUs.
    uneven: dict[str, Resources] | None = None  # If the amounts differ from node to node, these are all of them.
    governed_since: int = 0  # The attempt was adopted, or ceased to be watched, at this time.
    # No planner may stop the attempt: its job is watched, or it has nodes outside its pool. Its pool keeps this.
    exempt: bool = False
    made_room: bool = False  # Nodes were reserved, or work was stopped, for the attempt. This is not stored.
    user: str = field(init=False)  # The attempt is charged to this user within its budget.
    centigpus: int = field(init=False)  # The attempt holds this many centigpus on all its nodes together.
    phase: Phase = field(init=False)  # Only lifecycle.py changes the phase. On loading, it follows from the times.
    staying: bool = field(init=False)  # The attempt is starting or running, so it has not been told to stop.
    funded: bool = field(init=False)  # The attempt has a minimum runtime, and has not been demoted.

    def __post_init__(self) -> None:
        request = self.job.request
        self.pool, self.budget, self.user = self.pool or request.pool, self.budget or request.budget, request.user
        self.each = request.each if self.each is _AS_REQUESTED else self.each
        self._add_up()
        if self.end is not None:
            self.phase = Phase.ENDED
        elif self.notice is not None:
            self.phase = Phase.STOPPING
        else:
            self.phase = Phase.STARTING if self.running_since is None else Phase.RUNNING
        self.staying = self.end is None and self.notice is None
        self.funded = self.min_runtime > 0 and self.demoted is None

    def on(self, node: str) -> Resources:
        return self.each if self.uneven is None else self.uneven[node]

    def allot(self, held: Mapping[str, Held]) -> None:
        """Replace the allocation with what an engine gave. The attempt must be out of the books meanwhile."""
        self.slots = {node: there.gpus for node, there in held.items()}
        amounts = {node: amount_of(there) for node, there in held.items()}
        self.each = max(amounts.values(), key=lambda each: (each.centigpus, each), default=Resources())
        self.uneven = amounts if len(set(amounts.values())) > 1 else None
        self._add_up()

    def has(self, held: Mapping[str, Held]) -> bool:
        return list(held) == list(self.slots) and all(
            (there.gpus, amount_of(there)) == (self.slots[node], self.on(node)) for node, there in held.items()
        )

    def _add_up(self) -> None:
        if self.uneven:
            self.centigpus = sum(each.centigpus for each in self.uneven.values())
        else:  # Attempts that are loaded only to rebuild the ledger come without their slots.
            self.centigpus = (len(self.slots) or self.job.request.nodes) * self.each.centigpus

    @property
    def used_foreign_gpu(self) -> bool:
        """Whether the attempt was stopped for using a GPU that it was not given."""
        return self.cause is Outcome.FAILED

    @property
    def protected_until(self) -> int:
        """When the minimum runtime ends. While the attempt is starting, this is only a lower bound."""
        return (self.start if self.running_since is None else self.running_since) + self.min_runtime

    def preemptible_at(self, now: int) -> int:
        """The soonest that the minimum runtime can end, allowing for how long the attempt has been starting.

        An exempt attempt makes way only at its time limit. If it has none, or outlives it, the answer is LONGEST away.
        """
        if self.exempt:
            limit = self.job.request.timeout
            end = now if limit is None else (self.running_since or self.start) + limit + OVERTIME
            return end if now < end else now + LONGEST
        return (now if self.running_since is None else self.running_since) + self.min_runtime

    @property
    def slack(self) -> int:
        """How late a save may be, since programs are slow to start and keep time only roughly."""
        return (self.job.request.saves or self.job.seen_saving or 0) // 10

    def reports_saves(self, now: int) -> bool:
        """Whether the job has reported saves, and has not missed two since the last one."""
        seen, said = self.job.seen_saving, self.job.request.saves
        since = self.running_since if self.saved is None else self.saved
        return bool(seen) and (since is None or now - since <= 2 * max(seen or 0, said or 0))

    def span(self, now: int) -> int | None:
        """The time between saves, as the job has shown it, or else as its owner declared it."""
        return self.job.seen_saving if self.reports_saves(now) else self.job.request.saves

    def unsaved_since(self, now: int) -> int:
        """When the unsaved work began. A job that reports no saves is assumed to save as its owner declared."""
        if (since := self.running_since if self.saved is None else self.saved) is None:
            return now
        if (span := self.job.request.saves) and not self.reports_saves(now):
            return since + max(now - since - self.slack, 0) // span * span
        return since

    def at_risk(self, now: int) -> int:
        """How much running time a stop would throw away."""
        return 0 if self.job.saves == AT_NOTICE else max(now - self.unsaved_since(now), 0)


def amount_of(held: Held) -> Resources:
    centigpus = min(held.fraction, WHOLE) if held.fraction and len(held.gpus) == 1 else len(held.gpus) * WHOLE
    return Resources.of(centigpus, held.millicpus, held.memory)


@dataclass(eq=False, slots=True)
class Reservation:
    """Nodes that are set aside for a queued job."""

    job: Job
    nodes: list[Node]
    due: int  # The nodes are expected to be cleared at this time, by stopping the work that is in the way.
    cleared: bool = False  # The victims have been told to stop, and the room is held until the job starts.
    debug: bool = False  # The job comes through the debug lane.
    deadline: int = 0  # This is the promised time. Between `due` and the deadline, the job waits for unsaved work.
    waits_for_saves: bool = False  # The deadline is the limit of a wait for saves, not the end of a minimum runtime.

    def __post_init__(self) -> None:
        self.deadline = max(self.deadline, self.due)


class Change(StrEnum):
    """What an event reports. START and STOP are also instructions to the executor."""

    SUBMITTED = auto()
    REVISED = auto()  # The job's request or its eligibility changed.
    RESERVED = auto()
    UNRESERVED = auto()
    OWED = auto()  # The job began to wait for other jobs' unsaved work.
    START = auto()  # The attempt is to be launched.
    ADOPTED = auto()  # The attempt was begun by the job's engine. If it has ended already, no other event follows.
    ALLOCATED = auto()  # What the attempt holds has changed, or the terms on which it holds it.
    DECLINED = auto()  # The attempt never ran, and is erased. The job's next attempt has the same number.
    RUNNING = auto()
    SAVED = auto()  # The attempt saved, or showed how it saves.
    FUNDING = auto()  # The job became funded, or became spare work.
    STOP = auto()  # The attempt is to be sent its notice.
    CANCELLED = auto()
    ENDED = auto()  # The attempt ended.
    HELD = auto()  # The scheduler put the job on hold. See `Job.held_for_overruns`.
    RECLASSIFIED = auto()  # A failed attempt turned out to have been lost with its node.
    FINISHED = auto()  # The job reached its final state.


class Event(NamedTuple):
    change: Change
    job: Job
    attempt: Attempt | None = None
