"""What an attempt did with its GPUs, as sums that can be added up. It is part of a job's record; see telemetry/."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

# These are the measures. Memory used is in bytes per GPU, and the other signals are fractions.
SIGNALS = ("busy", "sm_activity", "sm_occupancy", "tensor_activity", "memory_bandwidth", "memory_used")
IDLE = "idle"  # The total of this measure is idle GPU time.
WORK = "work:"  # A job's own unit, such as steps, follows this prefix. The total is the work done.


class Sum(NamedTuple):
    """A measure's total, and the GPU-milliseconds for which it was known. A signal's total is weighted by that time."""

    total: float = 0.0
    gpu_time: float = 0.0

    def plus(self, other: "Sum") -> "Sum":
        return Sum(self.total + other.total, self.gpu_time + other.gpu_time)

    @property
    def mean(self) -> float | None:
        return self.total / self.gpu_time if self.gpu_time else None


Sums = dict[str, Sum]  # The keys are measures. One that is absent is unknown.


def added(parts: Iterable[Sums]) -> Sums:
    whole: Sums = {}
    for part in parts:
        for measure, amount in part.items():
            whole[measure] = whole.get(measure, Sum()).plus(amount)
    return whole


def work_in(sums: Sums) -> Sums:
    """The jobs' own counters, by unit."""
    return {measure.removeprefix(WORK): amount for measure, amount in sorted(sums.items()) if measure.startswith(WORK)}


@dataclass(slots=True)
class Activity:
    """What has been measured of one attempt."""

    saved: int  # It was last stored at this time.
    sums: Sums = field(default_factory=dict)
    idle_for: int = 0  # All its GPUs are known to have been idle for this long.
    idle_seen: int = 0  # They were last seen idle at this time.
    told: bool = False  # Its owner has been told that it is idle.
    stopped: bool = False  # It was stopped for being idle.
    # The rest is only in memory.
    stop_after: int | None = None  # It will be stopped once it has been idle for this long.
    unsaved: Sums = field(default_factory=dict)  # This part of `sums` has not been stored yet.

    def add(self, sums: Sums) -> None:
        self.sums, self.unsaved = added([self.sums, sums]), added([self.unsaved, sums])
