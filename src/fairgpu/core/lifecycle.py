"""How an attempt's end decides its job's next state:

    the owner cancelled              cancelled
    exit status 0, with no notice    succeeded
    another status, with no notice   queued while it has retries left, then failed
    its timeout                      failed
    it used a GPU not its own        failed, whatever its status and its retries
    preempted or drained             queued, or preempted if it opted out; the status is ignored
    exit status 0, having said done  succeeded, even after a notice
    it asked to be requeued          queued, unless it has had a thousand attempts
    lost with its node               queued, or failed if it opted out or is lost again and again

A failure that turns out to be the node's counts as lost, even if the job had already ended of it.
"""

from fairgpu.core.model import Attempt, Job, Outcome, State
from fairgpu.units import AT_NOTICE

MAX_LOSSES = 10
MAX_ATTEMPTS = 1000  # A job that always requeues itself must not go round for ever.
KILLED = 137  # This is the exit status after SIGKILL.


def outcome_of(attempt: Attempt, exit_code: int | None, noticed: bool, done: bool, requeue: bool) -> Outcome:
    if attempt.used_foreign_gpu:
        return Outcome.FAILED
    if requeue and exit_code is not None and not (noticed and attempt.cause not in (None, Outcome.TIMEOUT)):
        return Outcome.REQUEUED
    if done and exit_code == 0 and not requeue:
        return Outcome.COMPLETED
    if attempt.cause and (noticed or exit_code is None or (exit_code and attempt.cause is Outcome.LOST)):
        return attempt.cause
    return {None: Outcome.LOST, 0: Outcome.COMPLETED}.get(exit_code, Outcome.FAILED)


def work_lost(attempt: Attempt, end: int) -> int:
    """The running time that an attempt's end threw away, unless its own program or its owner caused that end."""
    if attempt.outcome not in (Outcome.PREEMPTED, Outcome.DRAINED, Outcome.LOST):
        return 0
    if attempt.job.saves == AT_NOTICE and attempt.exit_code not in (None, KILLED):
        return 0
    stopped = end if attempt.notice is None else min(attempt.notice, end)
    return max(stopped - attempt.unsaved_since(stopped), 0)


def state_after(job: Job, outcome: Outcome, may_retry: bool = True) -> State:
    request = job.request
    if outcome is Outcome.COMPLETED:
        return State.SUCCEEDED
    if job.cancelled:
        return State.CANCELLED
    if outcome in (Outcome.PREEMPTED, Outcome.DRAINED):
        return State.QUEUED if request.requeue else State.PREEMPTED
    if outcome is Outcome.REQUEUED:
        return State.QUEUED if job.attempts < MAX_ATTEMPTS else State.FAILED
    if outcome is Outcome.LOST:
        return State.QUEUED if request.requeue and job.losses < MAX_LOSSES else State.FAILED
    return State.QUEUED if outcome is Outcome.FAILED and may_retry and job.failures <= request.retries else State.FAILED
