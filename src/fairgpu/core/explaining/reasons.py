"""The one line that says why a job waits, or why its attempt is being stopped.

The sentences for the planner's own reasons are beside those reasons, in core/wait_reasons.py.
"""

from itertools import islice

from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt, FailedDependency, Job, Need, Outcome, State
from fairgpu.core.planning.reservation_timing import clear_at
from fairgpu.core.view import SchedulerView
from fairgpu.core.wait_reasons import Wait
from fairgpu.spec import Request, Resources
from fairgpu.text import some
from fairgpu.units import count, format_duration

WATCHED = "fairgpu only watches it, and the cluster's own scheduler decides when it runs"
_NEEDS = {Need.OK: "succeed", Need.ANY: "end", Need.FAILED: "fail"}
_ENDS = {
    State.SUCCEEDED: "succeeded, so that this branch does not run",
    State.FAILED: "failed",
    State.CANCELLED: "was cancelled",
    State.PREEMPTED: "was preempted and not requeued",
}


def waiting(scheduler: SchedulerView, job: Job) -> str:
    """Why a queued job has not started."""
    if job.ineligible:
        return ineligible(scheduler, job)
    if job.watched:
        return WATCHED
    if job.refusal and job.refusal.until is not None:
        left = format_duration(max(job.refusal.until - scheduler.now, 0))
        return f"{job.refusal.message.rstrip('.')}; it will be tried again in {left}"
    if scheduler.paused is not None:
        return paused(scheduler)
    if held := job.reservation:
        if not held.cleared:
            left = format_duration(clear_at(held, scheduler.now) - scheduler.now)
            until = (
                f"unsaved work has at most {left} to save or finish"
                if held.waits_for_saves
                else f"protection ends in {left}"
            )
            return f"reserved {count(len(held.nodes), 'node')}, where {until}"
        leaving = list(dict.fromkeys(a.job.label for n in held.nodes for a in n.attempts if not a.staying))
        if not leaving:
            return "waiting for its GPUs to be seen free"
        names = ", ".join(leaving[:5]) + (", ..." if len(leaving) > 5 else "")
        return f"waiting for {'job' if len(leaving) == 1 else 'jobs'} {names} to stop"
    pool = scheduler.pools[job.request.pool]
    return wait_sentence(pool, job.request, pool.queue.line_of[job].wait)


def wait_sentence(pool: Pool, request: Request, verdict: Wait) -> str:
    """The sentence for one of the planner's reasons. For a job that has few nodes to choose from, it says which."""
    sentence = _shortage(pool, request, verdict) or verdict.sentence
    return f"{sentence} ({nodes})" if (nodes := _confinement(pool, request)) else sentence


def _confinement(pool: Pool, request: Request) -> str | None:
    if request.including:
        return f"it must have {some(sorted(request.including))}"
    if (names := pool.scopes.names(request.allowed)) is None:
        return None
    if 0 < len(names) <= 3:
        return f"it may use only {some(sorted(names))}"
    return f"it may use {len(names):,} of the pool's {count(len(pool.nodes), 'node')}"


def _shortage(pool: Pool, request: Request, verdict: Wait) -> str | None:
    """Says so if CPUs or memory are short and GPUs are not."""
    each, names = request.each, request.allowed
    if verdict in (Wait.PROTECTED, Wait.FAIR_SHARE, Wait.SPARE) and (each.millicpus or each.memory):
        near = (
            node.room
            for gpus, nodes in pool.room.by_gpus.items()
            if gpus >= each.gpus
            for node in nodes
            if node.suits(names)
        )
        rooms = list(islice((room for room in near if room.covers(Resources.of(each.centigpus))), request.nodes))
        if len(rooms) == request.nodes and not all(room.covers(each) for room in rooms):
            has_cpus = all(room.millicpus >= each.millicpus for room in rooms)
            short = "too little memory is free" if has_cpus else "too few CPUs are free"
            return f"{short} on the nodes that have GPUs for it" if each.centigpus else short
        if not each.centigpus:
            return "too few CPUs or too little memory are free"
    return None


def paused(scheduler: SchedulerView) -> str:
    return f"scheduling is paused: {scheduler.paused}"


def ineligible(scheduler: SchedulerView, job: Job) -> str:
    if job.barred is not None:
        return job.barred
    if job.held_for_overruns:
        return held_for_overruns(job)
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


def held_for_overruns(job: Job) -> str:
    return (
        f"held, since it was stopped {count(job.unsaved_stops, 'time')} at the limit of unsaved work and would only "
        f"start from nothing again. Make it save and resume, say so with `fairgpu update {job.label} --saves WHEN`, "
        f"and then `fairgpu release {job.label}`"
    )


def failed_dependency(dependency: FailedDependency) -> str:
    on, origin, state = dependency
    through = "" if on == origin or origin.startswith(f"{on}_") else f" through job {on}"
    if state is State.SUCCEEDED and not through:
        return f"it was to run only if job {on} failed, and that succeeded"
    return f"it depends{through} on job {origin}, which {_ENDS[state]}"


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
