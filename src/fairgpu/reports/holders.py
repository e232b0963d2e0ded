"""Finds the ended attempts that held the most GPU time, which are the ones whose idleness would matter."""

from sqlalchemy import Connection, func, select

from fairgpu.store.schema import attempts, jobs
from fairgpu.units import WHOLE


def largest(db: Connection, since: int, at_least: int, limit: int) -> list[tuple[int, int]]:
    """Return the job and the number of attempts that ended after `since`, and lasted `at_least` so long."""
    size = func.coalesce(attempts.c.centigpus, jobs.c.nodes * (jobs.c.gpus * WHOLE + jobs.c.fraction))
    length = attempts.c.ended - attempts.c.started
    query = (
        select(attempts.c.job, attempts.c.number)
        .join_from(jobs, attempts)
        .where(
            jobs.c.ended.is_(None) | (jobs.c.ended >= since), attempts.c.ended >= since, length >= at_least, size > 0
        )
    )
    return [(job, number) for job, number in db.execute(query.order_by((size * length).desc()).limit(limit))]
