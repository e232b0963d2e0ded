"""Nodes that others also use or manage, and attempts that take their time to start."""

from fairgpu.core.explaining.obstacles import holders
from fairgpu.core.model import NodeState
from fairgpu.core.planning.reservation_timing import clear_at
from fairgpu.core.planning.search import Search
from fairgpu.core.wait_reasons import Wait
from fairgpu.units import HOUR, MINUTE
from tests.support.core import Cluster, request


def test_a_cordon_moves_a_reservation_and_stops_nobody():
    c = Cluster(2)
    first, second = c.submit("b", 8, HOUR), c.submit("b", 8, 2 * HOUR)
    waiting = c.submit("a", 8, HOUR)
    c.set_node("n0", NodeState.CORDONED)
    c.settle()
    assert [node.name for node in c.jobs[waiting].reservation.nodes] == ["n1"]
    c.wait(3 * HOUR)
    assert (c.state(first), c.state(second)) == ("running", "stopping")


def test_a_job_waits_for_what_others_have_taken_and_is_not_refused():
    c = Cluster()
    c.set_taken("n0", gpus=1, cpus=60)
    gpus, cpus = c.submit("a", 8, HOUR), c.submit("b", 0, HOUR, cpus=8)
    assert c.reason(gpus) is c.reason(cpus) is Wait.NO_NODES
    assert c.scheduler.pools["h100"].capacity.level == 8
    assert "holds 1 GPU on n0" in " ".join(holders(c.scheduler.pools["h100"], c.jobs[gpus], c.scheduler.now))
    c.set_taken("n0", gpus=1)
    c.settle()
    assert (c.state(gpus), c.state(cpus)) == ("queued", "running")
    c.set_taken("n0")
    c.settle()
    assert c.state(gpus) == "running"


def test_churn_that_matters_to_no_job_has_none_examined(monkeypatch):
    c, examined = Cluster(), []
    for _ in range(3):
        c.submit("a", 5, HOUR, cpus=8)
    monkeypatch.setattr(Search, "by_fair_share", lambda _, job, account: examined.append(job) or Wait.FAIR_SHARE)
    c.submit("b", 1, HOUR)
    examined.clear()
    for cpus in (3, 1, 20, 0):
        c.set_taken("n0", cpus=cpus)
        c.settle()
    assert not examined


def test_a_slow_start_delays_a_reservation_and_keeps_the_whole_contract():
    c = Cluster()
    slow = c.enqueue(request("b", 8, 2 * HOUR))
    c.plan()
    waiting = c.submit("a", 8, HOUR)
    c.wait(3 * HOUR)
    assert c.state(slow) == "starting" and c.scheduler.wake_at() > c.now
    c.scheduler.running(c.jobs[slow].attempt)
    assert clear_at(c.jobs[waiting].reservation, c.now) == 5 * HOUR
    c.wait(3 * HOUR)
    assert c.jobs[slow].attempt.notice == 5 * HOUR


def test_an_attempt_that_is_stuck_starting_does_not_hide_a_node_that_comes_free_sooner():
    c = Cluster(2)
    c.enqueue(request("b", 8, 30 * MINUTE))
    c.plan()
    c.submit("b", 8, HOUR)
    c.wait(40 * MINUTE)
    held = c.jobs[c.submit("a", 8, HOUR)].reservation
    assert ([node.name for node in held.nodes], held.due) == (["n1"], HOUR)


def test_a_drain_waits_for_a_slow_start_and_then_for_the_contract():
    c = Cluster()
    slow = c.enqueue(request("a", 8, 30 * MINUTE))
    c.plan()
    c.set_node("n0", NodeState.DRAINING)
    c.wait(HOUR)
    assert (c.state(slow), c.scheduler.wake_at()) == ("starting", None)
    c.scheduler.running(c.jobs[slow].attempt)
    c.wait(HOUR)
    assert c.jobs[slow].attempt.notice == 90 * MINUTE
