import random

import pytest

from fairgpu.core.budgets import Budget, BudgetTree
from fairgpu.core.model import Attempt, Job, Outcome
from fairgpu.core.policy import Policy
from fairgpu.sim.replay import demand, replay
from fairgpu.sim.scenario import SimNode
from fairgpu.sim.what_if import Question, compare
from fairgpu.spec import Request, Resources
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE

POLICY = Policy(window=DAY)
NOW = 10 * DAY


def tree(**shares):
    return BudgetTree(Budget(path, share) for path, share in shares.items())


def job(budget, submitted, ran=None, ended=True, gpus=1, timeout=None, saves=AT_NOTICE):
    request = Request(budget, budget, "h100", 1, Resources(gpus), HOUR, timeout=timeout, saves=saves)
    job = Job(0, request, submitted, submitted, ended=submitted + (ran or 0) if ended else None)
    return job, [Attempt(job, 1, {}, submitted, HOUR, end=job.ended)] if ran else []


def preview(history, old, new, **options):
    scenario, notes = demand(history, [SimNode("n", "h100", 8)], [old, new], POLICY, NOW - 2 * DAY, NOW)
    result = compare(Question(scenario, new, DAY, notes), **options)
    hours = {e["path"]: (e["before"]["gpu_hours"], e["after"]["gpu_hours"]) for e in result["budgets"]}
    return result, hours


def test_a_team_whose_jobs_never_started_gains_what_the_other_loses():
    history = [job(budget, NOW - 3 * DAY, ended=False) for budget in "ab" for _ in range(12)]
    progress = []
    result, hours = preview(history, tree(a=3, b=1), tree(a=1, b=1), on_progress=progress.append)
    assert hours["b"][0] == pytest.approx(48, abs=8)
    assert hours["b"][1] > 80
    assert [a + b for a, b in zip(hours["a"], hours["b"], strict=True)] == pytest.approx([192, 192])
    assert (result["period"], result["warm_up"], result["warnings"]) == (86400, 86400, [])
    assert "still queued or running (24)" in result["assumptions"][1]
    assert progress == sorted(progress)
    assert progress[0] < 0.5 < progress[-1] <= 1


def test_use_before_the_period_still_counts_against_a_budget():
    rivals = [job(budget, NOW - DAY, ran=3 * HOUR, gpus=8) for budget in "ab"]
    waits = []
    for history in (rivals, [job("a", NOW - 2 * DAY, ran=20 * HOUR, gpus=8), *rivals]):
        result, _ = preview(history, tree(a=1, b=1), tree(a=1.1, b=1))
        waits.append(result["budgets"][0]["after"]["wait"]["max"])
    assert waits[0] == 0 < waits[1]


def test_a_timeout_bounds_an_unfinished_job_and_thin_history_is_admitted():
    history = [job("a", NOW - 5 * HOUR, ended=False, timeout=2 * HOUR), job("a", NOW - HOUR)]
    result, hours = preview(history, tree(a=1), tree(a=1, new=1))
    assert hours == {"a": (2, 2), "new": (0, 0)}
    assert "only 1 job in 5h" in result["warnings"][0]
    assert "No jobs of new" in result["warnings"][1]
    assert any("Left out 1 job that ended without ever starting" in note for note in result["assumptions"])


def test_each_job_saves_as_it_said_or_showed():
    history = [job("a", NOW - DAY, HOUR, saves=saves) for saves in (AT_NOTICE, HOUR, None, None, MINUTE)]
    history[2][0].seen_saving = 20 * MINUTE
    exported, notes = replay(history, [SimNode("n", "h100", 8)], tree(a=1), POLICY, NOW)
    assert [job.saves for job in exported.jobs] == [AT_NOTICE, HOUR, 20 * MINUTE, None, MINUTE]
    assert any("neither said nor shown that they save (1)" in note for note in notes)
    previewed, _ = demand(history, [SimNode("n", "h100", 8)], [tree(a=1)], POLICY, 0, NOW)
    assert [job.saves for job in previewed.jobs] == [AT_NOTICE, HOUR, 20 * MINUTE, None, AT_NOTICE]


@pytest.mark.parametrize(
    ("runs", "last", "hours"),
    [
        ([(5, 5), (7, 0)], Outcome.COMPLETED, 7),
        ([(5, 1), (3, 0)], Outcome.COMPLETED, 7),
        ([(5, 5), (6, 6), (2, 2)], Outcome.PREEMPTED, 6),
    ],
)
def test_work_that_was_done_again_is_exported_once(runs, last, hours):
    (stopped, attempts), start = job("a", 0, ended=False), 0
    for number, (ran, lost) in enumerate(runs, 1):
        outcome = last if number == len(runs) else Outcome.PREEMPTED
        attempts.append(Attempt(stopped, number, {}, start, HOUR, end=start + ran * HOUR, outcome=outcome))
        attempts[-1].lost, start = lost * HOUR, start + DAY
    exported, _ = replay([(stopped, attempts)], [SimNode("n", "h100", 8)], tree(a=1), POLICY, NOW)
    assert exported.jobs[0].duration == hours * HOUR


def test_a_preview_points_out_hours_that_would_be_thrown_away():
    spare, funded = job("a", NOW - DAY, 20 * HOUR, gpus=8, saves=None), job("b", NOW - 18 * HOUR, 18 * HOUR, gpus=8)
    result, _ = preview([spare, funded], tree(a=0, b=1), tree(a=0, b=2))
    assert result["budgets"][0]["after"]["lost_gpu_hours"] == 6 * 8
    assert "throw away part of the GPU-hours of a (100%)" in result["warnings"][-1]


def test_with_no_history_the_claims_are_still_compared():
    result, _ = preview([], tree(a=1, gone=1), tree(a=1))
    assert [(e["before"]["claim"], e["after"]["claim"]) for e in result["budgets"]] == [(0.5, 1), (0.5, 0)]
    assert "no history" in result["warnings"][0]


@pytest.mark.parametrize("seed", range(5))
def test_scaling_every_share_alike_changes_nothing(seed):
    rng = random.Random(seed)
    times = sorted(rng.randrange(NOW - 3 * DAY, NOW - 9 * HOUR) for _ in range(80))
    history = [job(rng.choice("abc"), at, rng.randrange(1, 9 * HOUR), gpus=rng.choice([1, 2, 8])) for at in times]
    result, hours = preview(history, tree(a=1, b=2, c=4), tree(a=2, b=4, c=8))
    assert sum(before for before, _ in hours.values()) > 0
    assert all(effect["before"] == effect["after"] and not effect["notable"] for effect in result["budgets"])
