"""The order in which queued jobs would be served, for showing to people."""

from collections.abc import Iterator
from heapq import merge

from fairgpu.core.accounts import Account
from fairgpu.core.model import Job
from fairgpu.core.pool import Pool


def queue_order(pool: Pool, now: int) -> Iterator[Job]:
    """As the ranks stand now. They shift with every placement, so those far down are in rough order only."""
    yield from (reservation.job for reservation in sorted(pool.reservations, key=lambda r: r.due))
    yield from _below(pool.funded, now)
    yield from _below(pool.spare, now)


def _below(account: Account, now: int) -> Iterator[Job]:
    yield from merge(*(line.jobs for line in account.lines.values() if not line.jobs[0].stands_for), key=Job.order)
    for child in sorted(account.waiting, key=lambda child: child.standing(now)):
        yield from _below(child, now)
