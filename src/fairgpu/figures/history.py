"""A schedule as it happened: every job, attempt and outage. Times are in milliseconds."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from fairgpu.core.budgets import BudgetTree
from fairgpu.core.model import Outcome


class Span(NamedTuple):
    start: int
    end: int
    gpus: float


@dataclass(slots=True)
class AttemptRecord:
    number: int
    nodes: tuple[str, ...]
    start: int
    end: int  # If the attempt was still running, this is the history's `until`.
    outcome: Outcome
    notice: int | None
    displaced_by: str | None
    # The attempt advanced its job during this span, which leaves out restarting, stopping and work that was lost.
    work_from: int
    work_to: int
    funded_to: int  # The attempt was spare work from this time, which is `start` if it was never funded.

    @property
    def stopped(self) -> int:
        """When the attempt ceased to work. What it did between `work_to` and this time was lost."""
        return self.end if self.notice is None else self.notice


@dataclass(slots=True)
class JobRecord:
    id: str
    budget: str
    user: str
    pool: str
    tag: str
    nodes: int
    gpus: float  # The job has this many GPUs on each node.
    funded: bool
    submit: int
    duration: int  # The job needs this much running time to finish.
    end: int | None = None
    attempts: list[AttemptRecord] = field(default_factory=list)

    @property
    def size(self) -> float:
        return self.nodes * self.gpus


@dataclass(frozen=True, slots=True)
class SimNode:
    name: str
    pool: str
    gpus: int


def pool_sizes(nodes: Iterable[SimNode]) -> Counter[str]:
    """The GPUs installed in each pool."""
    gpus: Counter[str] = Counter()
    for node in nodes:
        gpus[node.pool] += node.gpus
    return gpus


@dataclass(frozen=True, slots=True)
class Outage:
    """A node took no new work from `start` to `end`. Its last job was gone at `empty`."""

    node: str
    start: int
    empty: int
    end: int


@dataclass(frozen=True, slots=True)
class History:
    """The figures cover `since` to `until`; the records may begin earlier."""

    since: int
    until: int
    budgets: BudgetTree
    nodes: Mapping[str, SimNode]
    jobs: Sequence[JobRecord]
    outages: Sequence[Outage]

    @property
    def pools(self) -> Counter[str]:
        return pool_sizes(self.nodes.values())

    def measured(self, start: int, end: int) -> int:
        """How much of a span lies in the period."""
        return max(0, min(end, self.until) - max(start, self.since))
