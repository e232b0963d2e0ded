"""What you block, you pay for: ways to hold GPUs or stop others that once cost nothing."""

import pytest

from fairgpu.core.model import State
from fairgpu.units import DAY, HOUR, MINUTE, SECOND, WHOLE
from tests.support.core import Cluster
from tests.support.situations import job, many, simulate

SHORT = 15 * MINUTE


def blocked(c, budget):
    """In GPU-hours."""
    return c.scheduler.pools["h100"].ledger.budget(budget).blocked.total(c.now) / WHOLE / HOUR


def test_working_through_a_long_grace_wins_nothing():
    jobs = many(400, "h", "hog", 8, SECOND, duration=HOUR) + many(200, "b", "big", 1, HOUR, MINUTE, 4 * HOUR)
    s = simulate(1, jobs, 2 * DAY, {"hog": 1, "big": 99}, stop_time=10 * MINUTE)
    assert s.mean_gpus(0, 2 * DAY, budget="hog") < 0.2


@pytest.mark.parametrize("hoard", [{"cpus": 64}, {"memory": 512}])
def test_spare_work_without_gpus_yields_at_once(hoard):
    c = Cluster()
    hog = c.submit("b", 0, 0, saves=None, **hoard)
    c.submit("a", 1, HOUR, cpus=1, memory=1)
    assert c.state(hog) is State.STOPPING


@pytest.mark.parametrize("gpus", [0, 1])
@pytest.mark.parametrize("hoard", [{"cpus": 64}, {"memory": 512}])
def test_cpus_or_memory_cost_the_gpus_that_they_idle_while_another_waits(gpus, hoard):
    c = Cluster()
    hog = c.submit("b", gpus, 8 * HOUR, **hoard)
    c.submit("b", 1, HOUR, cpus=1, memory=1)
    c.submit("b", 8 - gpus, 0)  # Filling the idle GPUs with one's own spare work hides nothing.
    c.wait(2 * HOUR)
    assert blocked(c, "b") == 0
    c.submit("a", 1, HOUR, cpus=1, memory=1)
    c.wait(4 * HOUR)
    assert blocked(c, "b") == pytest.approx(4 * (8 - gpus), rel=0.05)
    c.wait(2 * HOUR)
    assert c.state(hog) is State.STOPPING


def test_slivers_pay_for_the_gpus_that_they_keep_from_whole_jobs():
    c = Cluster()
    for _ in range(4):
        c.submit("b", 0.99, 0)
        c.submit("b", 0.01, 8 * HOUR)
    c.wait(HOUR)
    assert blocked(c, "b") == 0
    c.submit("a", 8, HOUR)
    c.wait(6 * HOUR)
    assert blocked(c, "b") == pytest.approx(4 * 0.99 * 6, rel=0.05)
    assert c.used("b") == pytest.approx(0.04 * 7 * HOUR)


def harass(times, withdraw):
    """Returns the cluster, and how often a team with nine times the share was stopped."""
    c, stops, debug = Cluster(1, {"a": 9, "b": 1}), 0, None
    victim = c.submit("a", 8, SHORT + MINUTE)
    for _ in range(times):
        c.wait(SHORT + MINUTE)
        if debug is None or c.jobs[debug].ended is not None:
            debug = c.submit("b", 8, SHORT)
        else:
            c.scheduler.hold(c.jobs[debug], False)
            c.settle()
        withdraw(c, c.jobs[debug])
        c.settle()
        if c.state(victim) is State.STOPPING:
            stops += 1
            c.end(victim, 143)
    return c, stops


def test_a_debug_job_that_is_held_and_released_stops_others_once_and_pays():
    c, stops = harass(6, lambda c, job: c.scheduler.hold(job, True))
    assert stops == 1 and blocked(c, "b") >= 2


def test_debug_jobs_that_are_cancelled_use_up_the_lane():
    c, stops = harass(12, lambda c, job: c.scheduler.cancel(job))
    assert stops == 2 and c.used("b") == 0


@pytest.mark.parametrize("runs_for", [None, SECOND, DAY])
def test_a_reservation_pays_for_idle_nodes_unless_its_job_runs_as_long(runs_for):
    c = Cluster(2)
    holder, gang = c.submit("b", 8, 8 * HOUR), c.submit("a", 8, HOUR, nodes=2)
    c.wait(7 * HOUR)
    if runs_for is None:
        c.cancel(gang)
    else:
        c.end(holder)
        c.wait(runs_for)
        c.end(gang)
    assert blocked(c, "a") == pytest.approx(0 if runs_for == DAY else 8 * 7, rel=0.05)


SERVICE = {"a": {"share": 1, "min_gpus": 2}, "b": 99}


def test_work_within_min_gpus_outlasts_the_lane_and_a_reservation_that_can_go_elsewhere():
    jobs = [job("service", "a", 2, HOUR), job("extra", "a", 2, HOUR, at=1), *many(3, "b", "b", 4, 8 * HOUR, at=2)]
    jobs += [job("debug", "b", 2, SHORT, at=2 * HOUR, duration=MINUTE), job("large", "c", 8, HOUR, at=3 * HOUR)]
    s = simulate(2, jobs, 2 * DAY, SERVICE | {"c": 99})
    assert "service" not in s.stopped() and "extra" in s.stopped() and s.start("large") < 9 * HOUR


def test_a_reservation_that_can_go_nowhere_else_stops_it():
    jobs = [job(f"{budget}{i}", budget, gpus, HOUR, at=i) for i in range(2) for budget, gpus in (("a", 1), ("c", 7))]
    s = simulate(2, [*jobs, job("whole", "b", 8, HOUR, at=MINUTE)], 90 * MINUTE, SERVICE | {"c": 1})
    assert s.stopped() in (["a0", "c0"], ["a1", "c1"])


def test_a_minimum_that_the_parent_lacks_shelters_nothing_from_other_branches():
    budgets = {"p": 1, "p/a": {"min_gpus": 8}, "b": 1}
    assert simulate(1, [job("x", "p/a", 8, HOUR), job("y", "b", 8, HOUR, at=DAY)], DAY + HOUR, budgets).stopped()


@pytest.mark.parametrize("lowest_is_protected", [False, True])
def test_one_newcomer_stops_one_job_of_an_owner_with_many_priorities(lowest_is_protected):
    mine = [job(f"p{n}", "b", 1, HOUR, priority=n) for n in range(8, 1, -1)]
    mine.append(job("p1", "b", 1, 5 * HOUR + MINUTE if lowest_is_protected else HOUR, priority=1))
    s = simulate(1, [*mine, job("x", "a", 1, HOUR, at=5 * HOUR, duration=30 * MINUTE)], 10 * HOUR)
    assert s.stopped() == ["p2" if lowest_is_protected else "p1"]


def test_one_lasting_newcomer_stops_one_of_an_owners_periodic_savers():
    mine = [job(f"p{n}", "b", 1, HOUR, at=(8 - n) * 7 * MINUTE, priority=n, saves=HOUR) for n in range(8, 0, -1)]
    assert len(simulate(1, [*mine, job("x", "a", 1, HOUR, at=5 * HOUR - MINUTE)], DAY).stopped()) == 1


@pytest.mark.parametrize(("gpus", "meter"), [(0, "blocked"), (0.01, "debugged")])
def test_a_short_job_that_takes_every_cpu_pays_for_it_and_uses_up_the_lane_if_it_came_that_way(gpus, meter):
    c = Cluster(1, {"a": 99, "b": 1})
    assert c.jobs[c.submit("b", gpus, SHORT, cpus=64)].attempt.debug == bool(gpus)
    c.submit("a", 4, HOUR, cpus=8)
    c.wait(SHORT - 1)
    assert getattr(c.scheduler.pools["h100"].ledger.budget("b"), meter).total(c.now) > 7 * WHOLE * 10 * MINUTE


def test_every_unused_budget_waits_for_the_limit_at_most():
    stream = [job(f"s{i}", "d", 1, HOUR, at=i * 5 * MINUTE, duration=60 * HOUR, saves=None) for i in range(200)]
    owed = [job(budget, budget, 8, HOUR, at=DAY) for budget in "abc"]
    s = simulate(4, stream + owed, 5 * DAY, dict.fromkeys("abcd", 1))
    assert max(map(s.start, "abc")) <= 4 * DAY + MINUTE


@pytest.mark.parametrize(
    ("gpus", "cpus", "jobs", "wanted", "waited_for"),
    [(0, 64, 1, 1, False), (0, 1, 64, 1, False), (0.01, 0, 1, 8, False), (0.25, 0, 1, 8, True), (1, 64, 1, 1, True)],
)
def test_nobody_waits_for_unsaved_work_that_blocks_far_more_than_it_holds(gpus, cpus, jobs, wanted, waited_for):
    c = Cluster()
    holders = [c.submit("b", gpus, HOUR, cpus=cpus, saves=None) for _ in range(jobs)]
    c.submit("a", wanted, HOUR, cpus=1)
    c.wait(12 * HOUR)
    assert all(c.state(id) is State.RUNNING for id in holders) == waited_for
