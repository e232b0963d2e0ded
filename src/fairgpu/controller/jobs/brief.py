"""A long queue in few words. Of the waiting jobs that look alike in a table, only the first is described in full."""

from collections import deque
from collections.abc import Hashable
from itertools import repeat

from fairgpu import wire
from fairgpu.controller.jobs import job_views, reasons
from fairgpu.core.model import Job
from fairgpu.state.jobs import JobsView, gc_paused
from fairgpu.store.records import JobRecord

ROWS_PER_VIEW = 25  # A full view takes about as long as this many short entries.
Facts = tuple[list[int], int | None]  # The list is shared by jobs that look alike, and gets the id of the first.


def entries(
    jobs: JobsView, todo: deque[Job], views: int, forecasts: job_views.Forecasts
) -> list[wire.Job | wire.Alike]:
    """Take jobs from `todo` and describe them, until that has cost about as much as so many full views."""
    found: list[wire.Job | wire.Alike] = []
    job_views.renew(jobs, forecasts)
    firsts: dict[Hashable, list[int]] = {}
    lined_up: dict[Job, Facts] = {}
    work_left = views * ROWS_PER_VIEW
    with gc_paused():
        while todo and work_left > len(found):
            try:
                record = jobs[(job := todo.popleft()).id]
            except KeyError:  # It has ended meanwhile.
                continue
            if not record.attempts and job.array is None:
                if (facts := lined_up.get(job)) is None or job.request.pools:
                    facts = _facts(jobs, record, forecasts, firsts, lined_up)
                    work_left -= ROWS_PER_VIEW // 5
                first, start = facts
                if first:
                    found.append((first[0], job.id, record.name, job.submitted, start))
                    continue
                first.append(job.id)
            found.append(job_views.folded(jobs, job_views.view(jobs, record, forecasts)))
            work_left -= ROWS_PER_VIEW
    return found


def _facts(
    jobs: JobsView,
    record: JobRecord,
    forecasts: job_views.Forecasts,
    firsts: dict[Hashable, list[int]],
    lined_up: dict[Job, Facts],
) -> Facts:
    """The jobs of one line wait for one reason, so the facts of them all are added to `lined_up`."""
    job, request, scheduler = record.job, record.job.request, jobs.scheduler
    looks = request.user, request.budget, request.nodes, request.each.centigpus, reasons.reason(scheduler, record)
    pool = None if request.pools or scheduler.paused is not None else scheduler.pools.get(request.pool)
    if not (pool and (line := pool.queue.line_of.get(job))):
        start = job_views.best_start(jobs, job, forecasts)
        return firsts.setdefault((*looks, start and start.firm), []), start and start.at
    starts = job_views.forecast(jobs, pool.name, forecasts).starts_in(line)
    facts = zip(repeat(firsts.setdefault((*looks, False if starts else None), [])), starts or repeat(None))
    lined_up.update(zip(line.jobs, facts, strict=False))
    return lined_up[job]
