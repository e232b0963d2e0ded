"""The room on one node.

A device that fractional jobs share counts as taken for every other job until the last of them leaves. The *load* of
such a device is the sum of their fractions.

A device that is *set aside* is not part of the node's capacity. An attempt that holds one keeps it, but leaves no room
behind when it ends.

An engine that chooses for itself may give an attempt more than is free, or a device that another attempt holds. Each
attempt still counts in full, so the room errs on the small side, and may be negative.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf

from fairgpu.core.model import Attempt, Job, NodeState, Reservation
from fairgpu.spec import Resources
from fairgpu.units import WHOLE


@dataclass(eq=False, slots=True)
class Node:
    name: str  # The name is unique across all pools.
    pool: str  # The node belongs to the pool with this name.
    installed: Resources  # The machine has this much for fairgpu to manage.
    state: NodeState = NodeState.READY  # Only a node that is READY takes new work.
    zone: str = ""  # A job on several nodes prefers nodes of one zone.
    exclusive: bool = False  # Only a job that names the node in `within` may use it.
    maintenance: int | None = None  # The node's current or next maintenance window opens at this time.
    maintenance_cutoff: float = inf  # Minimum runtimes must end before this time, to leave room for the grace.
    unmanaged: frozenset[int] = frozenset()  # The devices with these indices do not count as installed.
    retired: frozenset[int] = frozenset()  # These devices are set aside, and become unmanaged when their jobs end.
    # These devices are set aside because the named people use them outside fairgpu.
    outsiders: Mapping[int, tuple[str, ...]] = field(default_factory=dict)
    unchecked: frozenset[int] = frozenset()  # These devices were just freed, and await a check for outsiders.
    # The pool keeps the remaining fields up to date.
    aside: frozenset[int] = frozenset()  # These devices are set aside, because they are retired or used by outsiders.
    staying_aside: set[Attempt] = field(default_factory=set)  # These staying attempts hold a device that is set aside.
    taken: Resources = Resources()  # Work outside fairgpu holds this much of the node.  # noqa: RUF009
    capacity: Resources = field(init=False)  # The capacity is what is installed, less what is taken or set aside.
    # These attempts hold so much of the node, even if stopping.
    attempts: dict[Attempt, Resources] = field(default_factory=dict)
    free: Resources = field(init=False)  # No attempt holds this part of the capacity.
    # The room is what is free or being vacated, less what is promised to cleared reservations.
    room: Resources = field(init=False)
    preemptible_gpus: int = 0  # Attempts that are not protected by a minimum runtime hold this many whole GPUs.
    # Each staying attempt with a fraction of a GPU is mapped to whether it is preemptible.
    fractional: dict[Attempt, bool] = field(default_factory=dict)
    # Each device that fractional jobs take from the room has its load here.
    shared: list[int] = field(default_factory=list)
    preemptible_shared: int = 0  # This many of the shared devices are held only by preemptible attempts.
    obtainable_gpus: int = 0  # A job could have this many GPUs by preempting all that no minimum runtime protects.
    contested: frozenset[int] = frozenset()  # One attempt holds each of these devices whole, and another a fraction.
    reservation: Reservation | None = None  # This reservation waits for the node, and has not been cleared yet.
    cleared_for: list[Reservation] = field(default_factory=list)  # Room on the node is held for these reservations.
    revision: int = 0  # This rises whenever the room or an attempt changes, so what follows from them can be kept.
    # Each GPU of a staying attempt is protected at least until one of these times, which are sorted.
    protected_until: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.free = self.room = self.capacity = self.installed

    @property
    def devices(self) -> Sequence[int]:
        indices = range(self.installed.gpus + len(self.unmanaged))
        return [index for index in indices if index not in self.unmanaged] if self.unmanaged else indices

    @property
    def held_devices(self) -> set[int]:
        return {device for attempt in self.attempts for device in attempt.slots[self.name]}

    @property
    def outsiders_gpus(self) -> int:
        """How many devices outsiders use and no attempt holds."""
        return len(self.outsiders.keys() - self.held_devices) if self.outsiders else 0

    @property
    def free_centigpus(self) -> int:
        """The centigpus that nobody holds, including the gaps on shared devices."""
        return max(self.free.gpus, 0) * WHOLE + sum(WHOLE - load for load in self._loads(self.attempts).values())

    def suits(self, allowed: frozenset[str] | None) -> bool:
        """Whether a job that is confined to these nodes, or to none, may use this one."""
        return not self.exclusive if allowed is None else self.name in allowed

    def open_until(self, end: int) -> bool:
        """Whether a minimum runtime that ends at that time would be over before the node's maintenance."""
        return end < self.maintenance_cutoff

    def revise(self) -> None:
        self.revision += 1
        self.obtainable_gpus = self.room.gpus + self.preemptible_gpus + self.preemptible_shared
        self.protected_until = times = []
        for attempt in self.attempts:
            if attempt.staying:
                times += [0 if attempt.exempt else attempt.protected_until] * len(attempt.slots[self.name])
        times.sort()

    def room_without(self, going: Collection[Attempt]) -> Resources:
        """The room there would be if these attempts were told to stop."""
        gpus, millicpus, memory, gap = self.room
        for attempt in going:
            each = self.attempts[attempt]
            gpus, millicpus, memory = gpus + each.gpus, millicpus + each.millicpus, memory + each.memory
        if self.shared:
            left = self._packed_without(going)
            gpus, gap = gpus + len(self.shared) - len(left), WHOLE - min(left, default=WHOLE)
        if self.staying_aside:
            gpus -= self._held_aside(self.staying_aside) - self._held_aside(self.staying_aside.difference(going))
        return Resources(gpus, millicpus, memory, gap)

    def has_free(self, each: Resources, ours: Reservation | None = None) -> bool:
        """Whether that much is free beyond what cleared reservations wait for: all of them, or those before `ours`."""
        free = self.free.minus(Resources(len(self.unchecked))) if self.unchecked else self.free
        ahead = self.cleared_for[: self.cleared_for.index(ours)] if ours else self.cleared_for
        for reservation in ahead:
            free = free.minus(self._claim(reservation.job))
        if ahead and self.shared:
            loads = self._loads(self.fractional).values()
            free = free.minus(Resources(len(_pack(loads, _fractions(ahead))) - len(loads)))
        if free is not self.free:  # A job does not wait for a kind of resource of which it asks for none.
            asked = each.centigpus, each.millicpus, each.memory
            free = Resources(*((free if asked[kind] else self.free)[kind] for kind in range(3)))
        if each.fraction:
            if (device := self._device_to_share(each.fraction, ours)) is None:
                return False
            each = Resources(0 if device in self._loads(self.attempts) else 1, each.millicpus, each.memory)
        return free.covers(each)

    def _claim(self, job: Job) -> Resources:
        """What a cleared reservation claims of what is free. Its victims' CPUs and memory will come with their GPUs."""
        gpus, millicpus, memory, _ = job.request.each
        for attempt, each in self.attempts.items() if millicpus or memory else ():
            if attempt.displaced_by == job.id:
                millicpus, memory = millicpus - each.millicpus, memory - each.memory
        return Resources(gpus, max(millicpus, 0), max(memory, 0))

    def free_devices(self) -> list[int]:
        held = self.held_devices
        if self.aside or self.unchecked:
            held.update(self.aside, self.unchecked)
        return [device for device in self.devices if device not in held]

    def devices_for(self, each: Resources) -> tuple[int, ...]:
        """The devices to give to a job, once `has_free` has said that it fits."""
        device = self._device_to_share(each.fraction, None) if each.fraction else None
        return tuple(self.free_devices()[: each.gpus]) if device is None else (device,)

    def enter(self, attempt: Attempt) -> None:
        before = self._held_aside(self.attempts) if self.aside else 0
        self.free = self.free.minus(self._held_alone(attempt))
        self.attempts[attempt] = attempt.on(self.name)
        if self.aside:
            self.free = self.free.plus(Resources(self._held_aside(self.attempts) - before))
        self._find_contested()

    def leave(self, attempt: Attempt) -> None:
        before = self._held_aside(self.attempts) if self.aside else 0
        del self.attempts[attempt]
        self.free = self.free.plus(self._held_alone(attempt))
        if before:
            self.free = self.free.minus(Resources(before - self._held_aside(self.attempts)))
        if self.contested:
            self._find_contested()

    # A device that is both set aside and held must be subtracted from the room, and from what is free, only once.

    def set_aside(self, devices: frozenset[int]) -> None:
        held, staying = self._held_aside(self.attempts), self._held_aside(self.staying_aside)
        self.aside = devices
        self.staying_aside = {a for a in self.attempts if a.staying and self._held_aside([a])}
        self.free = self.free.plus(Resources(self._held_aside(self.attempts) - held))
        self.room = self.room.plus(Resources(self._held_aside(self.staying_aside) - staying))

    def count_aside(self, attempt: Attempt, staying: bool) -> None:
        before = self._held_aside(self.staying_aside)
        (self.staying_aside.add if staying else self.staying_aside.remove)(attempt)
        self.room = self.room.minus(Resources(before - self._held_aside(self.staying_aside)))

    def _held_aside(self, attempts: Iterable[Attempt]) -> int:
        return len(self.aside.intersection(d for a in attempts for d in a.slots[self.name])) if self.aside else 0

    # Shared devices

    def repack(self) -> None:
        """Bring the room up to date with the fractional jobs that stay, and with those that have reserved room."""
        if not (self.fractional or self.shared or _fractions(self.cleared_for)):
            return
        self.room = self.room.plus(Resources(len(self.shared)))
        self.shared = self._packed_without(())
        self.room = self.room.minus(Resources(len(self.shared)))._replace(fraction=WHOLE - min([WHOLE, *self.shared]))
        preemptible = {attempt for attempt, yields in self.fractional.items() if yields}
        self.preemptible_shared = len(self.shared) - len(self._packed_without(preemptible))

    def _held_alone(self, attempt: Attempt) -> Resources:
        """What the attempt alone holds. A shared device counts only for the first to arrive and the last to leave."""
        each, devices = attempt.on(self.name), attempt.slots[self.name]
        if each.fraction and not any(it.fraction and a.slots[self.name] == devices for a, it in self.attempts.items()):
            return each._replace(gpus=1)
        return each

    def _find_contested(self) -> None:
        shared = [attempt.slots[self.name][0] for attempt, each in self.attempts.items() if each.fraction]
        if shared or self.contested:
            whole = frozenset(d for a, each in self.attempts.items() if each.gpus for d in a.slots[self.name])
            self.contested = whole.intersection(shared)

    def _device_to_share(self, fraction: int, ours: Reservation | None) -> int | None:
        """The fullest device that has the fraction free, or else an empty one. Other reservations must still fit."""
        held, staying = self._loads(self.attempts), self._loads(self.fractional)
        options = [device for device, load in held.items() if load + fraction <= WHOLE]
        options.sort(key=lambda device: (-staying.get(device, 0), device))
        waiting = _fractions(reservation for reservation in self.cleared_for if reservation is not ours)
        for device in options + self.free_devices()[:1]:
            loads = staying | {device: staying.get(device, 0) + fraction}
            if len(_pack(loads.values(), waiting)) <= len(self.shared) + self.room.gpus:
                return device
        return None

    def _packed_without(self, going: Collection[Attempt]) -> list[int]:
        return _pack(self._loads(a for a in self.fractional if a not in going).values(), _fractions(self.cleared_for))

    def _loads(self, attempts: Iterable[Attempt]) -> dict[int, int]:
        """The load of these attempts on each device. One that has vanished, is set aside or is contested is full."""
        loads: dict[int, int] = {}
        for attempt in attempts:
            if fraction := self.attempts[attempt].fraction:
                (device,) = attempt.slots[self.name]
                usable = device in self.devices and device not in self.aside and device not in self.contested
                loads[device] = min(loads.get(device, 0) + fraction, WHOLE) if usable else WHOLE
        return loads


def _fractions(reservations: Iterable[Reservation]) -> list[int]:
    return [fraction for reservation in reservations if (fraction := reservation.job.request.each.fraction)]


def _pack(loads: Iterable[int], fractions: Iterable[int]) -> list[int]:
    """The loads after each fraction has joined the fullest device that it fits on, or else has begun another."""
    packed = list(loads)
    for fraction in fractions:
        if fullest := max((load for load in packed if load + fraction <= WHOLE), default=0):
            packed[packed.index(fullest)] += fraction
        else:
            packed.append(fraction)
    return packed
