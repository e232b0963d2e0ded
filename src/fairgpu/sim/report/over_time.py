"""The chart of who held the GPUs."""

from collections.abc import Sequence
from math import ceil

from markupsafe import Markup

from fairgpu.charts import Series, legend, stack_chart
from fairgpu.figures.timeline import Timeline
from fairgpu.units import DAY, HOUR, LONGEST, MINUTE, SECOND, format_duration

MAX_TICKS = 6  # as many as a phone has room for
_TICK_STEPS = (
    *(n * unit for unit in (SECOND, MINUTE) for n in (1, 5, 15, 30)),
    *(n * HOUR for n in (1, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 7, 14, 30, 60, 120, 365)),
    LONGEST // 5,
)


def gpus_chart(timeline: Timeline) -> Markup:
    since, until = timeline.since, timeline.until
    edges = [(at - since) / (until - since) for at in (*range(since, until, timeline.step), until)]
    step = next(step for step in _TICK_STEPS if until - since < MAX_TICKS * step)
    first = ceil(since / step) * step
    ticks = {(at - since) / (until - since): format_duration(at) if at else "0" for at in range(first, until + 1, step)}
    return stack_chart("GPUs held over time, by team", _series(timeline), _limit(timeline), edges, ticks)


def gpus_legend(timelines: Sequence[Timeline]) -> Markup:
    """One for the charts of all policies, which paint each team alike."""
    series = [*(each for timeline in timelines for each in _series(timeline)), _limit(timelines[0])]
    return legend(dict.fromkeys((each.label, each.paint) for each in series))


def _series(timeline: Timeline) -> list[Series]:
    teams = [Series(team, f"series-{i}", values) for i, (team, values) in enumerate(timeline.teams.items())]
    rest = [Series("Other teams", "others", timeline.other_teams), Series("Spare work", "spare", timeline.spare)]
    return teams + [each for each in rest if any(each.values)]


def _limit(timeline: Timeline) -> Series:
    return Series("GPUs in service", "limit", timeline.available)
