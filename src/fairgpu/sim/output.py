"""Runs a scenario under each policy, and fills the folder of results."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from fairgpu.figures.history import History
from fairgpu.sim.engine import Simulation
from fairgpu.sim.folder import prepare_folder, writing_to
from fairgpu.sim.policies import POLICIES
from fairgpu.sim.report.page import render_report
from fairgpu.sim.result import Result, assess
from fairgpu.sim.scenario import Scenario
from fairgpu.tables.cells import text_cell
from fairgpu.units import exact_seconds

SUMMARY, REPORT, ATTEMPTS = FILES = ("summary.json", "report.html", "attempts.csv")

OnProgress = Callable[[str, int], None]  # The arguments are a policy, and the time that its simulation has reached.


def simulate_into(out: Path, scenario: Scenario, policies: Sequence[str], on_progress: OnProgress) -> list[Result]:
    folders = {policy: out / policy if len(policies) > 1 else out for policy in policies}
    for folder in (out, *folders.values()):
        prepare_folder(folder, FILES)
    results = [_simulate(folder, scenario, policy, on_progress) for policy, folder in folders.items()]
    if len(results) > 1:
        with writing_to(out):
            (out / ATTEMPTS).unlink(missing_ok=True)  # A file from an earlier run would pass for this run's.
            _write_figures(out, scenario, results)
    return results


def summary(results: Sequence[Result]) -> dict[str, object]:
    if len(results) == 1:
        return results[0].summary()
    return {"policies": {result.policy: result.summary() for result in results}}


def _simulate(folder: Path, scenario: Scenario, policy: str, on_progress: OnProgress) -> Result:
    history = Simulation(scenario, POLICIES[policy].planner).run(lambda sim: on_progress(policy, sim.scheduler.now))
    on_progress(policy, scenario.until)
    result = assess(policy, scenario, history)
    with writing_to(folder):
        write_attempts(history, folder / ATTEMPTS)
        _write_figures(folder, scenario, [result])
    return result


def _write_figures(folder: Path, scenario: Scenario, results: Sequence[Result]) -> None:
    (folder / SUMMARY).write_text(json.dumps(summary(results), indent=2) + "\n", encoding="utf-8")
    # The scenario is named after a file, whose name need not be valid text.
    (folder / REPORT).write_text(render_report(scenario, results), encoding="utf-8", errors="replace")


def write_attempts(history: History, path: Path) -> None:
    """Writes attempts.csv, which has one row for each attempt and node, with times in seconds."""
    with path.open("w", newline="", encoding="utf-8") as file:
        file.write("job,attempt,node,gpus,start,notice,end,outcome\n")
        for job in history.jobs:
            name = text_cell(job.id)
            for attempt in job.attempts:
                notice = "" if attempt.notice is None else exact_seconds(attempt.notice)
                rest = f"{exact_seconds(attempt.start)},{notice},{exact_seconds(attempt.end)},{attempt.outcome}"
                file.writelines(f"{name},{attempt.number},{node},{job.gpus},{rest}\n" for node in attempt.nodes)
