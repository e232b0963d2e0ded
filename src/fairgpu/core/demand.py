"""When a job is demand: while it is funded and not gated, in the pool and the budget that it has at the time."""

from collections.abc import Callable
from dataclasses import replace

from fairgpu.core.model import Demand, Job
from fairgpu.core.pool import Pool


def set_demand(pool: Pool, job: Job, wanted: bool, now: int) -> None:
    """Begin or end such a time. The last one ends with the job, and stays in `wanted_since`."""
    request, since = job.request, job.wanted_since
    if wanted != (since is not None):
        pool.want(request, now, request.centigpus if wanted else -request.centigpus)
        job.wanted_since = now if wanted else None
        if since is not None and since < now:
            job.past_demand += (Demand(request.pool, request.budget, since, now),)


def recall_demand(pool_called: Callable[[str], Pool], job: Job) -> None:
    """Enter a stored job's in the ledgers."""
    request, size = job.request, job.request.centigpus
    for pool, budget, start, end in job.past_demand:
        for at, centigpus in (start, size), (end, -size):
            pool_called(pool).want(replace(request, budget=budget), at, centigpus)
    if job.wanted_since is not None:
        pool_called(request.pool).want(request, job.wanted_since, size)
        if job.ended is not None:
            pool_called(request.pool).want(request, job.ended, -size)
