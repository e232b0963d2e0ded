"""The vocabulary: requests, jobs, attempts and reservations. Times are milliseconds.

GPUs are placed as whole devices, and charged in centigpus, which are hundredths. A sharer is a job that asks for a
fraction of one device. Other sharers may join it there.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from fairgpu.spec import Request
from fairgpu.units import AT_NOTICE

if TYPE_CHECKING:
    from fairgpu.core.node import Node


MAX_UNSAVED_STOPS = 2


class State(StrEnum):
    QUEUED = auto()
    STARTING = auto()
    RUNNING = auto()
    STOPPING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()
    PREEMPTED = auto()  # and will not be requeued


class Outcome(StrEnum):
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
    CORDONED = auto()  # takes no new work
    DRAINING = auto()  # likewise, and its jobs are stopped as their protection ends
    DOWN = auto()  # dead: whatever ran there is gone


class Wait(StrEnum):
    """Why the planner passed a job over."""

    PROTECTED = auto()  # too few GPUs are free or unprotected
    FAIR_SHARE = auto()  # enough are, but it is not far enough ahead of the work that holds them
    SPARE = auto()  # it is spare work, and there is no gap
    RESERVED_FOR_OTHERS = auto()  # its contract would run into another job's reservation
    UNSAVED = auto()  # The work that it outranks has not been saved.
    DISPLACED = auto()  # It was preempted a moment ago, and may not yet stop other funded work.
    BURST = auto()  # It does not save, and its budget's claim is already filled with such jobs.
    HEADROOM = auto()  # the room is kept for debugging
    MAX_GPUS = auto()
    PREEMPT_AFTER = auto()
    MAINTENANCE = auto()  # its contract would run into a maintenance window
    NO_NODES = auto()  # too few suitable nodes are in service


class Need(StrEnum):
    """How a job must end for one that depends on it to run."""

    OK = auto()
    ANY = auto()
    FAILED = auto()  # in any way but success


class Dependency(NamedTuple):
    need: Need
    on: int  # a job or an array


class FailedDependency(NamedTuple):
    """Why a dependency can never be met. Jobs go by their labels."""

    on: str
    origin: str  # where the chain of letdowns began
    state: State  # the culprit's


class Demand(NamedTuple):
    """A time in which a job was funded, and running or free to."""

    pool: str
    budget: str
    start: int
    end: int


class Charge(StrEnum):
    BLOCKED = auto()  # It is added to the usage in the window.
    LANE = auto()  # Likewise, and it counts against the budget's allowance in the debug lane.
    UNSAVED = auto()  # It is usage that is remembered for longer than the window.


class Surcharge(NamedTuple):
    """GPU time that lowers a user's rank, apart from their usage. See surcharges.py."""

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
    id: int
    request: Request
    submitted: int
    queued_at: int  # when it last joined the queue
    state: State = State.QUEUED
    funded: bool = False  # it has a minimum runtime, and a budget that can pay
    attempt: Attempt | None = None  # the one that holds GPUs now
    reservation: Reservation | None = None
    attempts: int = 0
    failures: int = 0  # its own
    losses: int = 0  # the infrastructure's
    cancelled: bool = False
    ended: int | None = None
    array: int | None = None
    index: int | None = None
    held: bool = False
    awaits: tuple[Dependency, ...] = ()  # those that are not met yet
    failed_dependency: FailedDependency | None = None
    ineligible: bool = False  # see gates.py
    delay: int = 0  # from its submission until the gates let its first attempt through
    wanted_since: int | None = None  # it is demand from then until it ends
    past_demand: tuple[Demand, ...] = ()
    revised: int | None = None  # when it was last updated or let through the gates; not stored
    proxy_for: Job | None = None  # see stand_ins.py
    seen_saving: int | None = None  # It has shown that it saves AT_NOTICE, or its last two saves were this far apart.
    unsaved_stops: int = 0  # So many attempts were stopped at the limit of unsaved work, since it was last released.
    used_lane: bool = False  # Work was stopped for it in the debug lane, which it may not use again.
    displaced: bool = False  # Its last attempt was preempted.
    lost: int = 0  # Preemptions have thrown away this much of its running time.
    behind_at: int = 0  # This is its line's `behind_at`, kept for a restart.
    debt: int = 0  # Others lost this much GPU time to make room for it: see surcharges.py. It is not stored.

    @property
    def label(self) -> str:
        return str(self.id) if self.array is None else f"{self.array}_{self.index}"

    @property
    def saves(self) -> int | None:
        """What is known of when it saves, from what its owner said and what it has shown."""
        said = self.request.saves
        return said if said == AT_NOTICE or self.seen_saving is None else self.seen_saving

    @property
    def held_for_overruns(self) -> bool:
        """Whether the scheduler holds it, because it neither saves nor finishes within the limit."""
        return self.held and self.unsaved_stops >= MAX_UNSAVED_STOPS

    @property
    def reserved_elsewhere(self) -> bool:
        return bool(self.proxy_for and self.proxy_for.reservation)

    @property
    def min_runtime(self) -> int:
        """How long its next attempt would be protected."""
        return self.request.min_runtime if self.funded else 0

    def order(self) -> tuple[int, int, int]:
        """Its place among its owner's jobs. Spare work that keeps losing its progress lets the rest go first."""
        return -self.request.priority, 0 if self.request.min_runtime else self.lost, self.id


@dataclass(eq=False, slots=True)
class Attempt:
    job: Job
    number: int
    slots: dict[str, tuple[int, ...]]  # GPU indices by node, in rank order
    start: int  # its GPUs are held, and charged, from here
    min_runtime: int  # 0 for spare work
    debug: bool = False  # it came through the debug lane
    running_since: int | None = None  # when all ranks ran; the contract counts from here
    demoted: int | None = None  # when it became spare work because its budget could no longer pay
    notice: int | None = None
    cause: Outcome | None = None  # why it got the notice
    displaced_by: int | None = None
    forced: bool = False  # an administrator or a dead node overrode its contract
    end: int | None = None
    outcome: Outcome = Outcome.RUNNING
    exit_code: int | None = None
    idle: bool = False  # telemetry has seen all its GPUs do nothing for a while; not stored
    pool: str = ""  # these two are its job's at its start, and stay if the job's change
    budget: str = ""
    displaced_by_label: str | None = None
    saved: int | None = None  # This is when it last said that its work was safe.
    lost: int = 0  # Its end threw away this much of its running time, on each of its GPUs.
    may_lose_work: bool = (
        False  # It went ahead of its turn, or blocks far more than it holds, so nobody waits for a save.
    )
    centigpus: int = field(init=False)

    def __post_init__(self) -> None:
        self.centigpus = self.job.request.centigpus
        self.pool, self.budget = self.pool or self.job.request.pool, self.budget or self.job.request.budget

    @property
    def size(self) -> float:
        return self.job.request.size

    @property
    def charged(self) -> Request:
        """Its job's request, with the pool and the budget that this attempt is charged to."""
        request = self.job.request
        moved = (request.pool, request.budget) != (self.pool, self.budget)
        return replace(request, pool=self.pool, budget=self.budget) if moved else request

    @property
    def funded(self) -> bool:
        return self.min_runtime > 0 and self.demoted is None

    @property
    def used_foreign_gpu(self) -> bool:
        """Whether it was stopped for using a GPU that is not its own."""
        return self.cause is Outcome.FAILED

    @property
    def protected_until(self) -> int:
        """While the attempt is starting this is a lower bound."""
        return (self.start if self.running_since is None else self.running_since) + self.min_runtime

    def preemptible_at(self, now: int) -> int:
        """The soonest that its protection can end, however long it has been starting."""
        return (now if self.running_since is None else self.running_since) + self.min_runtime

    @property
    def slack(self) -> int:
        """How late a save may be, since programs are slow to start and keep time only roughly."""
        return (self.job.request.saves or self.job.seen_saving or 0) // 10

    def reports_saves(self, now: int) -> bool:
        """Whether it has reported saves, and has not since missed two."""
        seen, said = self.job.seen_saving, self.job.request.saves
        since = self.running_since if self.saved is None else self.saved
        return bool(seen) and (since is None or now - since <= 2 * max(seen or 0, said or 0))

    def span(self, now: int) -> int | None:
        """The time between its saves, as it has shown or else as its owner said."""
        return self.job.seen_saving if self.reports_saves(now) else self.job.request.saves

    def unsaved_since(self, now: int) -> int:
        """When the work began that it has not yet saved. A job that reports no saves is taken at its owner's word."""
        if (since := self.running_since if self.saved is None else self.saved) is None:
            return now
        if (span := self.job.request.saves) and not self.reports_saves(now):
            return since + max(now - since - self.slack, 0) // span * span
        return since

    def at_risk(self, now: int) -> int:
        """How much of its running time a stop would throw away."""
        return 0 if self.job.saves == AT_NOTICE else max(now - self.unsaved_since(now), 0)


@dataclass(eq=False, slots=True)
class Reservation:
    """Nodes set aside for a job. At `due` they are cleared, and then held until it starts."""

    job: Job
    nodes: list[Node]
    due: int
    cleared: bool = False
    debug: bool = False
    deadline: int = 0  # It may wait for unsaved work after `due`, but only until this time, which is its promise.
    waits_for_saves: bool = (
        False  # That deadline is the limit of a wait for unsaved work, and not the end of a contract.
    )

    def __post_init__(self) -> None:
        self.deadline = max(self.deadline, self.due)


class Change(StrEnum):
    SUBMITTED = auto()
    REVISED = auto()  # its request, or what gates it
    RESERVED = auto()
    UNRESERVED = auto()
    OWED = auto()  # It has begun to wait for unsaved work.
    START = auto()  # an instruction: launch the attempt
    RUNNING = auto()
    SAVED = auto()  # The attempt saved, or showed how it saves.
    FUNDING = auto()  # it became funded, or spare
    STOP = auto()  # an instruction: send the notice
    CANCELLED = auto()
    ENDED = auto()  # the attempt
    HELD = auto()  # The scheduler holds the job: see `Job.held_for_overruns`.
    RECLASSIFIED = auto()  # its failure was the node's
    FINISHED = auto()  # the job


class Event(NamedTuple):
    change: Change
    job: Job
    attempt: Attempt | None = None
