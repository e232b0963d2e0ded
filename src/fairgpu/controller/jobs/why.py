"""`fairgpu why`: a job's past, its place in the queue, and what would help."""

from collections.abc import Iterator
from itertools import islice
from typing import cast

from fairgpu import wire
from fairgpu.controller.jobs import reasons
from fairgpu.controller.jobs.advice import advice
from fairgpu.controller.jobs.job_views import expected_start, view
from fairgpu.controller.lab import Lab
from fairgpu.controller.telemetry import idle
from fairgpu.core.gates import Array
from fairgpu.core.model import Attempt, Job, NodeState, State
from fairgpu.core.policy import Policy
from fairgpu.core.pool import Pool
from fairgpu.store.records import JobRecord
from fairgpu.units import AT_NOTICE, HOUR, WHOLE, count, describe_saves, format_duration, from_centigpus

SHOWN = 5


def why(lab: Lab, target: JobRecord | Array) -> wire.Why:
    return _of_array(lab, target) if isinstance(target, Array) else _of_job(lab, target)


def _of_array(lab: Lab, array: Array) -> wire.Why:
    """The story of its most telling task."""
    sample, shown = lab.sample(array), view(lab, array)
    story = _of_job(lab, sample)
    counts = shown["tasks"]["counts"] if shown["tasks"] else {}
    tasks = ", ".join(f"{number:,} {state}" for state, number in counts.items() if number)
    story["details"].insert(0, f"Task {sample.job.label} ({story['state']}): {story['reason']}.")
    story.update({"id": array.id, "state": shown["state"], "reason": f"an array, with {tasks}"})
    return story


def _of_job(lab: Lab, record: JobRecord) -> wire.Why:
    scheduler, job = lab.scheduler, record.job
    details = [_past(lab, record, attempt) for attempt in record.attempts[-SHOWN:] if attempt.end is not None]
    details += _saving(record, scheduler.now)
    ahead: list[Job] = []
    place = 0
    if job.state is State.QUEUED and job.gated:
        details += _gates(lab, job)
    elif job.state is State.QUEUED:
        pool = scheduler.pools[job.request.pool]
        place = pool.count_ahead(job, scheduler.now)
        ahead = list(islice(pool.queue_order(scheduler.now), min(place, SHOWN)))
        details += [*_standing(pool, job, scheduler.now), *_holders(pool, job, scheduler.now), *_cpu_only(pool, job)]
        for other in scheduler.waiting.stand_ins.of(job):
            there = scheduler.pools[other.request.pool]
            wait = reasons.wait(there, other.request, there.queue.line_of[other].wait)
            details.append(f"It also waits in pool {there.name}, where {wait}.")
    reason = idle.reason(record) or reasons.reason(scheduler, record)
    return wire.Why(
        id=job.id,
        state=cast(wire.State, job.state.value),
        reason=reason or _going_well(job, scheduler.policy, scheduler.now),
        details=details,
        ahead=[_ahead(each.stands_for or each) for each in ahead],
        ahead_count=place,
        expected_start=expected_start(lab, job),
        advice=list(advice(lab, job)) if job.state is State.QUEUED and scheduler.paused is None else [],
    )


def _gates(lab: Lab, job: Job) -> Iterator[str]:
    for dependency in job.awaits[:SHOWN]:
        other = view(lab, target := lab.find(dependency.on))
        label = target.label if isinstance(target, Array) else target.job.label
        yield f"Job {label} is {other['state']}" + (f": {other['reason']}." if other["reason"] else ".")
    yield "Until it may start it has no place in the queue, and does not count as its budget's demand."


def _ahead(job: Job) -> wire.Ahead:
    request = job.request
    return wire.Ahead(id=job.id, label=job.label, user=request.user, budget=request.budget, gpus=request.size)


def _going_well(job: Job, policy: Policy, now: int) -> str:
    if job.attempt is None:
        return "it completed"
    if not job.attempt.centigpus:
        return "it has no GPUs, so it costs nothing and GPU work never stops it"
    if not job.attempt.funded:
        return "it is spare work, which is free but yields at once to funded work"
    if job.attempt.protected_until > now:
        return f"it is protected for another {format_duration(job.attempt.protected_until - now)}"
    if job.saves == AT_NOTICE or not policy.patience:
        return "its minimum runtime is over, so it runs until a better-placed job or a drain needs its GPUs"
    if job.attempt.borrowed:
        return "its minimum runtime is over and it went ahead of its turn, so nobody waits for it to save"
    return (
        "its minimum runtime is over. A better-placed job stops it when that destroys little, as just after a save, "
        f"and waits at most {format_duration(policy.patience)} for that. A drain does not wait"
    )


def _saving(record: JobRecord, now: int) -> Iterator[str]:
    job = record.job
    if lost := sum(attempt.lost for attempt in record.attempts):
        yield f"Stops have destroyed {format_duration(lost)} of its work in all."
    if attempt := job.attempt:
        habit = describe_saves(job.saves or ("never" if job.saves is None else "notice"))
        stake = format_duration(at_risk) if (at_risk := attempt.at_risk(now)) else "none"
        yield f"It saves {habit}. A stop now would destroy {stake} of its work."


def _past(lab: Lab, record: JobRecord, attempt: Attempt) -> str:
    ran = format_duration((attempt.end or attempt.start) - attempt.start)
    sentence = f"Attempt {attempt.number} ran for {ran}: {reasons.outcome(record, attempt)}"
    lost = f" That destroyed {format_duration(attempt.lost)} of work." if attempt.lost else ""
    if attempt.displaced_by is None:
        return f"{sentence}.{lost}"
    other = lab.job(attempt.displaced_by).job.request
    was = (
        f"its minimum runtime of {format_duration(attempt.contract)} was over"
        if attempt.contract
        else "it was spare work"
    )
    return f"{sentence} ({other.user}, {other.budget}), since {was}.{lost}"


def _standing(pool: Pool, job: Job, now: int) -> Iterator[str]:
    reserved = job.request.size if job.reservation else 0
    if job.funded and (own := pool.ledger.payer(job.request, True).gpus - reserved):
        yield f"Its owner holds {count(own, 'GPU')} in this budget. Only a higher --priority displaces one's own jobs."
    if not job.funded and job.request.min_runtime:
        spent = any(account.spent for account in pool.ledger.budget(job.request.budget).lineage)
        yield f"It is spare work because {job.request.budget} has {'spent its max_gpu_hours' if spent else 'no share'}."
    window, total = format_duration(pool.policy.window), pool.ledger.funded.used.total(now)
    if not job.funded or not total:
        return
    for budget in reversed(pool.tree.lineage(job.request.budget)):
        used = pool.ledger.budget(budget.path).used.total(now)
        yield (
            f"{budget.path} has a claim to {pool.tree.claim(budget.path, pool.name):.0%} of the pool, and had "
            f"{used / total:.0%} of its funded time in the last {window} ({used / WHOLE / HOUR:,.1f} GPU-hours)."
        )


def _holders(pool: Pool, job: Job, now: int) -> Iterator[str]:
    free = from_centigpus(sum(n.free_centigpus for n in pool.nodes.values() if n.state is NodeState.READY))
    protected = from_centigpus(sum(attempt.centigpus for attempt in pool.protected))
    yield f"Of {count(pool.capacity.level, 'GPU')} in pool {pool.name}, {free} are free and {protected} are protected."
    if pool.room.shared_gpus:
        yield f"Jobs with a fraction share {count(pool.room.shared_gpus, 'GPU')}, of which only the gaps are free."
    if idlers := [attempt for node in pool.nodes.values() for attempt in node.attempts if attempt.idle]:
        gpus = count(sum(attempt.size for attempt in set(idlers)), "GPU")
        yield f"Idle jobs hold {gpus}. They are the first to be preempted once their protection ends."
    if rivals := list(filter(job.request.each.may_displace, pool.protected)):
        first = min(rivals, key=pool.protected.__getitem__)
        left = format_duration(first.protected_until - now)
        yield f"The next protection to end is that of job {first.job.label} ({first.job.request.user}), in {left}."


def _cpu_only(pool: Pool, job: Job) -> Iterator[str]:
    """The nodes on which jobs without GPUs are in its way. No rank and no reservation helps against those."""
    each, blocked = job.request.each, []
    for node in pool.nodes.values():
        staying = [attempt for attempt in node.attempts if attempt.notice is None]
        movable = list(filter(each.may_displace, staying))
        if node.room_without(staying).covers(each) and not node.room_without(movable).covers(each):
            blocked.append(node.name)
    if blocked:
        yield (
            f"Jobs without GPUs, which GPU work never stops, leave too few CPUs or too little memory for it on "
            f"{count(len(blocked), 'node')} ({', '.join(blocked[:SHOWN])}). Less --cpus or --memory may help."
        )
