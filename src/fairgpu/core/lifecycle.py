"""The life of a job and of its attempts. Nothing else changes `Job.state` or `Attempt.phase`.

1. A job has at most one attempt that has not ended. Only a queued job starts one.
2. An attempt only moves forwards, but may skip a phase: it can be stopped before it runs, or end without a notice.
3. While an attempt lasts, its job's state has the same name as its phase.
4. When an attempt ends, the job is requeued or finishes, according to the first line that applies:

    exit status 0, with no notice    succeeded, and also after a notice if the job said that it was done
    the job was cancelled            cancelled
    it used a GPU not its own        failed, whatever its exit status and its retries
    preempted or drained             queued, or preempted if it opted out; the exit status is ignored
    it asked to be requeued          queued, unless it has had a thousand attempts
    lost with its node               queued, or failed if it opted out and may have run, or is lost again and again
    its timeout                      failed
    another status, with no notice   queued while it has retries left, and then failed

5. A queued job can finish only by being cancelled.
6. A finished job stays finished, with one exception. If a failure turns out to have been the node's, the job returns to
   the queue, and so do the jobs that were cancelled because they depended on it.
7. An attempt that is declined before it runs is erased, and its job is queued again unless it was cancelled.

A *reported* job belongs to an engine such as Slurm, whose word replaces rules 4 to 6:

8. When an attempt ends, the job takes the state that the engine gives. Without one it is queued, unless it was
   cancelled. A queued job can finish in any way, and any finished job can return to the queue.
9. A run that the engine began by itself is adopted as an attempt. One that has ended already changes no state, and
   takes the next number, so the numbers of a reported job's attempts need not follow their times.

`MOVES` lists every move that rules 1 to 7 allow, and rule 8 adds `ENGINE_MOVES`. Any other move raises `IllegalMove`,
and changes nothing.
"""

from collections.abc import Mapping

from fairgpu.core.model import Attempt, Job, Outcome, Phase, State
from fairgpu.spec import Held
from fairgpu.units import AT_NOTICE

MAX_LOSSES = 10
MAX_ATTEMPTS = 1000  # A job that always requeues itself must not go round for ever.
KILLED = 137  # This is the exit status after SIGKILL.

MOVES: dict[Phase | State, tuple[Phase | State, ...]] = {
    Phase.STARTING: (Phase.RUNNING, Phase.STOPPING, Phase.ENDED),
    Phase.RUNNING: (Phase.STOPPING, Phase.ENDED),
    Phase.STOPPING: (Phase.ENDED,),
    Phase.ENDED: (),
    State.QUEUED: (State.STARTING, State.CANCELLED),
    State.STARTING: (State.RUNNING, State.STOPPING, State.QUEUED, State.SUCCEEDED, State.FAILED),
    State.RUNNING: (State.STOPPING, State.QUEUED, State.SUCCEEDED, State.FAILED),
    State.STOPPING: (State.QUEUED, State.SUCCEEDED, State.FAILED, State.CANCELLED, State.PREEMPTED),
    State.SUCCEEDED: (),
    State.FAILED: (State.QUEUED,),
    State.CANCELLED: (State.QUEUED,),
    State.PREEMPTED: (),
}
FINAL = (State.SUCCEEDED, State.FAILED, State.CANCELLED, State.PREEMPTED)
ENGINE_MOVES = {state: (State.QUEUED,) if state in FINAL else FINAL for state in State}
_STATES = {Phase.RUNNING: State.RUNNING, Phase.STOPPING: State.STOPPING}


class IllegalMove(Exception):
    """A bug tried to move a job or an attempt against the rules."""


def move_job(job: Job, state: State) -> None:
    if state not in MOVES[job.state] and not (job.reported and state in ENGINE_MOVES[job.state]):
        raise IllegalMove(f"job {job.label} cannot go from {job.state} to {state}")
    job.state = state


def _move_attempt(attempt: Attempt, phase: Phase) -> None:
    if phase not in MOVES[attempt.phase]:
        raise IllegalMove(
            f"attempt {attempt.number} of job {attempt.job.label} cannot go from {attempt.phase} to {phase}"
        )
    if state := _STATES.get(phase):
        move_job(attempt.job, state)
    attempt.phase, attempt.staying = phase, state is State.RUNNING


def start(job: Job, slots: dict[str, tuple[int, ...]], at: int, debug: bool = False) -> Attempt:
    move_job(job, State.STARTING)
    job.attempts += 1
    job.attempt = Attempt(job, job.attempts, slots, at, job.min_runtime, debug)
    return job.attempt


def adopt(job: Job, held: Mapping[str, Held], at: int, min_runtime: int, live: bool) -> Attempt:
    """The caller must next call `run` if the attempt is live, and `end` if it is not."""
    attempt = Attempt(job, job.attempts + 1, {}, at, min_runtime, running_since=None if live else at)
    if live:
        move_job(job, State.STARTING)
        job.attempt = attempt
    job.attempts += 1
    attempt.allot(held)
    return attempt


def decline(attempt: Attempt) -> bool:
    """Returns whether the attempt was erased. It stays, with no length, if a later number was adopted meanwhile.

    The caller must then move the job.
    """
    job = attempt.job
    _move_attempt(attempt, Phase.ENDED)
    job.attempt, attempt.end, attempt.outcome = None, attempt.start, Outcome.REQUEUED
    if erased := attempt.number == job.attempts:
        job.attempts -= 1
    else:
        count_end(attempt)
    return erased


def restore(attempt: Attempt) -> None:
    """Make a loaded job agree with its live attempt. They can differ after a restore from a journal that has gaps."""
    attempt.job.state = State[attempt.phase.name]


def run(attempt: Attempt, at: int) -> None:
    _move_attempt(attempt, Phase.RUNNING)
    attempt.running_since = at


def stop(attempt: Attempt, at: int, cause: Outcome) -> None:
    _move_attempt(attempt, Phase.STOPPING)
    attempt.notice, attempt.cause = at, cause


def end(attempt: Attempt, at: int, outcome: Outcome, exit_code: int | None) -> None:
    """End the attempt. The caller must then move the job to the state that `state_after` gives."""
    _move_attempt(attempt, Phase.ENDED)
    attempt.end, attempt.outcome, attempt.exit_code = at, outcome, exit_code
    attempt.lost = _work_lost(attempt, at)
    count_end(attempt)


def count_end(attempt: Attempt) -> None:
    """Add an ended attempt to its job's counts. These are not stored, so the store calls this as it loads a job."""
    job, outcome = attempt.job, attempt.outcome
    if job.attempt is attempt:
        job.attempt = None
    if (end := attempt.end or 0) >= job.last_end:
        job.last_end, job.displaced = end, outcome is Outcome.PREEMPTED
    job.lost += attempt.lost if outcome is Outcome.PREEMPTED else 0
    job.failures += outcome is Outcome.FAILED
    job.losses += outcome is Outcome.LOST


def reclassify_as_lost(attempt: Attempt) -> None:
    """Count a failed attempt as lost with its node, which gives the job its retry back."""
    attempt.outcome = Outcome.LOST
    attempt.lost = _work_lost(attempt, attempt.end or attempt.start)
    attempt.job.failures -= 1
    attempt.job.losses += 1


def outcome_of(attempt: Attempt, exit_code: int | None, noticed: bool, done: bool, requeue: bool) -> Outcome:
    """See `Scheduler.ended` for the arguments."""
    if attempt.used_foreign_gpu:
        return Outcome.FAILED
    if requeue and exit_code is not None and not (noticed and attempt.cause not in (None, Outcome.TIMEOUT)):
        return Outcome.REQUEUED
    if done and exit_code == 0 and not requeue:
        return Outcome.COMPLETED
    if attempt.cause and (noticed or exit_code is None or (exit_code and attempt.cause is Outcome.LOST)):
        return attempt.cause
    return {None: Outcome.LOST, 0: Outcome.COMPLETED}.get(exit_code, Outcome.FAILED)


def reported_outcome(attempt: Attempt, said: Outcome, fate: State | None, noticed: bool, done: bool) -> Outcome:
    """The engine cannot know why we stopped an attempt. A job that requeues itself at our notice was preempted too."""
    finished_anyway = done and fate is State.SUCCEEDED
    return attempt.cause if attempt.cause and (noticed or fate is State.QUEUED) and not finished_anyway else said


def state_after(attempt: Attempt, fate: State | None = None) -> State:
    job, outcome, request = attempt.job, attempt.outcome, attempt.job.request
    if job.reported:
        return fate or (State.CANCELLED if job.cancelled else State.QUEUED)
    if outcome is Outcome.COMPLETED:
        return State.SUCCEEDED
    if job.cancelled:
        return State.CANCELLED
    if outcome in (Outcome.PREEMPTED, Outcome.DRAINED):
        return State.QUEUED if request.requeue else State.PREEMPTED
    if outcome is Outcome.REQUEUED:
        return State.QUEUED if job.attempts < MAX_ATTEMPTS else State.FAILED
    if outcome is Outcome.LOST:
        may_repeat = request.requeue or fate is State.QUEUED
        return State.QUEUED if may_repeat and job.losses < MAX_LOSSES else State.FAILED
    may_retry = outcome is Outcome.FAILED and not attempt.used_foreign_gpu and job.failures <= request.retries
    return State.QUEUED if may_retry else State.FAILED


def _work_lost(attempt: Attempt, end: int) -> int:
    """The running time that a preemption, a drain or a failed node threw away. Other ends are the job's own doing."""
    if attempt.outcome not in (Outcome.PREEMPTED, Outcome.DRAINED, Outcome.LOST):
        return 0
    if attempt.job.saves == AT_NOTICE and attempt.exit_code not in (None, KILLED):
        return 0
    stopped = end if attempt.notice is None else min(attempt.notice, end)
    return max(stopped - attempt.unsaved_since(stopped), 0)
