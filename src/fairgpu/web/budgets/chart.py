"""Who held the GPUs over time, within one branch."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from markupsafe import Markup

from fairgpu import charts
from fairgpu.core.budgets import BudgetTree, within
from fairgpu.figures.series import Steps
from fairgpu.figures.teams import MAX_TEAMS, teams_of
from fairgpu.units import DAY, HOUR, MINUTE, SECOND, format_duration
from fairgpu.web.budgets.past import Reading

MAX_TICKS = 5
_TICK_STEPS = (
    *(n * unit for unit in (SECOND, MINUTE) for n in (1, 2, 5, 15, 30)),
    *(n * HOUR for n in (1, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 30)),
)


class Chart(NamedTuple):
    html: Markup
    paints: dict[str, str]  # by path


def gpus_over_time(reading: Reading, tree: BudgetTree, branch: str) -> Chart | None:
    """None if nothing has run. A branch is drawn against its claim, and the whole tree against all the GPUs."""
    steps = reading.steps
    lengths = [end - start for start, end in map(steps.bounds, range(len(steps)))]

    def gpus(rows: Iterable[Sequence[float]]) -> list[float]:
        return [sum(times) / length for length, *times in zip(lengths, *rows, strict=True)]

    charged = [path for path in reading.funded if not branch or within(path, branch)]
    if not any(any(reading.funded[path]) or any(reading.spare[path]) for path in charged):
        return None
    teams = teams_of(tree, branch)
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
    claim = reading.figures[branch]["claim"] if branch in reading.figures else 1.0
    installed = [claim * value for value in gpus([reading.installed])]
    limit = charts.Series("Its mean claim" if branch else "GPUs installed", "limit", installed)
    edges = [(steps.bounds(n)[0] - steps.since) / (steps.until - steps.since) for n in range(len(steps))]
    html = charts.stack_chart("GPUs held over time, by budget", series, limit, [*edges, 1.0], _ticks(steps))
    return Chart(html + charts.legend((each.label, each.paint) for each in (*series, limit)), paints)


def _ticks(steps: Steps) -> dict[float, str]:
    period = steps.until - steps.since
    step = next(step for step in _TICK_STEPS if period < MAX_TICKS * step)
    return {1 - ago / period: f"{format_duration(ago)} ago" if ago else "now" for ago in range(0, period + 1, step)}
