"""Renders report.html from the templates, with its chart of who held the GPUs."""

from collections.abc import Sequence
from math import ceil

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fairgpu import charts
from fairgpu._version import __version__
from fairgpu.charts import Series, legend, stack_chart
from fairgpu.figures.timeline import Timeline
from fairgpu.sim import comparison
from fairgpu.sim.policies import POLICIES
from fairgpu.sim.result import Result
from fairgpu.sim.scenario import Scenario
from fairgpu.units import DAY, HOUR, LONGEST, MINUTE, SECOND, amount, count, format_duration, percentage

BUDGETS_SHOWN = 30
TAGS_SHOWN = 30


def render_report(scenario: Scenario, results: Sequence[Result]) -> str:
    """One policy in detail, or several side by side."""
    pages = Environment(
        loader=PackageLoader("fairgpu.sim.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "amount": amount,
        "count": count,
        "ms": format_duration,
        "percentage": percentage,
        "seconds": comparison.duration,
    }
    pages.globals |= {"charts": charts, "comparison": comparison, "gpus_chart": gpus_chart, "gpus_legend": gpus_legend}
    budgets, more_budgets = comparison.budgets(scenario, results, BUDGETS_SHOWN)
    return pages.get_template("policy.html" if len(results) == 1 else "policies.html").render(
        scenario=scenario,
        results=results,
        policies=POLICIES,
        budgets=budgets,
        more_budgets=more_budgets,
        most_gpu_hours=max(account.extent for budget in budgets + more_budgets for account in budget.accounts),
        tags_shown=TAGS_SHOWN,
        version=__version__,
        zip=zip,
    )


MAX_TICKS = 6  # A phone has room for no more.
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
    """One legend serves the charts of all policies, since they paint each team alike."""
    series = [*(each for timeline in timelines for each in _series(timeline)), _limit(timelines[0])]
    return legend(dict.fromkeys((each.label, each.paint) for each in series))


def _series(timeline: Timeline) -> list[Series]:
    teams = [Series(team, f"series-{i}", values) for i, (team, values) in enumerate(timeline.teams.items())]
    rest = [Series("Other teams", "others", timeline.other_teams), Series("Spare work", "spare", timeline.spare)]
    return teams + [each for each in rest if any(each.values)]


def _limit(timeline: Timeline) -> Series:
    return Series("GPUs in service", "limit", timeline.available)
