"""Who would have gained and lost if the budgets had been changed a while ago.

The same jobs are replayed twice. Both runs warm up under the old tree, so that the fair-share order starts as it really
was. One run then switches to the new tree at the start of the period.
"""

import json
import os
import pickle
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import isclose

from fairgpu import wire
from fairgpu.core.budgets import BudgetTree
from fairgpu.figures.history import History
from fairgpu.figures.score import wait, work_lost
from fairgpu.figures.tally import is_wasteful, spread
from fairgpu.figures.teams import overall_claims
from fairgpu.sim.engine import Simulation
from fairgpu.sim.hindsight import Past, look_back
from fairgpu.sim.scenario import Scenario
from fairgpu.text import some
from fairgpu.units import HOUR, SECOND, count, format_duration

FEW_JOBS = 20
NOISE = 0.02  # A change smaller than this part of a budget's GPU-hours is not pointed out.
MOST_NOTABLE = 30


@dataclass(frozen=True, slots=True)
class Question:
    scenario: Scenario  # The scenario has the old tree.
    new: BudgetTree
    period: int  # Only this last part of the scenario is measured.
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()


def compare(question: Question, on_progress: Callable[[float], None] = lambda _: None) -> wire.Comparison:
    scenario = replace(question.scenario, measure_from=max(question.scenario.until - question.period, 0))
    old, new = scenario.budgets, question.new
    before = _play(scenario, old, lambda done: on_progress(done / 2))
    after = _play(scenario, new, lambda done: on_progress(0.5 + done / 2))
    was, would = _lots(before, old), _lots(after, new)
    paths = list(dict.fromkeys(budget.path for budget in (*new, *old)))
    notable = _notable({path: (was[path], would[path]) for path in paths})
    effects = [
        wire.Effect(
            path=path,
            leaf=not (new if path in new else old).children(path),
            notable=path in notable,
            before=was[path],
            after=would[path],
        )
        for path in paths
    ]
    period, warm_up = before.until - before.since, before.since
    jobs = sum(job.end is None or job.end > before.since for job in before.jobs)
    how = f"The last {format_duration(period)} ({count(jobs, 'job')}) replayed under both trees, on today's nodes"
    notes = [
        f"{how}, after {format_duration(warm_up)} of warm-up under the old tree." if warm_up else f"{how}.",
        *question.notes,
        "Nobody is assumed to submit differently. Drains, CPUs, memory and restart times are not replayed.",
    ]
    return wire.Comparison(
        period=period / SECOND,
        warm_up=warm_up / SECOND,
        jobs=jobs,
        budgets=effects,
        warnings=[*question.warnings, *_warnings(effects, jobs, period, question.period)],
        assumptions=notes if jobs else list(question.notes),
    )


def _play(scenario: Scenario, tree: BudgetTree, on_progress: Callable[[float], None]) -> History:
    def on_step(simulation: Simulation) -> None:
        scheduler = simulation.scheduler
        if scheduler.tree is not tree and scheduler.now >= scenario.measure_from:
            scheduler.set_budgets(tree)
        on_progress(scheduler.now / scenario.until)

    return Simulation(scenario if scenario.measure_from else replace(scenario, budgets=tree)).run(on_step)


def _lots(history: History, tree: BudgetTree) -> defaultdict[str, wire.Lot]:
    """What each budget got, including the budgets below it. A budget that is not in the tree gets nothing."""
    held: defaultdict[str, float] = defaultdict(float)
    lost: defaultdict[str, float] = defaultdict(float)
    waits: defaultdict[str, list[int]] = defaultdict(list)
    for job in history.jobs:
        time = job.size * sum(history.measured(attempt.start, attempt.end) for attempt in job.attempts)
        thrown_away = work_lost(job, history)
        for budget in tree.lineage(job.budget):
            held[budget.path] += time
            lost[budget.path] += thrown_away
            if job.submit >= history.since:
                waits[budget.path].append(wait(job, history))

    lots = defaultdict[str, wire.Lot](lambda: wire.Lot(claim=0.0, gpu_hours=0.0, lost_gpu_hours=0.0, wait=None))
    for path, claim in overall_claims(tree, history.pools or {"": 1}).items():
        lots[path] = wire.Lot(
            claim=claim,
            gpu_hours=held[path] / HOUR,
            lost_gpu_hours=lost[path] / HOUR,
            wait=spread(sorted(waits[path])) if waits[path] else None,
        )
    return lots


def _notable(lots: dict[str, tuple[wire.Lot, wire.Lot]]) -> list[str]:
    """The budgets whose figures changed most. One moved job moves others everywhere, so small changes mean nothing."""
    moves = {}
    for path, (was, would) in lots.items():
        hours, claim = abs(would["gpu_hours"] - was["gpu_hours"]), abs(would["claim"] - was["claim"])
        if hours > NOISE * was["gpu_hours"] or not isclose(would["claim"], was["claim"]):
            moves[path] = hours, claim
    return sorted(moves, key=moves.__getitem__, reverse=True)[:MOST_NOTABLE]


def _warnings(effects: list[wire.Effect], jobs: int, period: int, asked: int) -> list[str]:
    if not jobs:
        return ["There is no history to replay, so only the claims can be compared."]
    warnings = []
    if period < asked or jobs < FEW_JOBS:
        had = f"{count(jobs, 'job')} in {format_duration(period)}"
        warnings.append(f"There is little history, only {had}: take this as a rough guide.")
    idle = [
        effect["path"]
        for effect in effects
        if effect["leaf"]
        and effect["after"]["claim"] > effect["before"]["claim"]
        and not (effect["after"]["gpu_hours"] or effect["after"]["wait"])
    ]
    if idle:
        warnings.append(f"No jobs of {some(idle)} were replayed, so their larger claim shows no gain.")
    elif any(effect["notable"] for effect in effects) and all(
        isclose(effect["before"]["gpu_hours"], effect["after"]["gpu_hours"], rel_tol=NOISE) for effect in effects
    ):
        warnings.append("GPU-hours hardly move: about the same work got through either way. Compare the waits.")
    wasted = [
        f"{effect['path']} ({lot['lost_gpu_hours'] / lot['gpu_hours']:.0%})"
        for effect in effects
        if effect["leaf"] and is_wasteful((lot := effect["after"])["lost_gpu_hours"], lot["gpu_hours"])
    ]
    if wasted:
        warnings.append(f"After the change, stops would throw away part of the GPU-hours of {some(wasted)}.")
    return warnings


def main() -> None:
    """Reads the server's pickled question. Writes lines of JSON: the progress as it grows, and then the answer.

    If the server dies, the next line breaks the pipe and so ends this process.
    """
    os.nice(19)
    shown = 0

    def on_progress(done: float) -> None:
        nonlocal shown
        if int(100 * done) > shown:
            shown = int(100 * done)
            print(shown / 100, flush=True)

    asked = pickle.load(sys.stdin.buffer)
    answer = look_back(asked, on_progress) if isinstance(asked, Past) else compare(asked, on_progress)
    print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
