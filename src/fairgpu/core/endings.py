"""How an attempt's end decides its job's next state:

    the owner cancelled              cancelled
    exit status 0, with no notice    succeeded
    another status, with no notice   queued while it has retries left, then failed
    its timeout                      failed
    preempted or drained             queued, or preempted if it opted out; the status is ignored
    lost with its node               queued, or failed if it opted out or is lost again and again

A failure that turns out to be the node's counts as lost, even if the job had already ended of it.
"""

from fairgpu.core.model import Attempt, Job, Outcome, State

MAX_LOSSES = 10


def outcome_of(attempt: Attempt, exit_code: int | None, noticed: bool) -> Outcome:
    if attempt.cause and (noticed or exit_code is None or (exit_code and attempt.cause is Outcome.LOST)):
        return attempt.cause
    return {None: Outcome.LOST, 0: Outcome.COMPLETED}.get(exit_code, Outcome.FAILED)


def state_after(job: Job, outcome: Outcome) -> State:
    request = job.request
    if outcome is Outcome.COMPLETED:
        return State.SUCCEEDED
    if job.cancelled:
        return State.CANCELLED
    if outcome in (Outcome.PREEMPTED, Outcome.DRAINED):
        return State.QUEUED if request.requeue else State.PREEMPTED
    if outcome is Outcome.LOST:
        return State.QUEUED if request.requeue and job.losses < MAX_LOSSES else State.FAILED
    return State.QUEUED if outcome is Outcome.FAILED and job.failures <= request.retries else State.FAILED
