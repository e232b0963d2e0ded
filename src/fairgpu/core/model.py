"""The vocabulary: jobs, attempts, nodes and reservations. Times are milliseconds.

GPUs are placed as whole devices, and charged in centigpus, which are hundredths. A sharer is a job that asks for a
fraction of one device. Other sharers may join it there, and to all other jobs the device is taken until the last goes.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from math import inf
from typing import NamedTuple

from fairgpu.core.packing import pack
from fairgpu.units import WHOLE, from_centigpus


class Resources(NamedTuple):
    """An amount on one node."""

    gpus: int = 0  # whole ones, so none for a sharer
    millicpus: int = 0
    memory: int = 0
    fraction: int = 0  # centigpus on one device: what a sharer needs, or a node's widest gap. These do not add up

    @classmethod
    def of(cls, centigpus: int, millicpus: int = 0, memory: int = 0) -> Resources:
        return cls(centigpus // WHOLE, millicpus, memory, centigpus % WHOLE)

    @property
    def centigpus(self) -> int:
        return self.gpus * WHOLE + self.fraction

    @property
    def devices(self) -> int:
        """How many GPUs a job that needs this would see."""
        return 1 if self.fraction else self.gpus

    def may_displace(self, attempt: Attempt) -> bool:
        """A job that needs GPUs never stops one that has none, even for its CPUs or memory."""
        return attempt.centigpus > 0 or not self.centigpus

    def plus(self, other: Resources) -> Resources:
        return Resources(self[0] + other[0], self[1] + other[1], self[2] + other[2], self[3])

    def minus(self, other: Resources) -> Resources:
        return Resources(self[0] - other[0], self[1] - other[1], self[2] - other[2], self[3])

    def covers(self, need: Resources) -> bool:
        return self[0] >= need[0] and self[1] >= need[1] and self[2] >= need[2] and (self[3] >= need[3] or self[0] > 0)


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


class NodeState(StrEnum):
    READY = auto()
    CORDONED = auto()  # takes no new work
    DRAINING = auto()  # likewise, and its jobs are stopped as their protection ends
    DOWN = auto()  # dead: whatever ran there is gone


class Wait(StrEnum):
    """Why the planner passed a job over."""

    PROTECTED = auto()  # too few GPUs are free or unprotected
    RANK = auto()  # enough are, but it is not far enough ahead of the work that holds them
    SPARE = auto()  # it is spare work, and there is no gap
    RESERVED_FOR_OTHERS = auto()  # its contract would run into another job's reservation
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


class Letdown(NamedTuple):
    """Why a dependency can never be met. Jobs go by their labels."""

    on: str
    culprit: str  # where the chain of letdowns began
    state: State  # the culprit's


class Demand(NamedTuple):
    """A time in which a job was funded, and running or free to."""

    pool: str
    budget: str
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Request:
    """All that the policy knows of a job. It never knows how long the job will take."""

    budget: str
    user: str
    pool: str
    nodes: int
    each: Resources  # per node
    min_runtime: int  # 0 for spare work
    priority: int = 0
    timeout: int | None = None  # per attempt
    requeue: bool = True
    retries: int = 0
    grace: int = 0  # from the notice to the kill
    pools: tuple[str, ...] = ()  # all that will do, if there are several; `pool` is the one that it is in now
    centigpus: int = field(init=False)  # in all

    def __post_init__(self) -> None:
        object.__setattr__(self, "centigpus", self.nodes * self.each.centigpus)

    @property
    def size(self) -> float:
        """GPUs in all, for showing."""
        return from_centigpus(self.centigpus)

    @property
    def bulk(self) -> tuple[int, int, int]:
        """Orders jobs by how hard they are to fit."""
        return self.centigpus, self.each.millicpus, self.each.memory

    @property
    def is_large_gang(self) -> bool:
        return self.nodes > 4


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
    letdown: Letdown | None = None
    gated: bool = False  # see gates.py
    delay: int = 0  # from its submission until the gates let its first attempt through
    wanted_since: int | None = None  # it is demand from then until it ends
    past_demand: tuple[Demand, ...] = ()
    revised: int | None = None  # when it was last updated or let through the gates; not stored
    stands_for: Job | None = None  # see stand_ins.py

    @property
    def label(self) -> str:
        return str(self.id) if self.array is None else f"{self.array}_{self.index}"

    @property
    def reserved_elsewhere(self) -> bool:
        return bool(self.stands_for and self.stands_for.reservation)

    @property
    def contract(self) -> int:
        """How long its next attempt would be protected."""
        return self.request.min_runtime if self.funded else 0

    def order(self) -> tuple[int, int]:
        """Its place among its owner's jobs."""
        return -self.request.priority, self.id


@dataclass(eq=False, slots=True)
class Attempt:
    job: Job
    number: int
    slots: dict[str, tuple[int, ...]]  # GPU indices by node, in rank order
    start: int  # its GPUs are held, and charged, from here
    contract: int  # 0 for spare work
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
        return self.contract > 0 and self.demoted is None

    @property
    def protected_until(self) -> int:
        """While the attempt is starting this is a lower bound."""
        return (self.start if self.running_since is None else self.running_since) + self.contract

    def yields_at(self, now: int) -> int:
        """The soonest that its protection can end, however long it has been starting."""
        return (now if self.running_since is None else self.running_since) + self.contract


@dataclass(eq=False, slots=True)
class Reservation:
    """Nodes set aside for a job. At `due` they are cleared, and then held until it starts."""

    job: Job
    nodes: list[Node]
    due: int
    cleared: bool = False
    debug: bool = False


@dataclass(eq=False, slots=True)
class Node:
    name: str
    pool: str
    installed: Resources
    state: NodeState = NodeState.READY
    zone: str = ""  # gangs prefer nodes of one zone
    maintenance: int | None = None  # when its next window opens, or opened
    last_call: float = inf  # contracts must end before this, to leave time for any grace
    # The pool keeps the rest up to date.
    taken: Resources = Resources()  # by work that is not ours  # noqa: RUF009
    capacity: Resources = field(init=False)  # what that leaves
    attempts: dict[Attempt, None] = field(default_factory=dict)  # a dict is a set with a fixed order
    free: Resources = field(init=False)  # held by nobody
    room: Resources = field(init=False)  # free, plus what is leaving, minus what cleared reservations will take
    yielding_gpus: int = 0  # whole ones, held by unprotected attempts
    sharers: dict[Attempt, bool] = field(default_factory=dict)  # those not told to stop, and whether each would yield
    shared: list[int] = field(default_factory=list)  # the loads of the devices that sharers take from the room
    yielding_shared: int = 0  # how many of those devices no contract holds
    reservation: Reservation | None = None  # one that is not cleared yet
    cleared_for: list[Reservation] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.free = self.room = self.capacity = self.installed

    @property
    def reach(self) -> int:
        """The GPUs that are outside any contract."""
        return self.room.gpus + self.yielding_gpus + self.yielding_shared

    @property
    def free_centigpus(self) -> int:
        """What nobody holds, with the gaps on shared devices."""
        return max(self.free.gpus, 0) * WHOLE + sum(WHOLE - load for load in self._loads(self.attempts).values())

    def admits(self, contract_end: int) -> bool:
        return (
            self.state is NodeState.READY
            and contract_end < self.last_call
            and (self.reservation is None or contract_end <= self.reservation.due)
        )

    def leaves_reserved_room(self, each: Resources) -> bool:
        """Whether the reservation could still be met beside one more CPU-only job, since it cannot clear those away."""
        if self.reservation is None:
            return True
        need = self.reservation.job.request.each
        room = self.room_without([a for a in self.attempts if a.notice is None and need.may_displace(a)])
        return room.minus(each).covers(Resources(0, need.millicpus, need.memory))

    def room_without(self, going: Collection[Attempt]) -> Resources:
        """The room there would be if these attempts were told to stop."""
        gpus, millicpus, memory, gap = self.room
        for attempt in going:
            each = attempt.job.request.each
            gpus, millicpus, memory = gpus + each.gpus, millicpus + each.millicpus, memory + each.memory
        if self.shared:
            left = self._packed_without(going)
            gpus, gap = gpus + len(self.shared) - len(left), WHOLE - min(left, default=WHOLE)
        return Resources(gpus, millicpus, memory, gap)

    def has_free(self, each: Resources, ours: Reservation | None = None) -> bool:
        """Whether that much is free beyond what cleared reservations wait for: all of them, or those before `ours`."""
        free = self.free
        ahead = self.cleared_for[: self.cleared_for.index(ours)] if ours else self.cleared_for
        for reservation in ahead:
            free = free.minus(reservation.job.request.each)
        if ahead and self.shared:
            loads = self._loads(self.sharers).values()
            free = free.minus(Resources(len(pack(loads, _fractions(ahead))) - len(loads)))
        if each.fraction:
            if (device := self._device_to_share(each.fraction, ours)) is None:
                return False
            each = Resources(0 if device in self._loads(self.attempts) else 1, each.millicpus, each.memory)
        return free.covers(each)

    def free_devices(self) -> list[int]:
        held = {device for attempt in self.attempts for device in attempt.slots[self.name]}
        return [device for device in range(self.installed.gpus) if device not in held]

    def devices_for(self, each: Resources) -> tuple[int, ...]:
        """Those to give to a job for which the node `has_free`."""
        device = self._device_to_share(each.fraction, None) if each.fraction else None
        return tuple(self.free_devices()[: each.gpus]) if device is None else (device,)

    # Shared devices

    def repack(self) -> None:
        """Bring the room up to date with the sharers that stay, and with those that it is cleared for."""
        self.room = self.room.plus(Resources(len(self.shared)))
        self.shared = self._packed_without(())
        self.room = self.room.minus(Resources(len(self.shared)))._replace(fraction=WHOLE - min([WHOLE, *self.shared]))
        yielding = {attempt for attempt, yields in self.sharers.items() if yields}
        self.yielding_shared = len(self.shared) - len(self._packed_without(yielding))

    def _device_to_share(self, fraction: int, ours: Reservation | None) -> int | None:
        """The fullest with that much free, or else an empty one, among those that leave other reservations room."""
        held, staying = self._loads(self.attempts), self._loads(self.sharers)
        options = [device for device, load in held.items() if load + fraction <= WHOLE]
        options.sort(key=lambda device: (-staying.get(device, 0), device))
        waiting = _fractions(reservation for reservation in self.cleared_for if reservation is not ours)
        for device in options + self.free_devices()[:1]:
            loads = staying | {device: staying.get(device, 0) + fraction}
            if len(pack(loads.values(), waiting)) <= len(self.shared) + self.room.gpus:
                return device
        return None

    def _packed_without(self, going: Collection[Attempt]) -> list[int]:
        return pack(self._loads(a for a in self.sharers if a not in going).values(), _fractions(self.cleared_for))

    def _loads(self, attempts: Iterable[Attempt]) -> dict[int, int]:
        """By device, for the sharers among these. A device that has vanished counts as full."""
        loads: dict[int, int] = {}
        for attempt in attempts:
            if fraction := attempt.job.request.each.fraction:
                (device,) = attempt.slots[self.name]
                loads[device] = loads.get(device, 0) + fraction if device < self.installed.gpus else WHOLE
        return loads


def _fractions(reservations: Iterable[Reservation]) -> list[int]:
    return [fraction for reservation in reservations if (fraction := reservation.job.request.each.fraction)]


class Change(StrEnum):
    SUBMITTED = auto()
    REVISED = auto()  # its request, or what gates it
    RESERVED = auto()
    UNRESERVED = auto()
    START = auto()  # an instruction: launch the attempt
    RUNNING = auto()
    FUNDING = auto()  # it became funded, or spare
    STOP = auto()  # an instruction: send the notice
    CANCELLED = auto()
    ENDED = auto()  # the attempt
    PARDONED = auto()  # its failure was the node's
    FINISHED = auto()  # the job


class Event(NamedTuple):
    change: Change
    job: Job
    attempt: Attempt | None = None
