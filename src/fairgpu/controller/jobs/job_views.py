"""Jobs as the API shows them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from typing import cast

from fairgpu import wire
from fairgpu.controller.jobs import reasons
from fairgpu.core import unsaved
from fairgpu.core.eligibility import Array
from fairgpu.core.explaining.forecast import Expected, Forecast
from fairgpu.core.model import Attempt, Job, State
from fairgpu.core.policy import Policy
from fairgpu.slurm import array_indices
from fairgpu.slurm.notation import compress_hosts
from fairgpu.state.clock import iso, iso_or_none
from fairgpu.state.jobs import JobsView, gc_paused
from fairgpu.store.records import JobRecord
from fairgpu.telemetry import idle
from fairgpu.telemetry.activity import activity_view
from fairgpu.units import AT_NOTICE, SECOND, count, from_centigpus

Forecasts = dict[str, Forecast]  # Views made at the same moment can share each pool's forecast.


def view(jobs: JobsView, target: JobRecord | Array, forecasts: Forecasts | None = None) -> wire.Job:
    if isinstance(target, Array):
        array = jobs.array(target.id) or target
        sample = jobs.sample(array)
        return array_view(array, sample, view(jobs, sample, forecasts))
    scheduler, job = jobs.scheduler, target.job
    shown = stored_view(target, scheduler.policy)
    shown["reason"] = idle.reason(target) or reasons.reason(scheduler, target)
    shown["idle"] = bool(job.attempt and job.attempt.idle)
    shown["expected_start"] = expected_start(jobs, job, forecasts)
    shown["at_risk"] = job.attempt.at_risk(scheduler.now) / SECOND if job.attempt and not job.watched else None
    if (attempt := job.attempt) and attempt.staying and attempt.funded and not attempt.exempt:
        left = attempt.preemptible_at(scheduler.now) - scheduler.now
        shown["protection_left"] = max(left, 0) / SECOND
        shown["waited_for"] = unsaved.is_waited_for(attempt, scheduler.policy)
    return shown


def array_view(array: Array, sample: JobRecord, sample_view: wire.Job) -> wire.Job:
    """The cost of this grows with the tasks that run, and not with those that wait."""
    counts = array.ends + Counter(job.state for job in array.holding)
    counts[State.QUEUED] = len(array.tasks) - len(array.holding)
    shown = _as_array(sample_view, array, tally(array, counts), sample.payload.folder)
    shown.update({"state": cast(wire.State, array.state.value), "ended": iso_or_none(array.ended)})
    if array.holding:
        shown.update({"reason": None, "expected_start": None})
    elif array.ended is not None and array.worst_end and array.ends[State.CANCELLED] < array.size:
        bad = array.size - array.ends[State.SUCCEEDED]
        shown["reason"] = (
            f"{bad:,} of {count(array.size, 'task')} did not succeed ({sample.job.label}: {shown['reason']})"
        )
    return shown


def folded(jobs: JobsView, task: wire.Job) -> wire.Job:
    """Replace a queued task with one entry for all the queued tasks of its array. Any other job is left as it is."""
    array = jobs.arrays.get(task["array_id"] or 0)
    if array is None or task["state"] != "queued":
        return task
    waiting = [job.index or 0 for job in array.tasks.values() if not job.attempt]
    tasks = tally(array, {State.QUEUED: len(waiting)})
    tasks["indices"] = array_indices.shorten(waiting)
    return _as_array(task, array, tasks, jobs.record(task["id"]).payload.folder) if len(waiting) > 1 else task


def tally(array: Array, counts: Mapping[State, int]) -> wire.Tasks:
    by_state = {cast(wire.State, state.value): counts.get(state, 0) for state in State}
    return wire.Tasks(indices=array.indices, at_once=array.at_once, total=sum(counts.values()), counts=by_state)


def _as_array(task: wire.Job, array: Array, tasks: wire.Tasks, folder: str | None) -> wire.Job:
    task.update({"folder": folder, "first_job": None, "at_risk": None, "lost": None})
    task.update({"id": array.id, "array_id": None, "array_index": None, "tasks": tasks})
    task.update({"attempts": [], "activity": None, "protection_left": None, "waited_for": False, "idle": False})
    return task


def ineligible(jobs: JobsView) -> Iterator[Job]:
    return (job for job in jobs.scheduler.jobs.values() if job.ineligible or (job.unplanned and not job.attempt))


def live_jobs(jobs: JobsView, user: str | None, budget: str | None, limit: int, fold: bool = False) -> list[Job]:
    """The jobs that hold GPUs, then the queue in fair-share order, and then the jobs that may not start yet."""

    def in_order() -> Iterator[Job]:
        holders = {attempt.job for node in jobs.scheduler.nodes.values() for attempt in node.attempts}
        yield from sorted(holders, key=lambda job: job.id)
        for pool in jobs.scheduler.pools.values():
            yield from pool.queue_order(jobs.scheduler.now, user)
        yield from ineligible(jobs)

    def wanted(job: Job) -> bool:
        return user in (None, job.request.user) and (
            budget is None or f"{job.request.budget}/".startswith(f"{budget}/")
        )

    batch = in_order() if user is None and budget is None else filter(wanted, in_order())
    return list(islice(_first_of_each_array(batch) if fold else batch, limit))


def _first_of_each_array(batch: Iterable[Job]) -> Iterator[Job]:
    seen = set()
    for job in batch:
        if job.array is None or job.attempt:
            yield job
        elif job.array not in seen:
            seen.add(job.array)
            yield job


def views(jobs: JobsView, batch: Iterable[Job], fold: bool, forecasts: Forecasts | None = None) -> list[wire.Job]:
    forecasts = {} if forecasts is None else forecasts
    renew(jobs, forecasts)
    with gc_paused():
        shown = [view(jobs, jobs.record(job.id), forecasts) for job in batch]
    return [folded(jobs, job) for job in shown] if fold else shown


def expected_start(jobs: JobsView, job: Job, forecasts: Forecasts | None = None) -> wire.ExpectedStart | None:
    best = best_start(jobs, job, forecasts)
    return wire.ExpectedStart(at=iso(best.at), firm=best.firm) if best else None


def best_start(jobs: JobsView, job: Job, forecasts: Forecasts | None = None) -> Expected | None:
    """The start that a reservation promises, or else the earliest estimate from any of the job's pools."""
    scheduler, forecasts = jobs.scheduler, {} if forecasts is None else forecasts
    if job.state is not State.QUEUED or scheduler.paused is not None:
        return None
    found = []
    for each in job, *scheduler.waiting.proxies.of(job):
        found.append(forecast(jobs, each.request.pool, forecasts).start(each))
    return min(filter(None, found), key=lambda expected: (not expected.firm, expected.at), default=None)


def forecast(jobs: JobsView, pool: str, forecasts: Forecasts) -> Forecast:
    if pool not in forecasts:
        forecasts[pool] = Forecast(jobs.scheduler.pools[pool], jobs.scheduler.now)
    return forecasts[pool]


def renew(jobs: JobsView, forecasts: Forecasts) -> None:
    """A long listing takes many steps. Call this in each, so that it can keep one set of forecasts."""
    for name, pool in jobs.scheduler.pools.items():
        if name in forecasts:
            forecasts[name] = forecasts[name].renewed(pool, jobs.scheduler.now)


def stored_view(record: JobRecord, policy: Policy) -> wire.Job:
    """The part of a job's view that the database alone can tell, which for an ended job is all of it."""
    job, request = record.job, record.job.request
    last = record.attempts[-1] if record.attempts else None
    shown = wire.Job(
        id=job.id,
        name=record.name,
        state=cast(wire.State, job.state.value),
        reason=idle.reason(record) or reasons.ending(record),
        user=request.user,
        budget=request.budget,
        pool=request.pool,
        pools=list(request.pools or [request.pool]),
        funded=job.funded,
        nodes=request.nodes,
        gpus=from_centigpus(request.each.centigpus),
        cpus=request.each.millicpus / 1000,
        memory=request.each.memory,
        min_runtime=request.min_runtime / SECOND,
        saves=saves_view(job.saves),
        grace=policy.grace(request.grace, job.funded) / SECOND,
        timeout=request.timeout and request.timeout / SECOND,
        priority=request.priority,
        requeue=request.requeue,
        retries=request.retries,
        command=list(record.payload.command),
        reference=record.payload.reference,
        watched=job.watched,
        image=record.payload.image,
        folder=_fill_id(record.payload.folder, record.first_job or job.id),
        first_job=record.first_job,
        output=record.payload.output,
        terminal=record.payload.terminal,
        array_id=job.array,
        array_index=job.index,
        tasks=None,
        after=list(record.after),
        held=job.held,
        held_by=record.held_by,
        held_for_overruns=job.held_for_overruns and job.ended is None,
        submitted=iso(job.submitted),
        ended=iso_or_none(job.ended),
        exit_code=last.exit_code if last and job.ended is not None and job.ended == last.end else None,
        protection_left=None,
        waited_for=False,
        at_risk=None,
        lost=sum(attempt.lost for attempt in record.attempts) / SECOND,
        expected_start=None,
        idle=False,
        activity=activity_view(record.activity.values()) if record.activity else None,
        attempts=[_attempt_view(record, attempt) for attempt in record.attempts],
    )
    if request.within is not None:
        shown["within"] = _host_list(request.within)
    if request.including:
        shown["including"] = _host_list(request.including)
    return shown


@lru_cache(maxsize=1024)
def _host_list(names: frozenset[str]) -> str:
    return compress_hosts(sorted(names), sort=True)


def _attempt_view(record: JobRecord, attempt: Attempt) -> wire.Attempt:
    return wire.Attempt(
        number=attempt.number,
        start=iso(attempt.start),
        end=iso_or_none(attempt.end),
        outcome=cast(wire.Outcome, attempt.outcome.value),
        budget=attempt.budget,
        pool=attempt.pool,
        funded=attempt.min_runtime > 0,
        protected_until=iso(attempt.protected_until) if attempt.min_runtime and not record.job.watched else None,
        notice=iso_or_none(attempt.notice),
        saved=iso_or_none(attempt.saved),
        lost=attempt.lost / SECOND,
        displaced_by=attempt.displaced_by,
        displaced_by_label=attempt.displaced_by_label,
        exit_code=attempt.exit_code,
        message=record.details[attempt.number].message,
        peak_memory=record.details[attempt.number].peak_memory,
        slots=[wire.Slot(node=node, gpus=list(devices)) for node, devices in attempt.slots.items()],
        activity=activity_view([record.activity.get(attempt.number)]),
    )


def saves_view(saves: int | None) -> wire.Saves:
    return "never" if saves is None else "notice" if saves == AT_NOTICE else saves / SECOND


def _fill_id(folder: str | None, id: int) -> str | None:
    """Only the last `%j` is the job's id, since the same text may come earlier in the path."""
    return folder and str(id).join(folder.rsplit("%j", 1))
