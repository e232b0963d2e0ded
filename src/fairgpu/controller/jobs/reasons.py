"""The one line that says why a job is in its state. It adds what the executor reported to the core's reasons."""

from fairgpu.core.explaining.reasons import failed_dependency, stop_cause, waiting
from fairgpu.core.lifecycle import MAX_ATTEMPTS, MAX_LOSSES
from fairgpu.core.model import Attempt, Outcome, State
from fairgpu.core.view import SchedulerView
from fairgpu.store.records import JobRecord

_BY_THE_ENGINE = {
    Outcome.REQUEUED: "it was requeued",
    Outcome.TIMEOUT: "reached its time limit",
    Outcome.PREEMPTED: "preempted by the cluster's own scheduler",
}


def reason(scheduler: SchedulerView, record: JobRecord) -> str | None:
    """Why it waits, is being stopped, or ended badly."""
    job = record.job
    if job.state is State.QUEUED and record.held_by:
        return f"held by {record.held_by} until an administrator releases it"
    if job.state is State.QUEUED and job.watched and record.engine_reason:
        return record.engine_reason
    if job.state is State.QUEUED:
        return waiting(scheduler, job) if scheduler.jobs.get(job.id) is job else None
    if job.state is State.STOPPING and job.attempt:
        return "; ".join(filter(None, ["cancelled" if job.cancelled else stop_cause(job.attempt), record.stalled]))
    return record.stalled if job.state is State.STARTING else ending(record)


def ending(record: JobRecord) -> str | None:
    job = record.job
    if job.state is State.CANCELLED:
        return failed_dependency(job.failed_dependency) if job.failed_dependency else "cancelled"
    if job.reported and job.state in (State.PREEMPTED, State.FAILED):
        last = max(record.attempts, key=lambda attempt: attempt.start, default=None)
        if last is None or last.outcome in (Outcome.COMPLETED, Outcome.REQUEUED):
            return "it was ended while it waited"
        return outcome(record, last) + (", and not requeued" if job.state is State.PREEMPTED else "")
    if job.state is State.PREEMPTED:
        return f"{stop_cause(record.attempts[-1])}, and it asked not to be requeued"
    if job.state is State.FAILED:
        again = f" ({MAX_LOSSES} attempts were lost)" if job.losses >= MAX_LOSSES else ""
        return outcome(record, record.attempts[-1]) + again
    return None


def outcome(record: JobRecord, attempt: Attempt) -> str:
    message = record.details[attempt.number].message
    if attempt.outcome is Outcome.COMPLETED:
        return "completed"
    if attempt.outcome is Outcome.FAILED:
        return message or ("failed" if attempt.exit_code is None else f"exited with status {attempt.exit_code}")
    if record.job.reported and attempt.outcome is not attempt.cause and attempt.outcome in _BY_THE_ENGINE:
        return message or _BY_THE_ENGINE[attempt.outcome]
    if attempt.outcome is Outcome.REQUEUED:
        return "it requeued itself" + (f" {MAX_ATTEMPTS:,} times" if attempt.number >= MAX_ATTEMPTS else "")
    if attempt.outcome is Outcome.LOST:
        return f"lost: {message or 'its node failed'}"
    return stop_cause(attempt)
