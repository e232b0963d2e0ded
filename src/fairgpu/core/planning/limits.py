"""A budget's `max_gpus`. Under such a limit, room is something to compete for, like room on a node.

Of the other limits, `min_gpus` is part of an account's standing, `max_gpu_hours` decides whether a job is funded,
and `preempt_after` is timed in planner.py.
"""

from collections.abc import Iterable

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.ledger import Holder
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt, Job, Reservation


def victims(
    pool: Pool, job: Job, candidates: Iterable[Attempt], leaving: Iterable[Attempt] = ()
) -> list[Attempt] | None:
    """`leaving`, and as much of `prey`, in its order, as must also go for the job to be within every limit.

    None if all of it would not be enough. Other jobs' reservations count, unless this one's came due before theirs.
    """
    going = list(leaving)
    if limits := pool.ledger.budget(job.request.budget).max_gpus:
        candidates, ours = list(candidates), job.reservation
        reserved = [r.job.request for r in pool.reservations if r is not ours and (ours is None or r.due < ours.due)]
        for account, limit in limits:
            staying = [a for a in (*account.staying, *pool.ledger.spare.staying) if a not in going]
            excess = _centigpus_under(pool, account, [job.request, *staying, *reserved]) - limit
            for attempt in candidates:
                if excess > 0 and attempt not in going and _centigpus_under(pool, account, [attempt]):
                    going.append(attempt)
                    excess -= attempt.centigpus
            if excess > 0:
                return None
    return going


def rule_out(pool: Pool, reservation: Reservation, now: int) -> bool:
    """Whether a limit has been lowered so far that contracts would keep the job out when its reservation is due."""
    due, staying = max(reservation.due, now), (*pool.ledger.funded.staying, *pool.ledger.spare.staying)
    return victims(pool, reservation.job, (a for a in staying if a.start + a.min_runtime <= due)) is None


def must_wait(pool: Pool, job: Job) -> bool:
    """Whether starting the job this instant would take a budget over its limit. What is leaving still counts."""
    reserved = [reservation.job.request for reservation in pool.reservations]
    return any(
        account.all_centigpus - _centigpus_under(pool, account, reserved) + job.request.centigpus > limit
        for account, limit in pool.ledger.budget(job.request.budget).max_gpus
    )


def _centigpus_under(pool: Pool, account: Account, holders: Iterable[Holder]) -> int:
    return sum(holder.centigpus for holder in holders if account in pool.ledger.budget(holder.budget).lineage)
