"""What would become of a submission. It passes the same checks, and is then put to the planner's own search."""

from dataclasses import replace
from typing import NamedTuple

from fairgpu import wire
from fairgpu.controller.jobs import job_views, reasons
from fairgpu.controller.jobs.submitting import draft
from fairgpu.core.explaining.forecast import Forecast
from fairgpu.core.model import Job, Reservation, State, Wait
from fairgpu.core.planning.planner import FairPlanner
from fairgpu.core.planning.search import Search
from fairgpu.core.waiting import usable
from fairgpu.spec import JobSpec
from fairgpu.state.callers import Caller
from fairgpu.state.clock import iso
from fairgpu.state.jobs import JobsView
from fairgpu.units import count


class _Prospect(NamedTuple):
    pool: str
    at: int | None
    reason: str | None


def dry_run(jobs: JobsView, caller: Caller, spec: JobSpec) -> wire.Job:
    """The job as it would be, with the id 0. Of an array it tells the fate of the first task."""
    scheduler = jobs.scheduler
    array, (record, *_) = draft(jobs, caller, spec)
    job, pools = record.job, usable(record.job.request, scheduler.pools)
    job.funded = scheduler.pools[pools[0]].ledger.can_fund(job.request)
    if job.failed_dependency:
        job.state = State.CANCELLED
        best = _Prospect(pools[0], None, reasons.ending(record))
    elif job.held or job.awaits:
        best = _Prospect(pools[0], None, reasons.gate(scheduler, job))
    elif scheduler.paused is not None:
        best = _Prospect(pools[0], None, f"scheduling is paused: {scheduler.paused}")
    else:
        best = min((_prospect(jobs, job, pool) for pool in pools), key=lambda p: (p.at is None, p.at, bool(p.reason)))
    shown = job_views.stored_view(record, scheduler.policy)
    shown.update({"id": 0, "array_id": None, "array_index": None, "pool": best.pool, "reason": best.reason})
    shown["expected_start"] = None if best.at is None else wire.ExpectedStart(at=iso(best.at), firm=False)
    if array:
        shown["tasks"] = job_views.tally(array, {job.state: array.size})
    return shown


def _prospect(jobs: JobsView, job: Job, name: str) -> _Prospect:
    pool, planner, now = jobs.scheduler.pools[name], jobs.scheduler.planners[name], jobs.scheduler.now
    assert isinstance(planner, FairPlanner)
    probe, search = replace(job, request=replace(job.request, pool=name)), Search(pool, planner.headroom, now)
    by_lane = search.by_lane(probe) if pool.policy.is_debug(probe) else None
    verdict = by_lane or search.by_fair_share(probe, pool.ledger.payer(probe.request, probe.funded))
    if isinstance(verdict, Reservation):
        return _Prospect(name, verdict.due, f"it would reserve {count(len(verdict.nodes), 'node')}")
    if not isinstance(verdict, Wait):
        stopped = count(len(verdict.victims), "unprotected job")
        return _Prospect(name, now, f"{stopped} would be stopped for it" if verdict.victims else None)
    pool.queue.add(probe)  # a forecast goes by its place in the queue
    line = pool.queue.line_of[probe]
    waited, line.wait = line.wait, verdict
    expected = Forecast(pool, now).start(probe)
    line.wait = waited
    pool.queue.remove(probe)
    return _Prospect(name, expected.at if expected else None, reasons.wait(pool, probe.request, verdict))
