"""The table of legal moves for jobs and attempts."""

import re
from dataclasses import replace
from itertools import product
from pathlib import Path

import pytest

import fairgpu
from fairgpu.core import lifecycle
from fairgpu.core.lifecycle import MOVES, IllegalMove
from fairgpu.core.model import Attempt, Job, Outcome, Phase, State
from fairgpu.spec import Resources
from fairgpu.units import HOUR, WHOLE
from tests.support.core import Cluster, request
from tests.support.recount import check_indexes

STEPS = {
    Phase.RUNNING: lambda attempt: lifecycle.run(attempt, 1),
    Phase.STOPPING: lambda attempt: lifecycle.stop(attempt, 2, Outcome.PREEMPTED),
    Phase.ENDED: lambda attempt: lifecycle.end(attempt, 3, Outcome.COMPLETED, 0),
}


def queued():
    return Job(1, request("a", 1, HOUR), 0, 0, funded=True)


def test_every_phase_and_state_has_a_row():
    assert set(MOVES) == {*Phase, *State}


@pytest.mark.parametrize(("first", "second"), list(product(STEPS, STEPS)))
def test_an_attempt_moves_only_forwards_and_its_job_follows(first, second):
    attempt = lifecycle.start(queued(), {"n0": (0,)}, 0)
    assert (attempt.phase, attempt.job.state) == (Phase.STARTING, State.STARTING)
    STEPS[first](attempt)
    if second.value > first.value:
        STEPS[second](attempt)
        assert attempt.phase is second
    else:
        before = repr(attempt)
        with pytest.raises(IllegalMove, match="attempt 1 of job 1"):
            STEPS[second](attempt)
        assert repr(attempt) == before
    assert replace(attempt).phase is attempt.phase  # The store derives the phase from the times in the same way.
    if attempt.phase is Phase.ENDED:
        assert attempt.job.attempt is None
    else:
        assert attempt.job.state.name == attempt.phase.name


@pytest.mark.parametrize("state", [state for state in State if state is not State.QUEUED])
def test_only_a_queued_job_starts_an_attempt(state):
    job = replace(queued(), state=state)
    with pytest.raises(IllegalMove):
        lifecycle.start(job, {"n0": (0,)}, 0)
    assert (job.state, job.attempts, job.attempt) == (state, 0, None)


def test_the_scheduler_refuses_illegal_moves_before_it_changes_its_books():
    c = Cluster()
    job = c.submit("a", 1, HOUR)
    attempt = c.end(job)
    with pytest.raises(IllegalMove):
        c.scheduler.ended(attempt, 1)
    with pytest.raises(IllegalMove):
        c.scheduler.revive(c.jobs[job])
    assert (c.state(job), attempt.exit_code, c.plan()) == (State.SUCCEEDED, 0, [])
    check_indexes(c.scheduler)


def test_nothing_else_sets_the_state_of_a_job_or_the_phase_of_an_attempt():
    setting = re.compile(r"^\s*([\w.]+, )*[\w.]*(job\.state|attempt\.phase)(, [\w.]+)* = ", re.MULTILINE)
    files = Path(fairgpu.__file__).parent.rglob("*.py")
    assert [file.name for file in files if setting.search(file.read_text(encoding="utf-8"))] == ["lifecycle.py"]


def test_the_books_count_what_an_attempt_was_allocated_and_not_what_was_requested():
    c = Cluster(2)
    job = replace(queued(), state=State.RUNNING, attempts=1)
    slots = {"n0": (0, 1, 2), "n1": (0, 1, 2)}
    job.attempt = Attempt(job, 1, slots, 0, HOUR, running_since=0, budget="b", each=Resources(3, 5000))
    c.scheduler.restore(job, [])
    nodes, ledger = c.scheduler.nodes.values(), c.scheduler.pools["h100"].ledger
    assert [node.capacity.minus(node.free) for node in nodes] == [Resources(3, 5000)] * 2
    assert (ledger.budget("a").centigpus, ledger.budget("b").centigpus) == (0, 6 * WHOLE)
    c.scheduler.advance(HOUR)
    c.scheduler.ended(job.attempt, 0)
    assert all(node.free == node.room == node.capacity for node in nodes)
    assert (c.used("a"), c.used("b"), ledger.budget("b").all_centigpus) == (0, 6 * HOUR, 0)


@pytest.mark.parametrize("state", [State.STARTING, State.RUNNING, State.STOPPING])
@pytest.mark.parametrize("times", [{}, {"running_since": 0}, {"notice": 0, "cause": Outcome.DRAINED}])
@pytest.mark.parametrize("cancelled", [False, True])
def test_a_job_that_a_journal_with_gaps_left_at_odds_with_its_attempt_still_ends(state, times, cancelled):
    c = Cluster(1)
    job = replace(queued(), state=state, attempts=1, cancelled=cancelled)
    attempt = job.attempt = Attempt(job, 1, {"n0": (0,)}, 0, HOUR, each=Resources(1), **times)
    c.scheduler.restore(job, [])
    assert job.state.name == attempt.phase.name
    assert not (cancelled and attempt.staying)
    c.scheduler.running(attempt)
    c.scheduler.cancel(job)
    c.scheduler.ended(attempt, 143)
    assert job.state is State.CANCELLED
