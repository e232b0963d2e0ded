"""A budget's `max_gpus`. Jobs compete for room under this limit, just as they do for room on a node.

The other limits are elsewhere: `min_gpus` in `Account.score` and victims.py, `max_gpu_hours` in the ledger, and
`preempt_after` in planner.py.
"""

from collections.abc import Iterable

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.ledger import Holder
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt, Job, Reservation


def of(pool: Pool, job: Job) -> list[tuple[Account, int]]:
    """The job's limits, in centigpus. A job without GPUs adds nothing, even to a budget over its limit."""
    ledger, request = pool.ledger, job.request
    return ledger.budget(request.budget).max_gpus if ledger.restricted and request.centigpus else []


def victims(
    pool: Pool, job: Job, candidates: Iterable[Attempt], leaving: Iterable[Attempt] = ()
) -> list[Attempt] | None:
    """`leaving`, plus as many candidates, in their order, as must go for the job to be within every limit.

    Returns None if all of them would not be enough. Other jobs' reservations count against the limit, unless this job's
    reservation came due before theirs.
    """
    going = list(leaving)
    if limits := of(pool, job):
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
    """Whether a limit is now so low that protected work would keep the job out when its reservation is due."""
    due, staying = max(reservation.due, now), (*pool.ledger.funded.staying, *pool.ledger.spare.staying)
    going = (a for a in staying if (a.preemptible_at(now) if a.exempt else a.start + a.min_runtime) <= due)
    return victims(pool, reservation.job, going) is None


def must_wait(pool: Pool, job: Job) -> bool:
    """Whether starting the job now would take a budget over its limit. Attempts that are stopping still count."""
    if not (limits := of(pool, job)):
        return False
    reserved = [reservation.job.request for reservation in pool.reservations]
    return any(
        account.all_centigpus - _centigpus_under(pool, account, reserved) + job.request.centigpus > limit
        for account, limit in limits
    )


def have_room_for_parts(pool: Pool, job: Job) -> bool:
    """Whether the job's parts are within every limit now, beside all that other jobs hold or have reserved."""
    own = [job.request] if job.reservation else []
    return all(
        account.all_centigpus - _centigpus_under(pool, account, own) + job.request.least_centigpus <= limit
        for account, limit in of(pool, job)
    )


def _centigpus_under(pool: Pool, account: Account, holders: Iterable[Holder]) -> int:
    return sum(holder.centigpus for holder in holders if account in pool.ledger.budget(holder.budget).lineage)
