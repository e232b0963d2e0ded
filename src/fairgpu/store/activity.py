"""What attempts did with their GPUs, as sums that can be added up over attempts, budgets and hours."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

# The measures. Memory used is in bytes per GPU, and the other signals are fractions.
SIGNALS = ("busy", "sm_activity", "sm_occupancy", "tensor_activity", "memory_bandwidth", "memory_used")
IDLE = "idle"  # its total is idle GPU time
WORK = "work:"  # followed by a job's own unit, such as steps. Its total is the work done


class Sum(NamedTuple):
    """A measure over the GPU time, in milliseconds, for which it was known. A signal's total is weighted by that."""

    total: float = 0.0
    gpu_time: float = 0.0

    def plus(self, other: "Sum") -> "Sum":
        return Sum(self.total + other.total, self.gpu_time + other.gpu_time)

    @property
    def mean(self) -> float | None:
        return self.total / self.gpu_time if self.gpu_time else None


Sums = dict[str, Sum]  # by measure. One that is absent is unknown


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
    """One attempt's."""

    saved: int  # when it was last stored
    sums: Sums = field(default_factory=dict)
    idle_for: int = 0  # how long all its GPUs are known to have been idle, since any last worked
    idle_seen: int = 0  # when they were last seen so
    told: bool = False  # its owner knows
    stopped: bool = False  # for being idle
    # The rest is only in memory.
    stop_after: int | None = None  # the idleness at which it will be
    unsaved: Sums = field(default_factory=dict)  # the newest part of `sums`

    def add(self, sums: Sums) -> None:
        self.sums, self.unsaved = added([self.sums, sums]), added([self.unsaved, sums])
