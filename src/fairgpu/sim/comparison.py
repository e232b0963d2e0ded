"""Results side by side, in the words and numbers that the terminal and the report share."""

from collections.abc import Callable, Iterator, Sequence
from heapq import nsmallest
from typing import Literal, NamedTuple

from fairgpu.figures.history import pool_sizes
from fairgpu.figures.tally import SHORT, is_wasteful
from fairgpu.figures.teams import overall_claims
from fairgpu.sim.habits import describe_habits
from fairgpu.sim.result import Result
from fairgpu.sim.scenario import Scenario
from fairgpu.units import SECOND, amount, count, format_duration, percentage

NOTHING = "-"
MAX_TAGS = 8

_Fraction = Literal["goodput", "lost", "delivered", "delivered_worst", "occupancy", "availability"]


def duration(seconds: float) -> str:
    return format_duration(seconds * SECOND)


class Figure(NamedTuple):
    name: str
    meaning: str
    read: Callable[[Result], float | None]
    show: Callable[[float], str] = amount
    better: Callable[[list[float]], float] = min


class Row(NamedTuple):
    """One figure under each policy."""

    name: str
    meaning: str
    cells: list[str]
    best: list[bool]


def _wait(tag: str, part: Literal["p50", "p90"]) -> Callable[[Result], float | None]:
    return lambda result: result.score["wait"][tag][part] if tag in result.score["wait"] else None


def _fraction(key: _Fraction, name: str, meaning: str) -> Figure:
    return Figure(name, meaning, lambda result: result.score[key], percentage, min if key == "lost" else max)


HEADLINES = (
    _fraction("goodput", "Goodput", "Of the GPU time available, the part that advanced a job for good."),
    _fraction("lost", "Lost work", "Of the GPU time available, the part whose progress a stop threw away."),
    _fraction("delivered", "Delivered", "Of the GPU time that budgets were owed, the part that they received."),
    _fraction(
        "delivered_worst",
        "Worst budget",
        "Delivered, for the budget that fared worst. Those owed next to nothing are left out.",
    ),
    _fraction("occupancy", "Occupancy", "Of the GPU time available, the part that jobs held, busy or idle."),
    Figure("Median wait", "Half of the jobs first started within this time.", _wait("all", "p50"), duration),
    Figure("90% wait", "Nine jobs in ten first started within this time.", _wait("all", "p90"), duration),
    Figure(
        "Preemptions",
        "How often a job was told to stop, for another job or a drain.",
        lambda result: result.score["preemptions"],
    ),
    _fraction("availability", "Availability", "Of the GPU time installed, the part that was in service."),
    Figure(
        "Violations",
        "Broken rules, such as a stop inside a minimum runtime, found by a separate check.",
        lambda result: result.violations,
    ),
)


def headlines(results: Sequence[Result]) -> list[Row]:
    return [_row(figure, results) for figure in HEADLINES]


def by_tag(results: Sequence[Result]) -> list[Row]:
    """Waits and progress for the most common tags."""
    tags = list(results[0].tags)[:MAX_TAGS]

    def served(tag: str) -> Figure:
        return Figure(f"Served, {tag}", "", lambda result: result.score["served"].get(tag), percentage, max)

    waits = [Figure(f"90% wait, {tag}", "", _wait(tag, "p90"), duration) for tag in tags]
    return [_row(figure, results) for figure in (*waits, *map(served, tags))]


def by_size(results: Sequence[Result], part: Literal["p50", "p90"]) -> list[Row]:
    def figure(size: str) -> Figure:
        return Figure(size, "", lambda result: result.waits[size].wait[part], duration)

    return [_row(figure(size), results) for size in results[0].waits]


def _row(figure: Figure, results: Sequence[Result]) -> Row:
    values = [figure.read(result) for result in results]
    cells = [NOTHING if value is None else figure.show(value) for value in values]
    # Policies whose figures read the same are tied, and where all are tied none is best.
    best = figure.show(figure.better([v for v in values if v is not None])) if len(set(cells)) > 1 else None
    return Row(figure.name, figure.meaning, cells, [cell == best for cell in cells])


class Account(NamedTuple):
    """One budget under one policy, in GPU-hours."""

    owed: float
    received: float
    lost_funded: float
    lost_spare: float

    @property
    def extent(self) -> float:
        """The length of the budget's bar in a chart."""
        return max(self.owed, self.received)

    @property
    def wasteful(self) -> bool:
        return is_wasteful(self.lost_funded, self.received)

    @property
    def short(self) -> bool:
        return self.received < SHORT * self.owed

    @property
    def of_owed(self) -> str:
        if not self.owed:
            return NOTHING
        times = self.received / self.owed
        return f"{times:.0%}" if times < 10 else f"{times:,.0f}x"


class BudgetRow(NamedTuple):
    path: str
    claim: float  # The claim is on the GPUs of all pools together.
    accounts: list[Account]


def budgets(scenario: Scenario, results: Sequence[Result], limit: int) -> tuple[list[BudgetRow], list[BudgetRow]]:
    """At most `limit` budgets that matter most, and the rest, each in the order of the tree."""
    claims = overall_claims(scenario.budgets, pool_sizes(scenario.nodes))
    rows = [
        BudgetRow(leaf.path, claims[leaf.path], [Account(**result.score["budgets"][leaf.path]) for result in results])
        for leaf in scenario.budgets.leaves()
    ]
    worst_off = nsmallest(limit // 2, rows, key=lambda r: min(a.received - a.lost_funded - a.owed for a in r.accounts))
    short = [row.path for row in worst_off if any(a.short or a.wasteful for a in row.accounts)]
    largest = [row.path for row in sorted(rows, key=lambda row: -max(a.extent for a in row.accounts))]
    chosen = set(list(dict.fromkeys(short + largest))[:limit])
    return [row for row in rows if row.path in chosen], [row for row in rows if row.path not in chosen]


def describe(scenario: Scenario) -> Iterator[str]:
    """What was simulated, in sentences."""
    late = sum(job.submit >= scenario.until for job in scenario.jobs)
    offered = sum(job.nodes * job.gpus * job.duration for job in scenario.jobs if job.submit < scenario.until)
    sizes = pool_sizes(scenario.nodes)
    gpus, pools = sizes.total(), len(sizes)
    yield (
        f"{count(len(scenario.jobs) - late, 'job')} from {count(len(scenario.budgets.leaves()), 'budget')}, "
        f"on {count(gpus, 'GPU')}{f' in {pools} pools' if pools > 1 else ''}, "
        f"for {format_duration(scenario.until)}."
    )
    yield f"The work offered is {offered / (gpus * scenario.until):,.0%} of capacity."
    yield describe_habits(scenario)
    if scenario.measure_from:
        yield f"The figures leave out the first {format_duration(scenario.measure_from)}."
    if late:
        yield f"Not simulated: {count(late, 'job')} submitted at or after 'until'."
