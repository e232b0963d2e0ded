"""Programs that save seldom or never, and their right outcomes. Every schedule is also audited."""

from dataclasses import replace
from random import Random

import pytest

from fairgpu.core.policy import Policy
from fairgpu.sim.scenario import Fault
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE
from tests.support.situations import BRANCHES, STOP, busy_days, job, many, simulate

LIMIT, REVIEW, LITTLE = 3 * DAY, 10 * MINUTE, 5 * MINUTE


@pytest.mark.parametrize("min_runtime", [0, MINUTE, HOUR])
def test_rivals_that_never_save_both_finish_at_the_first_try(min_runtime):
    jobs = [job(b, b, 8, min_runtime, at, 12 * HOUR, saves=None) for b, at in (("a", 0), ("b", 20 * MINUTE))]
    s = simulate(1, jobs, 25 * HOUR)
    assert s.stopped() == [] and s.jobs["b"].end == DAY


def test_without_patience_only_the_contract_protects():
    jobs = [job("x", "a", 8, HOUR, saves=None), job("y", "b", 8, HOUR, at=MINUTE, saves=None)]
    strict = simulate(1, jobs, 3 * DAY, policy=Policy(max_unsaved=0))
    careful = simulate(1, [replace(each, saves=AT_NOTICE) for each in jobs], 3 * DAY)
    assert [a.notice for a in strict.attempts("x")] == [a.notice for a in careful.attempts("x")] != [None]


@pytest.mark.parametrize("gpus", [1, 8])
def test_a_periodic_saver_is_stopped_just_after_a_save(gpus):
    s = simulate(1, [job("saver", "b", 8, HOUR, saves=3 * HOUR), job("x", "a", gpus, HOUR, at=10 * HOUR)], 13 * HOUR)
    assert (s.start("x"), s.lost("saver")) == (12 * HOUR + STOP, 0)


def test_savers_that_are_out_of_step_each_stop_at_a_save_of_their_own():
    savers = [job(f"s{i}", "b", 1, HOUR, at=i * 7 * MINUTE, saves=HOUR) for i in range(8)]
    s = simulate(1, [*savers, job("x", "a", 8, HOUR, at=10 * HOUR + MINUTE, duration=HOUR)], 12 * HOUR)
    assert s.start("x") < 11 * HOUR + REVIEW and len(s.stopped()) == 8
    assert all(s.lost(saver.id) <= LITTLE for saver in savers)


@pytest.mark.parametrize(("min_runtime", "other"), [(HOUR, AT_NOTICE), (0, AT_NOTICE), (0, None)])
def test_the_victim_is_the_one_with_least_to_lose(min_runtime, other):
    jobs = [job("old", "b", 4, min_runtime, saves=None), job("other", "b", 4, min_runtime, at=9 * HOUR, saves=other)]
    assert simulate(1, [*jobs, job("x", "a", 4, HOUR, at=20 * HOUR)], 21 * HOUR).stopped() == ["other"]


@pytest.mark.parametrize("gpus", [1, 8])
def test_everyone_who_is_owed_waits_for_the_limit_and_no_longer(gpus):
    owed = many(16 // gpus, "x", "a", gpus, HOUR, at=2 * DAY)
    s = simulate(4, many(32 // gpus, "squatter", "b", gpus, HOUR, saves=None) + owed, 6 * DAY)
    assert {s.start(each.id) for each in owed} == {2 * DAY + LIMIT + STOP}


def test_the_wait_counts_from_when_a_job_is_owed():
    history = job("history", "a", 8, HOUR, duration=2 * DAY)
    jobs = [history, job("long", "b", 8, HOUR, at=2 * DAY, duration=4 * DAY, saves=None)]
    s = simulate(1, [*jobs, job("x", "a", 8, HOUR, at=2 * DAY + 1)], 6 * DAY + MINUTE)
    assert s.stopped() == [] and s.start("x") == 6 * DAY


def test_a_job_that_can_never_finish_is_held_after_its_second_try():
    s = simulate(1, [job("squatter", "b", 8, HOUR, saves=None), job("x", "a", 8, HOUR, at=HOUR)], 40 * DAY)
    assert [a.notice - a.start >= LIMIT for a in s.attempts("squatter")] == [True, True]


@pytest.mark.parametrize("hours", [12, 40, 69])
def test_a_budget_that_never_saves_gets_no_more_than_its_share(hours):
    jobs = many(900 // hours, "b", "b", 8, HOUR, duration=hours * HOUR, saves=None)
    s = simulate(1, jobs + many(300, "a", "a", 8, HOUR, duration=3 * HOUR), 35 * DAY)
    assert 3 < s.mean_gpus(0, 35 * DAY, budget="b") < 4 * 1.05


@pytest.mark.parametrize(("saves", "nodes"), [(AT_NOTICE, 3), (None, 1)])
def test_only_jobs_that_save_may_burst(saves, nodes):
    jobs = many(4, "b", "b", 8, HOUR) + many(3, "a", "a", 8, HOUR, at=7 * DAY, saves=saves)
    s = simulate(4, jobs, 7 * DAY + 2 * HOUR, {"a": 1, "b": 3})
    assert s.mean_gpus(7 * DAY + HOUR, 7 * DAY + 2 * HOUR, budget="a") == 8 * nodes


def test_a_small_team_need_not_save_to_get_its_turn():
    s = simulate(1, [job("big", "b", 8, HOUR), job("x", "a", 8, HOUR, at=DAY, saves=None)], 2 * DAY, {"a": 1, "b": 9})
    assert s.start("x") == DAY + STOP


def test_a_drain_does_not_wait_for_unsaved_work():
    s = simulate(1, [job("x", "a", 8, 8 * HOUR, saves=None)], DAY, faults=[Fault("h100-0", HOUR, "degraded", HOUR)])
    assert s.attempts("x")[0].notice == 8 * HOUR


def test_unsaved_work_keeps_off_a_node_that_is_promised():
    jobs = [job("held", "b", 8, 8 * HOUR), job("gang", "a", 8, HOUR, at=MINUTE, duration=HOUR, nodes=2)]
    jobs += [job("never", "b", 4, HOUR, at=HOUR, saves=None), job("careful", "b", 4, HOUR, at=HOUR)]
    s = simulate(2, jobs, 10 * HOUR)
    assert (s.start("careful"), s.start("gang")) == (HOUR, 8 * HOUR + STOP) and s.start("never") > 9 * HOUR


def test_the_lane_leaves_much_unsaved_work_alone_and_is_no_way_to_squat():
    jobs = [job("old", "b", 4, HOUR, saves=None), job("careful", "b", 4, HOUR)]
    s = simulate(1, [*jobs, job("debug", "a", 4, 15 * MINUTE, at=2 * HOUR, saves=None)], DAY, {"a": 1, "b": 3})
    assert len(s.attempts("old")) == 1 and s.start("debug") == 2 * HOUR + STOP
    assert s.attempts("debug")[0].notice < 12 * HOUR


@pytest.mark.parametrize("seed", range(12))
def test_in_a_busy_lab_no_funded_job_loses_more_than_the_lane_may_destroy(seed):
    random = Random(seed)
    habits = [AT_NOTICE, 30 * MINUTE, 4 * HOUR, None, None]
    jobs = [replace(each, saves=random.choice(habits)) for each in busy_days(random, 3)]
    s = simulate(3, jobs, 4 * DAY, BRANCHES)
    losses = [
        (attempt.notice - attempt.work_to) * each.gpus * each.nodes
        for each in jobs
        for attempt in s.attempts(each.id)
        if attempt.notice is not None and attempt.notice - attempt.work_to > LITTLE and each.min_runtime > 15 * MINUTE
    ]
    assert s.stopped() and max(losses, default=0) <= HOUR
