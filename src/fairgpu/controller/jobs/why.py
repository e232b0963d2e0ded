"""`fairgpu why`: a job's past, its place in the queue, and what would help."""

from collections.abc import Iterator
from itertools import islice
from typing import cast

from fairgpu import wire
from fairgpu.controller.jobs import reasons
from fairgpu.controller.jobs.advice import advice, spelling_for
from fairgpu.controller.jobs.job_views import expected_start, view
from fairgpu.controller.lab import LabView
from fairgpu.core.eligibility import Array
from fairgpu.core.explaining import obstacles
from fairgpu.core.explaining.reasons import wait_sentence
from fairgpu.core.model import Attempt, Job, Outcome, Phase, State
from fairgpu.core.planning.victims import Minimums
from fairgpu.core.view import SchedulerView
from fairgpu.state.jobs import JobsView
from fairgpu.store.records import JobRecord
from fairgpu.telemetry import idle
from fairgpu.units import AT_NOTICE, describe_saves, format_duration

SHOWN = 5


def why(lab: LabView, target: JobRecord | Array) -> wire.Why:
    return _of_array(lab, target) if isinstance(target, Array) else _of_job(lab, target)


def _of_array(lab: LabView, array: Array) -> wire.Why:
    """The story of its most telling task."""
    sample, shown = lab.jobs.sample(array), view(lab.jobs, array)
    story = _of_job(lab, sample)
    counts = shown["tasks"]["counts"] if shown["tasks"] else {}
    tasks = ", ".join(f"{number:,} {state}" for state, number in counts.items() if number)
    story["details"].insert(0, f"Task {sample.job.label} ({story['state']}): {story['reason']}.")
    if array.ended is not None:
        story["advice"] = _sequel(sample, array)
    story.update({"id": array.id, "state": shown["state"], "reason": f"an array, with {tasks}"})
    return story


def _of_job(lab: LabView, record: JobRecord) -> wire.Why:
    scheduler, job = lab.scheduler, record.job
    details = [_past(lab.jobs, record, attempt) for attempt in record.attempts[-SHOWN:] if attempt.phase is Phase.ENDED]
    details += [] if job.watched else _saving(record, scheduler.now)
    ahead: list[Job] = []
    place = 0
    if job.watched and job.ended is None:
        details.append(f"fairgpu only watches this job: {lab.jobs.spelling.name} decides when it starts and stops.")
    elif job.state is State.QUEUED and job.ineligible:
        details += _why_ineligible(lab.jobs, job)
    elif job.state is State.QUEUED and not job.unplanned:
        pool = scheduler.pools[job.request.pool]
        place = pool.count_ahead(job, scheduler.now)
        ahead = list(islice(pool.queue_order(scheduler.now), min(place, SHOWN)))
        details += obstacles.fair_share_facts(pool, job, scheduler.now, spelling_for(lab, job).option)
        details += obstacles.holders(pool, job, scheduler.now)
        for other in scheduler.waiting.proxies.of(job):
            there = scheduler.pools[other.request.pool]
            wait = wait_sentence(there, other.request, there.queue.line_of[other].wait)
            details.append(f"It also waits in pool {there.name}, where {wait}.")
    reason = idle.reason(record) or reasons.reason(scheduler, record)
    return wire.Why(
        id=job.id,
        state=cast(wire.State, job.state.value),
        reason=reason or _going_well(job, scheduler),
        details=details,
        ahead=[_ahead(each.proxy_for or each) for each in ahead],
        ahead_count=place,
        expected_start=expected_start(lab.jobs, job),
        advice=list(advice(lab, job)) if job.state is State.QUEUED and scheduler.paused is None else _sequel(record),
    )


def _sequel(record: JobRecord, array: Array | None = None) -> list[str]:
    """How to go on with a job, or with the whole array that it stands for, that ended with its work unfinished."""
    job = record.job
    if job.ended is None or job.state is State.SUCCEEDED or not record.attempts:
        return []
    if record.payload.terminal or record.payload.reference:
        return []
    more = " Give it a longer --timeout if it needs one." if record.attempts[-1].outcome is Outcome.TIMEOUT else ""
    if array is not None:
        return [f"`fairgpu resubmit {array.label}` queues again each task that did not succeed.{more}"]
    return [f"`fairgpu resubmit {job.label}` queues it again, with its checkpoint folder.{more}"]


def _why_ineligible(jobs: JobsView, job: Job) -> Iterator[str]:
    for dependency in job.awaits[:SHOWN]:
        other = view(jobs, target := jobs.find(dependency.on))
        label = target.label if isinstance(target, Array) else target.job.label
        yield f"Job {label} is {other['state']}" + (f": {other['reason']}." if other["reason"] else ".")
    yield "Until it may start it has no place in the queue, and does not count as its budget's demand."


def _ahead(job: Job) -> wire.Ahead:
    request = job.request
    return wire.Ahead(id=job.id, label=job.label, user=request.user, budget=request.budget, gpus=request.size)


def _going_well(job: Job, scheduler: SchedulerView) -> str:
    policy, now = scheduler.policy, scheduler.now
    if job.attempt is None:
        return "it completed"
    if job.watched:
        return "it is running"
    if not job.attempt.centigpus:
        return (
            "it has no GPUs, so it stays unless other work needs its CPUs or memory, "
            "and costs nothing unless that leaves GPUs idle"
        )
    if not job.attempt.funded:
        return "it is spare work, which is free but yields at once to funded work"
    if job.attempt.protected_until > now:
        return f"it is protected for another {format_duration(job.attempt.protected_until - now)}"
    if job.attempt in Minimums(scheduler.pools[job.attempt.pool].ledger).covering:
        return "its minimum runtime is over, but it is within its budget's min_gpus"
    if job.saves == AT_NOTICE or not policy.unsaved_limit:
        return "its minimum runtime is over, so it runs until a better-placed job or a drain needs its GPUs"
    if job.attempt.may_lose_work:
        return "its minimum runtime is over and it went ahead of its turn or blocks GPUs, so nobody waits for a save"
    return (
        "its minimum runtime is over. A better-placed job stops it when that destroys little, as just after a save, "
        f"and waits at most {format_duration(policy.unsaved_limit)} for that. A drain does not wait"
    )


def _saving(record: JobRecord, now: int) -> Iterator[str]:
    job = record.job
    if lost := sum(attempt.lost for attempt in record.attempts):
        yield f"Stops have destroyed {format_duration(lost)} of its work in all."
    if attempt := job.attempt:
        habit = "is not known to save" if job.saves is None else f"saves {describe_saves(job.saves or 'notice')}"
        stake = format_duration(at_risk) if (at_risk := attempt.at_risk(now)) else "none"
        yield f"It {habit}. A stop now would destroy {stake} of its work."


def _past(jobs: JobsView, record: JobRecord, attempt: Attempt) -> str:
    ran = format_duration((attempt.end or attempt.start) - attempt.start)
    sentence = f"Attempt {attempt.number} ran for {ran}: {reasons.outcome(record, attempt)}"
    lost = f" That destroyed {format_duration(attempt.lost)} of work." if attempt.lost else ""
    if attempt.displaced_by is None:
        return f"{sentence}.{lost}"
    if (found := jobs.records([attempt.displaced_by]).get(attempt.displaced_by)) is None:  # It has a new id.
        return f"{sentence}.{lost}"
    other = found.job.request
    if attempt.outcome is Outcome.COMPLETED:
        return f"{sentence} in its grace, after a notice to make room for job {attempt.displaced_by_label}."
    if not attempt.min_runtime:
        was = "it was spare work"
    elif 0 < (limit := jobs.scheduler.policy.unsaved_limit) <= attempt.lost:
        was = f"its work had been unsaved for the limit of {format_duration(limit)} (max_unsaved)"
    else:
        was = f"its minimum runtime of {format_duration(attempt.min_runtime)} was over"
    return f"{sentence} ({other.user}, {other.budget}), since {was}.{lost}"
