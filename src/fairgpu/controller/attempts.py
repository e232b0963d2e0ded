"""Turns the core's decisions into calls to the executor, and the executor's observations into events of the core."""

from collections.abc import Iterable
from dataclasses import replace

from fairgpu.core.explaining.reasons import stop_cause
from fairgpu.core.model import Attempt, Change, Event, Outcome, Phase
from fairgpu.executors.base import (
    AttemptId,
    Declined,
    Ended,
    Executor,
    Launch,
    NeedsGrace,
    OfAttempt,
    Prepared,
    Running,
    Saved,
    SavesAtNotice,
    Shrunk,
    Stalled,
)
from fairgpu.state.jobs import Jobs
from fairgpu.store.records import Writes
from fairgpu.text import printable
from fairgpu.units import SECOND

LIVE = 0.5  # A save that is reported within so many seconds counts as now, so that a stop can follow it at no loss.
SLOW_LAUNCH = 2 * SECOND  # A launch that takes longer was held up by the server, so the wait is not charged.
FOREIGN_GPU_GRACE = 5  # A job that uses another job's GPU gets at most so many seconds of grace.


def observe(jobs: Jobs, seen: OfAttempt) -> None:
    """Late and repeated observations are ignored."""
    if (attempt := jobs.live_attempt(*seen.id)) is None:
        return
    record = jobs[seen.id.job]
    details = record.details[attempt.number]
    match seen:
        case Prepared() if attempt.staying and (details.handles is None or seen.held is not None):
            details.handles = seen.handles
            if seen.held:
                jobs.scheduler.allocate(attempt, seen.held)
            jobs.writes.jobs[record.job.id], jobs.writes.attempts[attempt] = record, None
            jobs.writes.prepared.append(attempt)
        case Stalled():
            record.stalled = sentence(seen.message)
        case Running() if attempt.staying:
            record.stalled = None
            if seen.held and attempt.phase is Phase.STARTING:  # The engine's own account of the run counts.
                jobs.scheduler.allocate(attempt, seen.held)
                # It may count in whole seconds, and so put the start before we had heard that the job was waiting.
                earliest = max(attempt.start - SECOND, attempt.job.submitted, attempt.job.last_end)
                jobs.scheduler.postpone(attempt, max(jobs.scheduler.now - _ago(seen), min(earliest, attempt.start)))
            elif seen.just_launched and (at := jobs.scheduler.now - _ago(seen)) > attempt.start + SLOW_LAUNCH:
                jobs.scheduler.postpone(attempt, at)
            jobs.scheduler.running(attempt, _ago(seen))
        case Shrunk() if attempt.phase is Phase.RUNNING:
            rest = jobs.scheduler.shrink(attempt, seen.held)
            details.message = "Some of its ranks finished, and the others went on as the next attempt."
            record.details[rest.number].handles = details.handles
        case Declined() if attempt.running_since is None:
            record.stalled = None
            del record.details[attempt.number]
            message, last = sentence(seen.message) or "", record.job.refusal
            if last is None or last.message != message:
                jobs.writes.note("start declined", record.job.id, cause=message)
            jobs.scheduler.decline(attempt, message)
        case Saved() if attempt.running_since is not None and _is_new(seen, details.save_stamp):
            details.save_stamp = seen.stamp
            jobs.writes.jobs[record.job.id], jobs.writes.attempts[attempt] = record, None
            jobs.scheduler.saved(attempt, 0 if seen.age < LIVE else _ago(seen))
        case NeedsGrace():
            request, most = record.job.request, jobs.scheduler.policy.max_grace
            if (grace := min(int(seen.seconds * SECOND), most)) > request.grace and attempt.notice is None:
                jobs.scheduler.update(record.job, replace(request, grace=grace))
        case SavesAtNotice():
            jobs.scheduler.saves_at_notice(attempt, seen.does)
        case Ended():
            record.stalled = None
            if not seen.launched:
                seen = replace(seen, age=(jobs.scheduler.now - attempt.start) / SECOND)
                if attempt.job.reported:  # The run that these stood for is still to come.
                    details.handles = None
            if seen.noticed and attempt.staying and seen.exit_code is not None and not attempt.job.reported:
                seen = _stopped_unasked(jobs, attempt, seen)
            jobs.scheduler.ended(
                attempt, seen.exit_code, seen.noticed, _ago(seen), seen.done, seen.requeue, seen.outcome, seen.fate
            )
            if seen.peak_memory is not None:
                details.peak_memory = seen.peak_memory
            if seen.message and not attempt.used_foreign_gpu:
                details.message = sentence(seen.message)


def aged(seen: OfAttempt, waited: int) -> OfAttempt:
    """Add to an observation's age the milliseconds for which it has waited for a step."""
    return replace(seen, age=seen.age + waited / SECOND) if isinstance(seen, Running | Saved | Ended) else seen


def _is_new(seen: Saved, last_stamp: int | None) -> bool:
    return last_stamp is None or seen.stamp > last_stamp


def _stopped_unasked(jobs: Jobs, attempt: Attempt, seen: Ended) -> Ended:
    """Hold a job that got a notice which we did not send. It did not succeed, and someone may have cancelled it."""
    jobs.scheduler.force(attempt, Outcome.LOST)
    jobs.scheduler.hold(attempt.job, True)
    return replace(seen, message="It was stopped by hand, or by a server whose decision a restored database lacks.")


def sentence(text: str | None) -> str | None:
    """Make an executor's message safe to store and to show."""
    return text and printable(text[:1000])


def _ago(seen: Running | Saved | Ended) -> int:
    return max(round(seen.age * SECOND), 0)


def instruct(jobs: Jobs, executor: Executor, events: Iterable[Event], writes: Writes) -> None:
    for change, job, attempt in events:
        if attempt and change in (Change.ENDED, Change.DECLINED):
            executor.forget(AttemptId(job.id, attempt.number))
        elif attempt and attempt is job.attempt and change in (Change.START, Change.ADOPTED, Change.STOP):
            _reconcile(jobs, executor, attempt, writes)
    for attempt in writes.prepared:
        if attempt.staying:
            _reconcile(jobs, executor, attempt, writes)


def resync(jobs: Jobs, executor: Executor, maybe_ended: Iterable[AttemptId] = ()) -> None:
    """Repeat the call for every live attempt, so that the executor reports each again. Forget the ended ones."""
    for id in sorted(maybe_ended):
        if not jobs.live_attempt(*id):
            executor.forget(id)
    for record in jobs.values():
        if record.job.attempt:
            _reconcile(jobs, executor, record.job.attempt, Writes())


def _reconcile(jobs: Jobs, executor: Executor, attempt: Attempt, writes: Writes) -> None:
    job, record = attempt.job, jobs[attempt.job.id]
    grace = jobs.scheduler.policy.grace(job.request.grace, attempt.min_runtime > 0) / SECOND
    launch = Launch(
        id=AttemptId(job.id, attempt.number),
        request=job.request,
        payload=jobs.payload(record, writes),
        slots=attempt.slots,
        grace=min(grace, FOREIGN_GPU_GRACE) if attempt.used_foreign_gpu else grace,
        min_runtime=attempt.min_runtime / SECOND,
        name=record.name,
        array=None if job.array is None or job.index is None else (job.array, job.index),
        first_job=record.first_job,
        earlier_attempts=record.earlier_attempts,
        handles=record.details[attempt.number].handles,
        memberships=jobs.scheduler.tree.memberships(job.request.budget, job.request.user),
        has_run=attempt.running_since is not None,
    )
    jobs.store.must_lead()  # This process may have been frozen, and deposed, since it last checked.
    if attempt.staying:
        executor.start(launch)
    else:
        executor.stop(launch, stop_cause(attempt))
