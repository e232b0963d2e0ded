"""Reports on the past, and previews of a change."""

from typing import Literal

from typing_extensions import TypedDict

from fairgpu.wire.jobs import Activity


class Waits(TypedDict):
    """From submission to first start."""

    p50: float
    p90: float
    max: float


class Lot(TypedDict):
    """How a budget, with those below it, fared in one replay."""

    claim: float  # on all the GPUs
    gpu_hours: float  # funded and spare
    lost_gpu_hours: float  # Stops threw away the progress of so many of those.
    wait: Waits | None


class Effect(TypedDict):
    """It is `notable` if it is among those that move most, in claim or by more than noise in GPU-hours."""

    path: str
    leaf: bool
    notable: bool
    before: Lot
    after: Lot


class Comparison(TypedDict):
    period: float
    warm_up: float
    jobs: int
    budgets: list[Effect]
    warnings: list[str]
    assumptions: list[str]


class Preview(TypedDict):
    id: int
    state: Literal["running", "done", "failed"]
    progress: float  # from 0 to 1
    changes: list[str]
    result: Comparison | None
    error: str | None


class BudgetFigures(TypedDict):
    """A budget and those below it, in GPU-hours. `claim` is its mean, and `delivered` is null if nothing was owed.

    `lost_funded` and `lost_spare` are the parts of `received` and `spare` whose progress a stop threw away.
    """

    leaf: bool
    removed: bool
    claim: float
    owed: float
    received: float
    spare: float
    delivered: float | None
    utilization: Activity | None
    lost_funded: float
    lost_spare: float


class RepairCounts(TypedDict):
    """The times that a sick node left service, by how it has gone since."""

    without_person: int
    with_person: int
    under_way: int


class Figures(TypedDict):
    """The figures of a period, under the keys that a simulation's summary has. What is not known is null."""

    since: str
    until: str
    availability: float
    occupancy: float
    goodput: float
    lost: float
    delivered: float
    delivered_worst: float
    preemptions: int
    wait: dict[str, Waits]
    served: dict[str, float] | None
    longest_drain: float
    violations: int
    first_violations: list[str]
    available_gpu_hours: float
    held_gpu_hours: float
    preemptions_by_cause: dict[str, int]
    preemptions_by_class: dict[str, int]
    repairs: RepairCounts
    utilization: Activity | None
    budgets: dict[str, BudgetFigures]


class Report(Figures):
    """`periods` has each day or week, if those were asked for."""

    pool: str | None
    budget: str | None
    periods: list[Figures]
