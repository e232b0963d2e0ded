"""Expected start times, and what would help."""

from dataclasses import replace

import pytest

from fairgpu.core.explaining import forecast
from fairgpu.core.explaining.alternatives import alternatives
from fairgpu.core.explaining.forecast import Forecast
from fairgpu.core.model import NodeState, State
from fairgpu.units import DAY, HOUR, MINUTE, SECOND
from tests.support.core import Cluster


def expected(c, id):
    return Forecast(c.scheduler.pools["h100"], c.now).start(c.scheduler.jobs[id])


def ideas(c, id, budgets=()):
    pool, planner = c.scheduler.pools["h100"], c.scheduler.planners["h100"]
    return alternatives(pool, planner.headroom, c.now, c.scheduler.jobs[id], budgets)


def test_a_reservation_is_a_promise_that_tightens_once_the_victims_are_known():
    c = Cluster()
    victim = c.submit("b", 8, 4 * HOUR, grace=20 * SECOND)
    job = c.submit("a", 8, HOUR)
    assert expected(c, job) == (4 * HOUR + c.scheduler.policy.max_grace, True)
    c.scheduler.advance(4 * HOUR)
    c.scheduler.plan()
    assert c.scheduler.jobs[victim].state is State.STOPPING
    assert expected(c, job) == (4 * HOUR + 20 * SECOND, True)


@pytest.mark.parametrize("timeout", [None, 5 * HOUR, 7 * DAY])
def test_a_wait_for_unsaved_work_is_not_shown_as_days_if_a_timeout_ends_it_sooner(timeout):
    c = Cluster()
    c.submit("b", 8, 4 * HOUR, saves=None, timeout=timeout)
    job = c.submit("a", 8, HOUR)
    deadline = c.jobs[job].reservation.deadline
    assert deadline > 2 * DAY
    promise = deadline + c.scheduler.policy.max_grace, True
    assert expected(c, job) == ((timeout, False) if timeout == 5 * HOUR else promise)


def test_nor_is_it_shown_as_days_if_the_next_save_is_known():
    c = Cluster()
    c.submit("b", 8, 4 * HOUR, saves=3 * HOUR)
    job = c.submit("a", 8, HOUR)
    assert c.jobs[job].reservation.deadline > 2 * DAY
    at, firm = expected(c, job)
    assert not firm
    assert 6 * HOUR <= at < 7 * HOUR
    c.wait(at - c.now + MINUTE)
    assert c.jobs[job].reservation is None or c.jobs[job].reservation.cleared


def test_estimates_come_after_the_protection_and_grow_down_the_line():
    c = Cluster()
    holder = c.submit("b", 8, 4 * HOUR)
    estimates = [expected(c, c.submit("a", 1, HOUR)) for _ in range(5)]
    assert not any(estimate.firm for estimate in estimates)
    times = [estimate.at for estimate in estimates]
    assert times[0] >= 4 * HOUR and times == sorted(set(times))
    assert expected(c, holder) is None


def test_there_is_no_estimate_while_the_nodes_are_away():
    c = Cluster()
    c.set_node(next(iter(c.scheduler.nodes)), NodeState.DRAINING)
    assert expected(c, c.submit("a", 1, HOUR)) is None


def test_a_shorter_contract_would_fit_before_a_reservation():
    c = Cluster(2)
    c.submit("b", 8, 3 * HOUR)
    c.submit("a", 8, HOUR, nodes=2)
    job = c.submit("b", 4, 8 * HOUR)
    (idea,) = ideas(c, job)
    assert idea == replace(c.scheduler.jobs[job].request, min_runtime=2 * HOUR)
    assert c.state(c.enqueue(idea)) is State.QUEUED
    c.plan()
    assert c.scheduler.pools["h100"].room.idle_gpus == 4


def test_fewer_gpus_would_fit():
    c = Cluster()
    c.submit("b", 5, HOUR)
    assert [idea.each.gpus for idea in ideas(c, c.submit("b", 8, HOUR))] == [2]


def test_the_lane_another_budget_or_a_priority_would_displace_ones_own_job():
    c = Cluster()
    c.submit("b", 8, HOUR, user="bo")
    c.wait(DAY)
    found = ideas(c, c.submit("b", 8, HOUR, user="bo"), ["a", "b"])
    assert [(i.min_runtime, i.budget, i.priority) for i in found] == [
        (15 * MINUTE, "b", 0),
        (HOUR, "a", 0),
        (HOUR, "b", 1),
    ]


def test_nothing_is_offered_against_a_contract():
    c = Cluster()
    c.submit("b", 8, HOUR)
    assert ideas(c, c.submit("b", 4, HOUR), ["a"]) == []


def test_a_renewed_forecast_follows_the_queue_without_examining_the_nodes_again(monkeypatch):
    c = Cluster()
    c.submit("b", 8, 8 * HOUR)
    first = [c.submit("b", 1, HOUR) for _ in range(2)][-1]
    pool = c.scheduler.pools["h100"]
    earlier = Forecast(pool, c.now)
    assert earlier.start(c.jobs[first])
    later = c.jobs[c.submit("a", 1, HOUR)]
    afresh = Forecast(pool, c.now).start(later)
    monkeypatch.delattr(forecast, "ready_at")
    assert earlier.renewed(pool, c.now).start(later) == afresh is not None
