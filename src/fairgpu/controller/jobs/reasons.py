"""The core's reasons, as sentences."""

from itertools import islice

from fairgpu.core.books.pool import Pool
from fairgpu.core.lifecycle import MAX_ATTEMPTS, MAX_LOSSES
from fairgpu.core.model import Attempt, FailedDependency, Job, Need, Outcome, State, Wait
from fairgpu.core.planning.reservation_timing import clear_at
from fairgpu.core.view import SchedulerView
from fairgpu.spec import Request, Resources
from fairgpu.store.records import JobRecord
from fairgpu.units import count, format_duration

_WAITS = {
    Wait.PROTECTED: "too few GPUs are free or past their minimum runtime",
    Wait.FAIR_SHARE: "the GPUs are held by work that it does not outrank",
    Wait.SPARE: "spare work waits for a gap",
    Wait.RESERVED_FOR_OTHERS: "its minimum runtime would run into another job's reservation",
    Wait.UNSAVED: "the work that it outranks has to save or finish first",
    Wait.DISPLACED: "it was just preempted, and does not at once preempt others in turn",
    Wait.BURST: "jobs that do not save already fill its budget's claim, so it waits for free GPUs",
    Wait.HEADROOM: "the remaining room is kept for debug jobs",
    Wait.MAX_GPUS: "its budget is at its max_gpus",
    Wait.PREEMPT_AFTER: "its budget's preempt_after has not passed",
    Wait.MAINTENANCE: "it would run into a maintenance window: see `fairgpu node maintenance list`",
    Wait.NO_NODES: "too few suitable nodes are in service, or work outside fairgpu holds them",
}
_NEEDS = {Need.OK: "succeed", Need.ANY: "end", Need.FAILED: "fail"}
_ENDS = {
    State.SUCCEEDED: "succeeded, so that this branch does not run",
    State.FAILED: "failed",
    State.CANCELLED: "was cancelled",
    State.PREEMPTED: "was preempted and not requeued",
}


def reason(scheduler: SchedulerView, record: JobRecord) -> str | None:
    """Why it waits, is being stopped, or ended badly."""
    job = record.job
    if job.state is State.QUEUED and record.held_by:
        return f"held by {record.held_by} until an administrator releases it"
    if job.state is State.QUEUED:
        return _waiting(scheduler, job) if scheduler.jobs.get(job.id) is job else None
    if job.state is State.STOPPING and job.attempt:
        return "; ".join(filter(None, ["cancelled" if job.cancelled else stop_cause(job.attempt), record.stalled]))
    return record.stalled if job.state is State.STARTING else ending(record)


def ending(record: JobRecord) -> str | None:
    job = record.job
    if job.state is State.CANCELLED:
        return _letdown(job.failed_dependency) if job.failed_dependency else "cancelled"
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
        return message or f"exited with status {attempt.exit_code}"
    if attempt.outcome is Outcome.REQUEUED:
        return "it requeued itself" + (f" {MAX_ATTEMPTS:,} times" if attempt.number >= MAX_ATTEMPTS else "")
    if attempt.outcome is Outcome.LOST:
        return f"lost: {message or 'its node failed'}"
    return stop_cause(attempt)


def stop_cause(attempt: Attempt) -> str:
    match attempt.cause:
        case Outcome.PREEMPTED:
            return f"preempted for job {attempt.displaced_by_label}"
        case Outcome.DRAINED:
            return "its node was drained" + (" by force" if attempt.forced else "")
        case Outcome.TIMEOUT:
            return f"reached its timeout of {format_duration(attempt.job.request.timeout or 0)}"
        case Outcome.LOST:
            return "its node failed"
        case Outcome.FAILED:
            return "it used a GPU that is not its own"
    return "cancelled"


def _letdown(letdown: FailedDependency) -> str:
    on, culprit, state = letdown
    through = "" if on == culprit or culprit.startswith(f"{on}_") else f" through job {on}"
    if state is State.SUCCEEDED and not through:
        return f"it was to run only if job {on} failed, and that succeeded"
    return f"it depends{through} on job {culprit}, which {_ENDS[state]}"


def overran(job: Job) -> str:
    return (
        f"held, since it was stopped {count(job.unsaved_stops, 'time')} at the limit of unsaved work and would only "
        f"start from nothing again. Make it save and resume, say so with `fairgpu update {job.label} --saves WHEN`, "
        f"and then `fairgpu release {job.label}`"
    )


def gate(scheduler: SchedulerView, job: Job) -> str:
    if job.held_for_overruns:
        return overran(job)
    if job.held:
        return "held until it is released"
    if not job.awaits:
        return f"its array runs at most {scheduler.eligibility.arrays[job.array].at_once:,} at once"
    named = [
        f"{(scheduler.jobs.get(on) or scheduler.eligibility.arrays[on]).label} to {_NEEDS[need]}"
        for need, on in job.awaits[:3]
    ]
    more = f", and {len(job.awaits) - len(named):,} more" if len(job.awaits) > len(named) else ""
    return f"waiting for job {', job '.join(named)}{more}"


def _waiting(scheduler: SchedulerView, job: Job) -> str:
    if job.ineligible:
        return gate(scheduler, job)
    if scheduler.paused is not None:
        return f"scheduling is paused: {scheduler.paused}"
    if held := job.reservation:
        if not held.cleared:
            left = format_duration(clear_at(held, scheduler.now) - scheduler.now)
            until = (
                f"unsaved work has at most {left} to save or finish"
                if held.waits_for_saves
                else f"protection ends in {left}"
            )
            return f"reserved {count(len(held.nodes), 'node')}, where {until}"
        leaving = list(dict.fromkeys(a.job.label for n in held.nodes for a in n.attempts if a.notice is not None))
        if not leaving:
            return "waiting for its GPUs to be seen free"
        names = ", ".join(leaving[:5]) + (", ..." if len(leaving) > 5 else "")
        return f"waiting for {'job' if len(leaving) == 1 else 'jobs'} {names} to stop"
    pool = scheduler.pools[job.request.pool]
    return wait(pool, job.request, pool.queue.line_of[job].wait)


def wait(pool: Pool, request: Request, verdict: Wait) -> str:
    """The core's verdict does not say which resource is short, and it need not be GPUs."""
    each = request.each
    if verdict in (Wait.PROTECTED, Wait.FAIR_SHARE, Wait.SPARE) and (each.millicpus or each.memory):
        near = (node.room for gpus, nodes in pool.room.by_gpus.items() if gpus >= each.gpus for node in nodes)
        rooms = list(islice((room for room in near if room.covers(Resources.of(each.centigpus))), request.nodes))
        if len(rooms) == request.nodes and not all(room.covers(each) for room in rooms):
            has_cpus = all(room.millicpus >= each.millicpus for room in rooms)
            short = "too little memory is free" if has_cpus else "too few CPUs are free"
            return f"{short} on the nodes that have GPUs for it" if each.centigpus else short
    return _WAITS[verdict]
