"""What the policy makes of saves that only a live job can declare or show."""

import pytest

from fairgpu.core.model import NodeState, Outcome, State
from fairgpu.core.wait_reasons import Wait
from fairgpu.units import DAY, HOUR, MINUTE
from tests.support.core import Cluster


def contested(gpus=8, **options):
    c = Cluster()
    holder = c.submit("b", 8, HOUR, **options)
    c.wait(5 * HOUR + 30 * MINUTE)
    return c, c.jobs[holder].attempt, c.submit("a", gpus, HOUR)


@pytest.mark.parametrize("gpus", [1, 8])
def test_a_save_that_is_only_declared_is_trusted_a_little_after_it_is_due(gpus):
    c, attempt, _ = contested(gpus, saves=HOUR)
    c.wait(HOUR)
    assert attempt.notice == 6 * HOUR + 6 * MINUTE


def test_a_job_that_reports_its_saves_is_waited_for_when_one_is_late():
    c = Cluster()
    attempt = c.jobs[c.submit("b", 8, HOUR, saves=HOUR)].attempt
    for gap in (HOUR, HOUR, 100 * MINUTE):
        c.wait(10 * MINUTE)
        if c.now > 2 * HOUR:
            c.submit("a", 8, HOUR)
        c.wait(gap - 10 * MINUTE)
        assert attempt.notice is None
        c.scheduler.saved(attempt)
        c.settle()
    assert attempt.notice == c.now


def test_one_save_does_not_shelter_a_job_that_said_it_saves_hourly():
    c, attempt, _ = contested(saves=HOUR)
    c.scheduler.saved(attempt, ago=c.now - HOUR)
    c.wait(HOUR)
    assert attempt.notice is not None


def test_it_is_stopped_once_it_is_idle_or_will_save_at_the_notice():
    for news in (lambda c, a: setattr(a, "idle", True), lambda c, a: c.scheduler.saves_at_notice(a)):
        c, attempt, waiting = contested(1, saves=None)
        assert c.reason(waiting) is Wait.UNSAVED
        news(c, attempt)
        c.wait(10 * MINUTE)
        assert attempt.notice is not None


def test_the_promise_is_the_limit_and_outlasts_a_restart():
    c, attempt, waiting = contested(saves=None)
    deadline = c.now + 3 * DAY
    c.wait(DAY)
    c.restart()
    assert c.jobs[waiting].reservation.deadline == deadline
    c.wait(3 * DAY)
    assert c.end(attempt.job.id, 143).lost == deadline and c.state(waiting) is State.RUNNING


def test_a_job_that_is_done_in_its_grace_succeeds_only_with_status_0():
    for status, outcome in ((0, Outcome.COMPLETED), (1, Outcome.PREEMPTED)):
        c, attempt, _ = contested()
        assert c.end(attempt.job.id, status, done=True).outcome is outcome


def test_a_job_that_was_to_save_at_the_notice_loses_its_work_if_it_is_killed():
    for status, lost in ((143, 0), (137, 5 * HOUR + 30 * MINUTE)):
        c, attempt, _ = contested()
        assert c.end(attempt.job.id, status).lost == lost


def test_a_restart_does_not_forget_that_a_job_was_not_always_owed():
    c = Cluster()
    history = c.submit("a", 8, HOUR)
    c.wait(2 * DAY)
    c.end(history)
    holder = c.submit("b", 8, HOUR, saves=None)
    c.submit("a", 1, HOUR)
    c.wait(2 * DAY + 12 * HOUR)
    c.restart()
    c.wait(2 * DAY)
    assert c.state(holder) is State.RUNNING
    c.wait(DAY)
    assert c.state(holder) is State.STOPPING


def test_a_promise_that_rests_on_a_contract_never_moves_to_unsaved_work():
    c = Cluster(2)
    careful = c.submit("b", 8, 8 * HOUR)
    unsaved = c.submit("b", 8, HOUR, saves=None)
    c.set_node("n1", NodeState.CORDONED)
    c.jobs[c.submit("a", 8, HOUR)].queued_at -= 5 * DAY  # However long it was queued, it has not waited for that.
    c.set_node("n1", NodeState.READY)
    c.wait(9 * HOUR)
    assert (c.state(careful), c.state(unsaved)) == (State.STOPPING, State.RUNNING)


def test_a_habit_is_learnt_from_a_span_of_work_and_forgotten_when_it_lapses():
    c = Cluster()
    job = c.jobs[c.submit("b", 8, HOUR, saves=None)]
    c.submit("b", 8, HOUR)
    for gap, known in ((MINUTE, None), (HOUR, HOUR)):
        c.wait(gap)
        c.scheduler.saved(job.attempt)
        assert job.saves == known
    c.wait(3 * HOUR)
    assert job.saves is None


def test_time_in_which_it_would_have_saved_at_the_notice_is_not_remembered_as_unsaved():
    c = Cluster()
    attempt = c.jobs[c.submit("b", 8, HOUR, saves=None)].attempt
    c.scheduler.saves_at_notice(attempt)
    c.wait(2 * DAY)
    c.scheduler.saves_at_notice(attempt, False)
    c.end(attempt.job.id)
    assert c.scheduler.take_surcharges() == []


def test_a_job_that_saves_all_the_time_does_not_keep_the_planner_awake():
    c = Cluster()
    c.submit("b", 8, HOUR, saves=100)
    c.submit("a", 8, HOUR)
    assert c.scheduler.wake_at() >= 10 * MINUTE
