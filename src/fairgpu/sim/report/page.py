"""Fills the templates."""

from collections.abc import Sequence

from jinja2 import Environment, PackageLoader, StrictUndefined

from fairgpu import charts
from fairgpu._version import __version__
from fairgpu.sim import comparison
from fairgpu.sim.policies import POLICIES
from fairgpu.sim.report.over_time import gpus_chart, gpus_legend
from fairgpu.sim.result import Result
from fairgpu.sim.scenario import Scenario
from fairgpu.units import amount, count, format_duration, percentage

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
