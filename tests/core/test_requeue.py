"""A job that asks to be queued again, as with `scontrol requeue`."""

from fairgpu.core.lifecycle import MAX_ATTEMPTS
from fairgpu.core.model import Outcome, State
from fairgpu.units import AT_NOTICE, HOUR
from tests.support.core import Cluster


def test_it_runs_again_whatever_its_status_and_uses_no_retry():
    c = Cluster()
    job = c.submit("a", 1, HOUR)
    for status in (0, 1, 143):
        assert c.end(job, status, noticed=False, done=True, requeue=True).outcome is Outcome.REQUEUED
    assert (c.state(job), c.jobs[job].attempts, c.jobs[job].failures) == (State.RUNNING, 4, 0)


def test_it_may_ask_at_its_timeout():
    c = Cluster()
    job = c.submit("a", 1, HOUR, timeout=HOUR)
    c.wait(HOUR)
    assert c.state(job) is State.STOPPING
    assert c.end(job, 0, requeue=True).outcome is Outcome.REQUEUED and c.state(job) is State.RUNNING


def test_asking_neither_undoes_a_cancellation_nor_hides_a_preemption():
    c = Cluster()
    holder = c.submit("b", 8, HOUR, saves=AT_NOTICE)
    c.wait(5 * HOUR)
    rival = c.submit("a", 8, HOUR)
    assert c.end(holder, 0, requeue=True).outcome is Outcome.PREEMPTED
    c.cancel(rival)
    assert c.end(rival, 0, requeue=True).job.state is State.CANCELLED


def test_one_that_always_asks_fails_in_the_end():
    c = Cluster()
    job = c.submit("a", 1, HOUR)
    c.jobs[job].attempts = MAX_ATTEMPTS
    assert c.end(job, 0, noticed=False, requeue=True).job.state is State.FAILED
