"""The life of a job: the table that opens lifecycle.py, row by row, and what surrounds it."""

import pytest

from fairgpu.core.lifecycle import MAX_LOSSES
from fairgpu.core.model import Change, NodeState, Outcome, State
from fairgpu.units import HOUR, MINUTE, SECOND
from tests.support.core import Cluster, request

STATUSES = [0, 1, 143, None]


@pytest.fixture
def c():
    return Cluster()


def test_cancelling_a_queued_job_ends_it_at_once(c):
    c.submit("a", 8, HOUR)
    queued = c.submit("a", 8, HOUR)
    c.cancel(queued)
    assert (c.state(queued), c.jobs[queued].attempts) == (State.CANCELLED, 0)


@pytest.mark.parametrize("status", STATUSES)
def test_a_cancelled_job_keeps_its_gpus_until_it_is_gone(c, status):
    job, next_job = c.submit("a", 8, HOUR, retries=3), c.submit("b", 8, HOUR)
    c.cancel(job)
    c.wait(HOUR)
    assert (c.state(job), c.state(next_job)) == (State.STOPPING, State.QUEUED)
    assert c.end(job, status).outcome is Outcome.CANCELLED
    assert (c.state(job), c.state(next_job)) == (State.CANCELLED, State.RUNNING)


def test_a_job_cancelled_while_it_is_being_preempted_does_not_come_back(c):
    job = c.submit("b", 8, 0)
    c.submit("a", 8, HOUR)
    c.cancel(job)
    c.end(job)
    assert c.state(job) is State.CANCELLED


def test_status_zero_succeeds_and_a_late_cancel_changes_nothing(c):
    job = c.submit("a", 8, HOUR)
    assert c.end(job, 0).outcome is Outcome.COMPLETED
    c.scheduler.cancel(c.jobs[job])
    assert (c.plan(), c.state(job)) == ([], State.SUCCEEDED)


def test_a_failing_job_is_retried_and_then_fails(c):
    job = c.submit("a", 8, HOUR, retries=2)
    assert [c.end(job, 1).number for _ in range(3)] == [1, 2, 3]
    assert c.state(job) is State.FAILED


@pytest.mark.parametrize("status", STATUSES)
def test_a_timeout_fails_the_job_whatever_its_status_and_retries(c, status):
    job = c.submit("a", 8, HOUR, timeout=2 * HOUR, retries=3)
    c.wait(3 * HOUR)
    attempt = c.end(job, status)
    assert (attempt.notice, attempt.outcome, c.state(job)) == (2 * HOUR, Outcome.TIMEOUT, State.FAILED)


@pytest.mark.parametrize("status", STATUSES)
@pytest.mark.parametrize(("requeue", "then"), [(True, State.QUEUED), (False, State.PREEMPTED)])
@pytest.mark.parametrize("cause", [Outcome.PREEMPTED, Outcome.DRAINED])
def test_after_a_notice_the_status_is_ignored(c, cause, requeue, then, status):
    job, rival = c.submit("b", 8, 0, requeue=requeue), None
    if cause is Outcome.PREEMPTED:
        rival = c.submit("a", 8, HOUR)
    else:
        c.set_node("n0", NodeState.DRAINING)
        c.settle()
    attempt = c.end(job, status)
    assert (attempt.outcome, attempt.displaced_by, c.state(job)) == (cause, rival, then)
    assert (c.jobs[job].failures, c.jobs[job].losses) == (0, 0)


@pytest.mark.parametrize(("status", "then"), [(0, State.SUCCEEDED), (1, State.FAILED)])
def test_a_job_that_ended_before_its_notice_came_keeps_its_own_result(c, status, then):
    job = c.submit("b", 8, 0)
    c.submit("a", 8, HOUR)
    c.end(job, status, noticed=False)
    assert c.state(job) is then


def test_a_lost_job_is_requeued_without_using_retries_but_not_for_ever(c):
    job = c.submit("a", 8, HOUR)
    assert {c.end(job, None).outcome for _ in range(MAX_LOSSES)} == {Outcome.LOST}
    assert (c.state(job), c.jobs[job].failures) == (State.FAILED, 0)


def test_a_lost_job_that_opted_out_of_requeueing_fails(c):
    job = c.submit("a", 8, HOUR, requeue=False)
    c.end(job, None)
    assert c.state(job) is State.FAILED


def test_a_job_that_opted_out_of_requeueing_survives_starts_that_never_ran_but_not_for_ever(c):
    job = c.submit("a", 8, HOUR, requeue=False)
    for _ in range(MAX_LOSSES):
        assert c.state(job) is not State.FAILED
        c.end(job, None, fate=State.QUEUED)
    assert c.state(job) is State.FAILED


def test_the_contract_counts_from_when_all_ranks_run_and_the_charge_from_the_start(c):
    job = c.enqueue(request("a", 8, HOUR))
    c.plan()
    c.set_node("n0", NodeState.DRAINING)
    c.wait(2 * HOUR)
    assert (c.state(job), c.used("a")) == (State.STARTING, 16 * HOUR)
    c.scheduler.running(c.jobs[job].attempt, ago=MINUTE)
    c.wait(2 * HOUR)
    assert c.jobs[job].attempt.notice == 3 * HOUR - MINUTE


def test_an_end_that_is_reported_late_is_charged_to_when_it_happened(c):
    job = c.submit("a", 2, HOUR)
    c.restart(downtime=5 * HOUR)
    c.end(job, ago=4 * HOUR)
    assert (c.jobs[job].ended, c.used("a")) == (HOUR, 2 * HOUR)


def test_resuming_a_node_in_time_spares_its_jobs(c):
    job = c.submit("a", 8, HOUR)
    c.set_node("n0", NodeState.DRAINING)
    c.wait(HOUR - SECOND)
    c.set_node("n0", NodeState.READY)
    c.wait(HOUR)
    assert c.state(job) is State.RUNNING


def test_force_ends_a_contract_and_a_gang_stops_whole():
    c = Cluster(2)
    gang = c.submit("a", 8, HOUR, nodes=2)
    c.set_node("n1", NodeState.DRAINING)
    c.scheduler.evict(c.scheduler.nodes["n1"], Outcome.DRAINED)
    assert [event.change for event in c.plan()] == [Change.STOP]
    attempt = c.end(gang)
    assert (attempt.forced, attempt.outcome, c.state(gang)) == (True, Outcome.DRAINED, State.QUEUED)
    assert c.state(c.submit("b", 8, HOUR)) is State.RUNNING


def test_time_never_runs_backwards(c):
    c.submit("a", 1, HOUR)
    c.wait(HOUR)
    c.scheduler.advance(MINUTE)
    assert (c.now, c.used("a")) == (HOUR, HOUR)


def test_an_idle_scheduler_asks_for_no_wake_up(c):
    c.end(c.submit("a", 8, HOUR, timeout=9 * HOUR))
    assert c.scheduler.wake_at() is None


@pytest.mark.parametrize("need", [{"cpus": 40}, {"memory": 300}])
@pytest.mark.parametrize("gpus", [0, 1])
def test_cpus_and_memory_are_placed_and_freed_like_gpus(c, gpus, need):
    spare, funded = c.submit("b", gpus, 0, **need), c.submit("a", gpus, HOUR, **need)
    assert (c.state(spare), c.state(funded)) == (State.STOPPING, State.QUEUED)
    c.end(spare)
    assert (c.state(spare), c.state(funded)) == (State.QUEUED, State.RUNNING)


def test_a_job_without_gpus_starts_as_soon_as_there_are_cpus(c):
    holder = c.submit("b", 8, HOUR, cpus=64)
    jobs = [c.submit("a", 8, 0), c.submit("a", 0, 0, cpus=1)]
    c.end(holder)
    assert [c.state(job) for job in jobs] == [State.RUNNING] * 2
