"""Reads the GPU time that each budget received over a period, and draws it as a chart."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

from fastapi import Request
from markupsafe import Markup

from fairgpu import charts, reports, wire
from fairgpu.controller.controller import Controller
from fairgpu.core.budgets import BudgetTree, within
from fairgpu.figures.series import Series, Steps
from fairgpu.figures.teams import MAX_TEAMS, teams_of
from fairgpu.reports.capacity import Capacity
from fairgpu.reports.queries import Cuts, History, beginning
from fairgpu.units import DAY, HOUR, MINUTE, SECOND, format_duration

STEPS = 84  # In a week, each step is two hours.
MAX_WAIT = 0.1  # A page waits this many seconds for a newer reading.
_reader = ThreadPoolExecutor(1, "budgets")


@dataclass(frozen=True, slots=True)
class Reading:
    report: wire.Report
    steps: Steps
    # The rest are GPU-milliseconds in each step, by the budget that was charged.
    funded: dict[str, list[float]]
    spare: dict[str, list[float]]
    installed: list[float]


async def current(request: Request, period: int, pool: str | None) -> Reading:
    """Return a cached reading. While a slow one is renewed in the background, the previous one is returned."""
    controller = request.app.state.controller
    reading: Reading = await request.app.state.cache.figures(
        ("budgets", period, pool, len(controller.view.budgets.moves)),  # A move makes earlier readings' paths wrong.
        lambda: _reader.submit(_read, controller, period, pool),
        version=controller.view.budgets.version,
        wait_for_first=None,
        wait_for_newer=MAX_WAIT,
    )
    return reading


def _read(controller: Controller, period: int, pool: str | None) -> Reading:
    now, policy = controller.clock.now(), controller.policy
    with controller.store.reading() as db:
        since = min(max(now - period, beginning(db) or now), now - 1)
        steps = Steps.aligned(since, now, ceil((now - since) / STEPS), 0)
        past = History(db, since, now, pool, None, policy.debug_runtime)
        funded: defaultdict[str, list[float]] = defaultdict(lambda: [0] * len(steps))
        spare: defaultdict[str, list[float]] = defaultdict(lambda: [0] * len(steps))
        for index, budget, held, paid, *_ in past.use(Cuts(steps.origin, steps.length)):
            funded[budget][index] += paid
            spare[budget][index] += held - paid
        installed = Series(steps, (span for spans in Capacity(past).installed.values() for span in spans)).totals()
    report = reports.report(controller.store, policy, since, now, pool, None, "user")
    return Reading(report, steps, dict(funded), dict(spare), installed)


MAX_TICKS = 5
_TICK_STEPS = (
    *(n * unit for unit in (SECOND, MINUTE) for n in (1, 2, 5, 15, 30)),
    *(n * HOUR for n in (1, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 30)),
)


class Chart(NamedTuple):
    html: Markup
    paints: dict[str, str]  # This has each budget's colour.


def gpus_over_time(reading: Reading, tree: BudgetTree, branch: str) -> Chart | None:
    """Draw a branch against its claim, or the whole tree against all GPUs. Return None if nothing has run."""
    steps = reading.steps
    lengths = [end - start for start, end in map(steps.bounds, range(len(steps)))]

    def gpus(rows: Iterable[Sequence[float]]) -> list[float]:
        return [sum(times) / length for length, *times in zip(lengths, *rows, strict=True)]

    charged = [path for path in reading.funded if not branch or within(path, branch)]
    if not any(any(reading.funded[path]) or any(reading.spare[path]) for path in charged):
        return None
    teams = teams_of(tree, branch) if not branch or branch in tree else [branch]
    depth = teams[0].count("/") + 1
    rows: dict[str, list[list[float]]] = {team: [] for team in teams}
    for path in charged:
        rows.setdefault("/".join(path.split("/")[:depth]), []).append(reading.funded[path])
    largest = sorted(teams, key=lambda team: -sum(map(sum, rows[team])))[:MAX_TEAMS]
    paints = {team: f"series-{n}" for n, team in enumerate(team for team in teams if team in largest)}
    series = [
        *(charts.Series(team.rpartition("/")[2], paint, gpus(rows[team])) for team, paint in paints.items()),
        charts.Series(
            "Other budgets", "others", gpus(row for team in rows if team not in paints for row in rows[team])
        ),
        charts.Series("Spare work", "spare", gpus(reading.spare[path] for path in charged)),
    ]
    series = [each for each in series if any(each.values)]
    figures = reading.report["budgets"]
    claim = figures[branch]["claim"] if branch in figures else 1.0
    installed = [claim * value for value in gpus([reading.installed])]
    limit = charts.Series("Its mean claim" if branch else "GPUs installed", "limit", installed)
    edges = [(steps.bounds(n)[0] - steps.since) / (steps.until - steps.since) for n in range(len(steps))]
    html = charts.stack_chart("GPUs held over time, by budget", series, limit, [*edges, 1.0], _ticks(steps))
    return Chart(html + charts.legend((each.label, each.paint) for each in (*series, limit)), paints)


def _ticks(steps: Steps) -> dict[float, str]:
    period = steps.until - steps.since
    step = next(step for step in _TICK_STEPS if period < MAX_TICKS * step)
    return {1 - ago / period: f"{format_duration(ago)} ago" if ago else "now" for ago in range(0, period + 1, step)}
