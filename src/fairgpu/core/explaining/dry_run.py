"""What would become of a job if it were submitted now. The planner's own search answers, and nothing changes."""

from dataclasses import replace
from typing import NamedTuple

from fairgpu.core.explaining import reasons
from fairgpu.core.explaining.forecast import Forecast
from fairgpu.core.model import Job, Reservation
from fairgpu.core.planning.planner import FairPlanner
from fairgpu.core.planning.search import Search
from fairgpu.core.view import SchedulerView
from fairgpu.core.wait_reasons import Wait
from fairgpu.core.waiting import usable
from fairgpu.units import count


class Prospect(NamedTuple):
    pool: str
    funded: bool
    start: int | None  # The job is expected to start at this time, if that can be estimated.
    reason: str | None  # The reason is None if the job would start at once on free GPUs.


def prospect(scheduler: SchedulerView, job: Job) -> Prospect:
    """The job's request must have been checked. Of several pools, the one that would start it soonest is chosen."""
    pools = usable(job.request, scheduler.pools)
    funded = scheduler.pools[pools[0]].ledger.can_fund(job.request)
    if job.failed_dependency:
        return Prospect(pools[0], funded, None, reasons.failed_dependency(job.failed_dependency))
    if job.held or job.awaits:
        return Prospect(pools[0], funded, None, reasons.ineligible(scheduler, job))
    if scheduler.paused is not None:
        return Prospect(pools[0], funded, None, reasons.paused(scheduler))
    probes = (replace(job, request=replace(job.request, pool=pool), funded=funded) for pool in pools)
    return min(
        (_in_pool(scheduler, probe) for probe in probes), key=lambda p: (p.start is None, p.start, bool(p.reason))
    )


def _in_pool(scheduler: SchedulerView, job: Job) -> Prospect:
    pool, planner, now = scheduler.pools[job.request.pool], scheduler.planners[job.request.pool], scheduler.now
    assert isinstance(planner, FairPlanner)
    search = Search(pool, planner.headroom, now)
    by_lane = search.by_lane(job) if pool.policy.is_debug(job) else None
    verdict = by_lane or search.by_fair_share(job, pool.ledger.payer(job.request, job.funded))
    if isinstance(verdict, Wait):
        expected = Forecast(pool, now).start_if_queued(job, verdict)
        reason = reasons.wait_sentence(pool, job.request, verdict)
        return Prospect(pool.name, job.funded, expected.at if expected else None, reason)
    if isinstance(verdict, Reservation):
        return Prospect(pool.name, job.funded, verdict.due, f"it would reserve {count(len(verdict.nodes), 'node')}")
    stopped = f"{count(len(verdict.victims), 'unprotected job')} would be stopped for it"
    return Prospect(pool.name, job.funded, now, stopped if verdict.victims else None)
