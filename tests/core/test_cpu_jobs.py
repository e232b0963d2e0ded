"""Jobs without GPUs run whenever CPUs and memory are free, and never destroy each other's funded work."""

from collections import Counter

import pytest

from fairgpu.core.explaining.reasons import waiting
from fairgpu.core.model import State
from fairgpu.core.wait_reasons import Wait
from fairgpu.spec import Resources
from fairgpu.units import AT_NOTICE, DAY, HOUR, MINUTE
from tests.support.core import Cluster, request
from tests.support.situations import HALVES, tree


def without_gpus(budgets=HALVES, cpus=8):
    c = Cluster(0, budgets)
    c.set_node("n0", capacity=Resources(0, cpus * 1000, 512))
    return c


def running(c):
    return [job for job in c.scheduler.jobs.values() if job.attempt]


def test_it_does_not_wait_out_another_jobs_grace():
    c = Cluster()
    victim, newcomer = c.submit("b", 8, 0, cpus=32), c.submit("a", 8, HOUR, cpus=40)
    assert c.state(c.submit("b", 0, HOUR, cpus=24)) is State.RUNNING
    assert (c.state(victim), c.state(c.submit("b", 0, HOUR, cpus=1))) == (State.STOPPING, State.QUEUED)
    c.end(victim, 143)
    assert c.state(newcomer) is State.RUNNING


def test_it_takes_what_a_reserved_job_does_not_need():
    c = Cluster()
    holder, reserved = c.submit("b", 8, 4 * HOUR, cpus=32), c.submit("a", 8, HOUR, cpus=40)
    first, second = (c.submit("b", 0, 8 * HOUR, cpus=24, saves=None) for _ in range(2))
    assert (c.state(first), c.state(second)) == (State.RUNNING, State.QUEUED)
    assert c.reason(c.submit("b", 0, 8 * HOUR, cpus=8)) is Wait.RESERVED_FOR_OTHERS
    c.end(first)
    assert c.state(second) is State.RUNNING
    c.wait(4 * HOUR)
    c.end(holder, 143)
    assert c.state(reserved) is c.state(second) is State.RUNNING


@pytest.mark.parametrize("budget", [{"share": 0}, {"max_gpus": 1}, {"preempt_after": DAY}], ids=str)
def test_neither_a_queue_for_gpus_nor_its_budgets_limits_hold_it_up(budget):
    c = Cluster()
    holders = [c.submit("a", 1, HOUR) for _ in range(8)]
    for _ in range(50):
        c.submit("b", 8, HOUR)
    c.scheduler.set_budgets(tree({"a": budget, "b": 1}))
    assert c.state(c.submit("a", 0, 8 * HOUR, cpus=4, saves=None)) is State.RUNNING
    assert {c.state(id) for id in holders} == {State.RUNNING}


@pytest.mark.parametrize("min_runtime", [0, HOUR])
@pytest.mark.parametrize(
    ("options", "stopped"), [({"saves": AT_NOTICE}, True), ({"saves": None}, False), ({"requeue": False}, False)]
)
def test_it_stops_another_only_if_that_loses_nothing(min_runtime, options, stopped):
    c = without_gpus()
    holder = c.submit("a", 0, min_runtime, cpus=8, **options)
    c.submit("a", 0, min_runtime, cpus=8, priority=1)
    c.wait(4 * DAY)
    assert (c.state(holder) is State.STOPPING) == stopped


@pytest.mark.parametrize("options", [{"saves": AT_NOTICE}, {"saves": None}, {"requeue": False}])
def test_spare_work_yields_to_it_at_once(options):
    c = without_gpus()
    holder = c.submit("b", 0, 0, cpus=8, **options)
    c.wait(HOUR)
    c.submit("a", 0, HOUR, cpus=1)
    assert c.state(holder) is State.STOPPING


def test_spare_work_neither_keeps_a_large_job_from_its_turn_nor_stays_off_what_is_kept():
    c = without_gpus()
    c.submit("b", 0, 0, cpus=1, saves=None)
    c.wait(9 * HOUR)
    c.submit("b", 0, 3 * HOUR, cpus=1, timeout=3 * HOUR, saves=None)
    c.submit("a", 0, HOUR, cpus=8)
    c.wait(2 * HOUR)
    assert c.reason(c.submit("b", 0, HOUR, cpus=1)) is Wait.CPUS_KEPT
    assert c.state(c.submit("b", 0, 0, cpus=1, saves=None)) is State.RUNNING


@pytest.mark.parametrize("cpus", [1, 8])
def test_budgets_share_a_pool_without_gpus_by_cpu_time(cpus):
    c, started = without_gpus({"a": {"share": 3}, "b": {"share": 1, "min_gpus": 1}}), Counter()
    for budget in "a" * 1000 + "b" * 1000:
        c.enqueue(request(budget, 0, 10 * MINUTE, cpus=cpus, saves=None))
    c.settle()
    assert waiting(c.scheduler, c.jobs[1000]) == "too few CPUs are free"
    for round in range(24):
        if round == 10:
            c.restart()
        c.wait(HOUR)
        for job in running(c):
            started[job.request.budget] += 1
            c.end(job.id)
    assert started["a"] / started.total() == pytest.approx(0.75, abs=0.05)


@pytest.mark.parametrize("timeout", [3 * HOUR, None])
def test_small_jobs_do_not_starve_a_large_one(timeout):
    c = without_gpus()

    def small(span=timeout):
        return c.submit("b", 0, 10 * MINUTE, cpus=1, timeout=span, saves=None)

    small()
    large = c.submit("a", 0, HOUR, cpus=8)
    for _ in range(6):
        c.wait(20 * MINUTE)
        last = small()
    assert c.reason(last) is Wait.CPUS_KEPT
    assert c.state(small(20 * MINUTE)) is State.RUNNING
    for job in running(c):
        c.end(job.id)
    assert c.state(large) is State.RUNNING


def test_nothing_is_kept_behind_a_job_that_may_never_end():
    c = without_gpus()
    c.submit("b", 0, HOUR, cpus=1, saves=None)
    c.submit("a", 0, HOUR, cpus=8)
    c.wait(9 * HOUR)
    assert c.state(c.submit("b", 0, HOUR, cpus=1)) is State.RUNNING
