"""`fairgpu simulate`."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fairgpu.cli.params import json_option
from fairgpu.cli.table import print_table
from fairgpu.cli.text import paragraph, print_json, say, tell, wants_json
from fairgpu.errors import BadInput, did_you_mean
from fairgpu.units import amount, count, percentage

if TYPE_CHECKING:
    from fairgpu.sim.output import OnProgress
    from fairgpu.sim.result import Result
    from fairgpu.sim.scenario import Scenario

BUDGETS_SHOWN = 20


@click.command()
@click.argument("path", metavar="SCENARIO", type=click.Path(path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, path_type=Path), help="Folder for the results.")
@click.option(
    "--policy",
    "names",
    multiple=True,
    metavar="NAME",
    help="fairgpu (the default), published, fair-tree, hadoop, priority, or all. Repeat it to compare.",
)
@json_option
def simulate(path: Path, out: Path, names: tuple[str, ...]) -> None:
    """Replay a scenario, and see what each budget would get.

    SCENARIO is a YAML file, or a folder that holds scenario.yaml. The results are report.html, summary.json and
    attempts.csv. With several policies, each gets a folder of its own.

    \b
    Examples:
      fairgpu simulate lab --out results
      fairgpu simulate lab --out results --policy fairgpu --policy fair-tree
    """
    from fairgpu.sim.output import REPORT, simulate_into, summary
    from fairgpu.sim.scenario import load_scenario

    policies = _policies(names)
    scenario = load_scenario(path, lambda warning: tell(warning, "yellow"))
    with _progress(policies, scenario.until) as on_progress:
        results = simulate_into(out, scenario, policies, on_progress)
    if wants_json():
        print_json(summary(results))
    else:
        _print_figures(scenario, results)
        _print_budgets(scenario, results)
        say(f"Report: {out / REPORT}")
    for result in results:
        if result.violations:
            tell(f"Under {result.policy}, {count(result.violations, 'violation')}: {result.first_violations[0]}", "red")


def _policies(names: Sequence[str]) -> list[str]:
    from fairgpu.sim.policies import POLICIES

    chosen: list[str] = []
    for name in map(str.lower, names or ["fairgpu"]):
        if name != "all" and name not in POLICIES:
            raise BadInput(f"there is no policy {name[:80]!r}. {did_you_mean(name, [*POLICIES, 'all'])}")
        chosen += POLICIES if name == "all" else [name]
    return list(dict.fromkeys(chosen))


@contextmanager
def _progress(policies: Sequence[str], until: int) -> Iterator[OnProgress]:
    if not sys.stderr.isatty():
        yield lambda policy, now: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, refresh_per_second=4) as bars:
        tasks = {policy: bars.add_task(policy, total=until) for policy in policies}
        shown = dict.fromkeys(policies, 0)

        def on_progress(policy: str, now: int) -> None:
            # Updating the bar costs as much as a step of the simulation.
            if (step := 500 * now // until) > shown[policy]:
                shown[policy] = step
                bars.update(tasks[policy], completed=now)

        yield on_progress


def _print_figures(scenario: Scenario, results: Sequence[Result]) -> None:
    from fairgpu.sim.comparison import by_tag, describe, headlines

    paragraph(" ".join(describe(scenario)))
    say()
    rows = headlines(results) + by_tag(results)
    print_table(["FIGURE", *(f">{r.policy}" for r in results), ""], [[row.name, *row.cells, ""] for row in rows])
    say()


def _print_budgets(scenario: Scenario, results: Sequence[Result]) -> None:
    from fairgpu.sim.comparison import budgets

    shown, rest = budgets(scenario, results, BUDGETS_SHOWN)
    if len(results) == 1:
        paragraph(
            "Funded GPU-hours. Each hour, a budget is owed its claim, or its demand if that is less. "
            "LOST is the part of what it received whose progress a stop threw away."
        )
        headers = [">CLAIM", ">OWED", ">RECEIVED", ">OF OWED", ">LOST"]
        cells = [
            [percentage(b.claim), amount(a.owed), amount(a.received), a.of_owed, amount(a.lost_funded)]
            for b in shown
            for a in b.accounts
        ]
    else:
        paragraph("Funded GPU-hours received, and as a part of what the budget was owed.")
        headers = [f">{result.policy}" for result in results]
        cells = [[f"{amount(a.received)} {a.of_owed:>4}" for a in budget.accounts] for budget in shown]
    print_table(["BUDGET", *headers, ""], [[b.path, *row, ""] for b, row in zip(shown, cells, strict=True)])
    lost = [
        [b.path, *(amount(a.lost_funded) for a in b.accounts), ""] for b in shown if any(a.wasteful for a in b.accounts)
    ]
    if len(results) > 1 and lost:
        say()
        paragraph("Of those GPU-hours, stops threw away the progress of these.")
        print_table(["BUDGET", *headers, ""], lost)
    if rest:
        paragraph(f"These got the most, or fell furthest short. The report has {count(len(rest), 'more budget')}.")
    say()
