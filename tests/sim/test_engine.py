"""The simulator's stand-ins for processes and repairs, and the check of what they did."""

from dataclasses import replace
from random import Random

import pytest

from fairgpu.core.budgets import Budget
from fairgpu.core.model import Outcome
from fairgpu.core.policy import Policy
from fairgpu.figures.history import Outage
from fairgpu.figures.score import score
from fairgpu.figures.stops import stops
from fairgpu.figures.timeline import Timeline
from fairgpu.sim.engine import Simulation
from fairgpu.sim.scenario import Fault
from fairgpu.sim.violations import violations
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE, SECOND
from tests.support.small_scenarios import job, play, scenario

STOP, RESTART = 10 * SECOND, 2 * MINUTE


def attempts(history, index=0):
    return [(a.start, a.end, a.outcome) for a in history.jobs[index].attempts]


@pytest.mark.parametrize(
    ("every", "kept"), [(AT_NOTICE, 50 * MINUTE), (20 * MINUTE, 40 * MINUTE), (HOUR, 0), (None, 0)]
)
def test_a_stopped_job_keeps_what_it_saved(every, kept):
    history = play(job("spare", 0, 2 * HOUR, min_runtime=0, saves=every), job("funded", 50 * MINUTE))
    freed = 50 * MINUTE + STOP
    back = freed + HOUR
    assert attempts(history) == [(0, freed, "preempted"), (back, back + RESTART + 2 * HOUR - kept, "completed")]
    assert history.jobs[0].attempts[0].displaced_by == "funded"


@pytest.mark.parametrize(("every", "kept"), [(AT_NOTICE, 0), (None, 0), (25 * MINUTE, 50 * MINUTE)])
def test_a_dead_node_takes_the_whole_gang_and_its_unsaved_work(every, kept):
    fault = Fault("n-1", HOUR, "dead", 3 * HOUR)
    gang = job("gang", 0, 5 * HOUR, nodes=2, min_runtime=8 * HOUR, saves=every)
    history = play(gang, pools={"n": 2}, faults=[fault])
    assert attempts(history) == [(0, HOUR, "lost"), (4 * HOUR, 9 * HOUR + RESTART - kept, "completed")]
    assert score(history)["availability"] == pytest.approx(1 - 3 / 48)
    assert stops(history).by_cause["A dead node"].discarded == pytest.approx(16 * (HOUR - kept) / HOUR)


def test_a_node_that_dies_during_the_stop_time_takes_the_work():
    fault = Fault("n-0", HOUR + SECOND, "dead", HOUR)
    history = play(job("spare", 0, 2 * HOUR, min_runtime=0), job("funded", HOUR), faults=[fault])
    first, second = history.jobs[0].attempts
    assert (first.end, first.work_to) == (fault.at, 0)
    assert second.work_to - second.work_from == 2 * HOUR
    assert attempts(history, 1)[0][0] == fault.at + HOUR


def test_a_job_that_finishes_as_its_node_dies_has_finished():
    assert attempts(play(job("1"), faults=[Fault("n-0", HOUR, "dead", HOUR)])) == [(0, HOUR, "completed")]


def test_a_degraded_node_honours_the_contract_and_is_repaired_once_empty():
    history = play(job("1", 0, 3 * HOUR, min_runtime=2 * HOUR), faults=[Fault("n-0", HOUR, "degraded", HOUR)])
    empty = 2 * HOUR + STOP
    assert attempts(history) == [(0, empty, "drained"), (empty + HOUR, empty + 2 * HOUR + RESTART, "completed")]
    assert history.outages == [Outage("n-0", HOUR, empty, empty + HOUR)]


def test_overlapping_faults_end_with_the_last_repair_and_count_once():
    faults = [Fault("n-0", HOUR, "degraded", 4 * HOUR), *[Fault("n-0", 2 * HOUR, "dead", HOUR)] * 2]
    history = play(job("1", 0, 3 * HOUR, min_runtime=8 * HOUR), faults=faults)
    assert [start for start, _, _ in attempts(history)] == [0, 6 * HOUR]
    assert score(history)["availability"] == pytest.approx(20 / 24)


def test_an_instant_repair_is_done_before_the_policy_plans():
    states = set()
    simulation = Simulation(scenario(job("1", HOUR), faults=[Fault("n-0", HOUR, "degraded", 0)]))
    history = simulation.run(lambda now: states.add(now.scheduler.nodes["n-0"].state))
    assert (states, history.outages) == ({"ready"}, [Outage("n-0", HOUR, HOUR, HOUR)])


def test_jobs_that_take_no_time_hold_nobody_up():
    history = play(job("1", HOUR, 0), job("2", HOUR, 0), job("3", HOUR))
    assert [attempts(history, i) for i in range(3)] == [[(HOUR, end, "completed")] for end in (HOUR, HOUR, 2 * HOUR)]


def test_each_pool_has_its_own_shares():
    budgets = [Budget("a", 1, {"y": 0}), Budget("b", 3)]
    jobs = [job("1", pool="x", duration=DAY), job("2", pool="y", duration=DAY), job("3", HOUR, pool="y", budget="b")]
    history = play(*jobs, pools={"x": 1, "y": 1}, budgets=budgets)
    assert [record.funded for record in history.jobs] == [True, False, True]
    assert attempts(history, 2)[0][0] == HOUR + STOP
    assert score(history)["budgets"]["a"] == {"owed": 2 * 24, "received": 8 * 24, "lost_funded": 0, "lost_spare": 0}


def test_a_budget_that_ran_out_of_hours_runs_as_spare_work():
    jobs = [job("1", 0, 2 * HOUR), job("2", 3 * HOUR, DAY, min_runtime=8 * HOUR), job("3", 4 * HOUR, budget="b")]
    history = play(*jobs, budgets=[Budget("a", 1, max_gpu_hours=16), Budget("b", 1)])
    stopped = history.jobs[1].attempts[0]
    assert (stopped.notice, stopped.funded_to) == (4 * HOUR, 3 * HOUR)
    with_hours_left = scenario(*jobs, budgets=[Budget("a", 1, max_gpu_hours=17), Budget("b", 1)])
    assert violations(with_hours_left, history) == ["job 2 is stopped at 14400, inside its minimum runtime"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes": ("n-0",)}, "node n-0 holds 16 GPUs at 3600"),
        ({"nodes": ("n-2",)}, "job 2 starts on n-2 while it is out of service"),
        ({"nodes": ("n-3",)}, "job 2 runs on n-3 after it died"),
        ({"nodes": ("other-0",)}, "job 2 runs outside its pool at 3600"),
        ({"nodes": ()}, "job 2 does not run whole at 3600"),
        ({"start": 0, "end": HOUR}, "job 2 starts at 0, before its submission or last attempt's end"),
        ({"end": 3 * HOUR}, "job 2 works 7200 s but needs 3600 s"),
        ({"end": HOUR + SECOND}, "job 2 works 1 s but needs 3600 s"),
        ({"outcome": Outcome.RUNNING}, "job 2 vanishes at 7200"),
        ({"outcome": Outcome.LOST}, "job 2 is not given its stop time at 7200"),
        (
            {"outcome": Outcome.PREEMPTED, "notice": 2 * HOUR - STOP},
            "job 2 is stopped at 7190, inside its minimum runtime",
        ),
    ],
)
def test_the_check_finds_each_broken_rule(change, message):
    faults = [Fault("n-2", 0, "degraded", DAY), Fault("n-3", HOUR + 1, "dead", DAY)]
    played = scenario(job("1", 0, DAY), job("2", HOUR), pools={"n": 4, "other": 1}, faults=faults)
    history = Simulation(played).run()
    first, second = (record.attempts for record in history.jobs)
    first[:] = [replace(first[0], nodes=("n-0",), end=DAY, outcome=Outcome.COMPLETED)]
    second[:] = [replace(second[0], **{"nodes": ("n-1",), "end": 2 * HOUR, "outcome": Outcome.COMPLETED} | change)]
    assert violations(played, history) == [message]


@pytest.mark.parametrize("seed", range(40))
def test_a_troubled_cluster_breaks_no_rule_and_its_figures_add_up(seed):
    pick = Random(seed).choice
    times = range(0, DAY, 20 * MINUTE)  # coarse, so that things often happen at the same instant
    jobs = [
        job(
            str(i),
            pick(times),
            pick([0, 20 * MINUTE, HOUR, 5 * HOUR, DAY]),
            budget=pick("abc"),
            pool=pick("xxy"),
            nodes=pick([1, 1, 2]),
            gpus=pick([1, 4, 8]),
            min_runtime=pick([0, 10 * MINUTE, HOUR, 4 * HOUR]),
            saves=pick([AT_NOTICE, 20 * MINUTE, None]),
        )
        for i in range(40)
    ]
    nodes = ["x-0", "x-1", "x-2", "y-0"]
    history = play(
        *jobs,
        pools={"x": 3, "y": 2},
        budgets=[Budget("a", 3), Budget("b", 2, max_gpu_hours=20), Budget("c", 1, {"y": 0})],
        faults=[Fault(pick(nodes), pick(times), pick(["dead", "degraded"]), pick([0, HOUR, DAY])) for _ in range(6)],
        policy=Policy(window=8 * HOUR),
        stop_time=pick([0, STOP, 20 * MINUTE]),
        measure_from=pick([0, 5 * HOUR]),
    )
    figures, chart = score(history), Timeline(history)
    available = figures["availability"] * 40 * (DAY - history.since) / HOUR
    assert stops(history).total.lost == pytest.approx((figures["occupancy"] - figures["goodput"]) * available)
    assert stops(history).total.discarded == pytest.approx(figures["lost"] * available)
    held = [sum(step) for step in zip(*chart.teams.values(), chart.other_teams, chart.spare, strict=True)]
    assert sum(held) * chart.step / HOUR == pytest.approx(figures["occupancy"] * available)
    assert all(gpus <= limit + 1e-9 for gpus, limit in zip(held, chart.available, strict=True))
