"""Turns sums into figures. The simulator adds up its history in memory, and a server has its database do it."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from math import ceil
from typing import TypedDict

from fairgpu.units import HOUR, SECOND
from fairgpu.wire import Waits

SHORT = 0.98  # A budget that received less than this part of what it was owed is pointed out.
WASTEFUL = 0.05  # A budget that lost more than this part of its GPU time is pointed out.
NEGLIGIBLE = 0.001  # A budget that was owed less than this part of the total never counts as the worst served.


class Delivery(TypedDict):
    """What one budget was owed and got, in GPU-hours."""

    owed: float
    received: float
    lost_funded: float  # A stop threw away the progress of this part of what was received.
    lost_spare: float


class Headlines(TypedDict):
    availability: float
    occupancy: float
    goodput: float
    lost: float
    delivered: float
    delivered_worst: float
    preemptions: int
    wait: dict[str, Waits]
    longest_drain: float


@dataclass(slots=True)
class Tally:
    """The sums over a period, in GPU-milliseconds and milliseconds."""

    installed: float = 0
    out_of_service: float = 0
    held: float = 0
    useful: float = 0
    preemptions: int = 0
    longest_drain: int = 0
    waits: dict[str, list[Sequence[int]]] = field(default_factory=dict)  # Each tag's waits come in sorted runs.

    @property
    def available(self) -> float:
        return self.installed - self.out_of_service

    def headlines(self, budgets: Collection[Delivery]) -> Headlines:
        """`budgets` must be the ones that jobs were charged to, without their parents."""
        total = sum(budget["owed"] for budget in budgets)
        lost = sum(budget["lost_funded"] + budget["lost_spare"] for budget in budgets) * HOUR
        waits = {**self.waits, "all": [run for runs in self.waits.values() for run in runs]}
        return Headlines(
            availability=self.available / self.installed if self.installed else 1.0,
            occupancy=self.held / self.available if self.available else 0.0,
            goodput=self.useful / self.available if self.available else 0.0,
            lost=lost / self.available if self.available else 0.0,
            delivered=delivered(budgets),
            delivered_worst=min([1.0, *(b["received"] / b["owed"] for b in budgets if b["owed"] > NEGLIGIBLE * total)]),
            preemptions=self.preemptions,
            wait={tag: spread(*runs) for tag, runs in sorted(waits.items()) if runs},
            longest_drain=self.longest_drain / SECOND,
        )


def owed(demand: Iterable[float], claim: Iterable[float]) -> float:
    """The GPU-hours that a budget was owed, given its demand and its claim in each hour, in GPU-milliseconds."""
    return sum(min(pair) for pair in zip(demand, claim, strict=True)) / HOUR


def delivered(budgets: Collection[Delivery]) -> float:
    """One budget's surplus does not make up for another's shortfall."""
    total = sum(budget["owed"] for budget in budgets)
    return sum(min(budget["received"], budget["owed"]) for budget in budgets) / total if total else 1.0


def is_short(delivered: float | None) -> bool:
    return delivered is not None and delivered < SHORT


def is_wasteful(lost: float, held: float) -> bool:
    return lost > WASTEFUL * held


def spread(*runs: Sequence[int]) -> Waits:
    """Percentiles of the times in these sorted runs. They are not merged, as one large sort stalls other threads."""
    count, longest = sum(map(len, runs)), max(run[-1] for run in runs)

    def how_many_within(time: int) -> int:
        return sum(bisect_right(run, time) for run in runs)

    def percentile(part: float) -> float:
        return bisect_left(range(longest + 1), ceil(part * count), key=how_many_within) / SECOND

    return Waits(p50=percentile(0.5), p90=percentile(0.9), max=longest / SECOND)
