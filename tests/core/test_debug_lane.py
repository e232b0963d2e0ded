"""The debug lane and its caps. Budget b is far over its share, so only the lane can start its jobs."""

import pytest

from fairgpu.core.model import State
from fairgpu.units import DAY, HOUR, MINUTE, WHOLE
from tests.support.core import Cluster

SHORT = 15 * MINUTE


def crowded(nodes, gang=1, share=1):
    """Full of unprotected work that outranks b."""
    c = Cluster(nodes, {"a": 100, "b": share})
    history = c.submit("b", 8, HOUR, nodes=nodes)
    c.wait(5 * DAY)
    c.end(history)
    for _ in range(nodes // gang):
        c.submit("a", 8, HOUR, nodes=gang)
    c.wait(HOUR)
    return c


def gets_in(c, gpus, min_runtime=SHORT, **more):
    job = c.submit("b", gpus, min_runtime, **more)
    for victim in [id for id in c.jobs if c.state(id) is State.STOPPING]:
        c.end(victim)
    return c.state(job) is State.RUNNING


@pytest.mark.parametrize(
    ("min_runtime", "nodes", "expected"), [(SHORT, 1, True), (SHORT + 1, 1, False), (SHORT, 2, False), (0, 1, False)]
)
def test_the_lane_is_for_short_funded_jobs_on_one_node(min_runtime, nodes, expected):
    assert gets_in(crowded(2), 4, min_runtime, nodes=nodes) is expected


def test_the_lane_is_charged_as_usual():
    c = crowded(2)
    before = c.used("b")
    assert gets_in(c, 4)
    c.wait(MINUTE)
    assert c.used("b") - before == 4 * MINUTE


def test_only_the_first_attempt_takes_the_lane():
    c = crowded(2)
    assert gets_in(c, 8, retries=1)
    job = max(c.jobs)
    c.end(job, 1)
    c.wait(MINUTE)
    assert c.state(job) is State.QUEUED


def test_the_lane_breaks_no_contract():
    c = Cluster()
    c.submit("a", 8, HOUR)
    assert not gets_in(c, 1)


def test_the_lane_leaves_large_gangs_alone():
    assert not gets_in(crowded(16, gang=16), 1)


def test_a_user_gets_a_nodes_worth():
    c = crowded(100)
    assert [gets_in(c, 8, user=user) for user in ("ann", "ann", "bob")] == [True, False, True]


@pytest.mark.parametrize(("nodes", "lane_nodes"), [(4, 1), (100, 3)])
def test_the_lane_takes_three_percent_of_the_pool_but_at_least_a_node(nodes, lane_nodes):
    c = crowded(nodes)
    assert sum(gets_in(c, 8, user=f"u{i}") for i in range(6)) == lane_nodes


@pytest.mark.parametrize("restart", [False, True])
def test_a_budget_gets_a_quarter_of_its_daily_share(restart):
    c = crowded(4)  # 32 GPUs * 24 h / 101 / 4 is 1.9 GPU-hours
    assert gets_in(c, 8)
    c.wait(SHORT)
    c.end(max(c.jobs))
    if restart:
        c.restart()
    c.wait(2 * HOUR)
    assert not gets_in(c, 8)
    c.cancel(max(c.jobs))
    c.wait(DAY)
    assert gets_in(c, 8)


def test_a_restart_does_not_change_what_a_budget_has_spent_in_the_lane():
    c = Cluster(1, {"a": {"max_gpu_hours": 1}})
    cancelled = c.submit("a", 4, SHORT)
    c.submit("a", 4, SHORT)  # it runs on, as spare work
    c.wait(5 * MINUTE)
    c.cancel(cancelled)
    c.wait(5 * MINUTE)  # The grace counts too.
    c.end(cancelled)
    c.wait(HOUR)
    for _ in range(2):
        assert c.scheduler.pools["h100"].ledger.budget("a").debugged.total(c.now) == 4 * WHOLE * (10 * MINUTE + SHORT)
        c.restart()
        c.settle()


def test_a_job_whose_end_is_heard_late_spends_only_its_own_time_in_the_lane():
    c = Cluster(1)
    job = c.submit("a", 4, SHORT)
    c.wait(20 * MINUTE)
    c.end(job, ago=15 * MINUTE)
    assert c.scheduler.pools["h100"].ledger.budget("a").debugged.total(c.now) == 4 * WHOLE * 5 * MINUTE
