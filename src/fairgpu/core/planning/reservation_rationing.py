"""Which jobs may make a reservation. Reserved nodes stand partly idle, so a pool can afford only a few at a time."""

from functools import cached_property

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt, Job
from fairgpu.core.planning.fair_share import FairShare
from fairgpu.units import WHOLE


class Rationing:
    """The answers hold for one moment, so make another after anything has changed."""

    def __init__(self, pool: Pool, fair_share: FairShare, now: int) -> None:
        self._pool, self._fair_share, self._now = pool, fair_share, now
        self._turns: dict[tuple[str, bool], bool] = {}

    def has_turn(self, job: Job) -> bool:
        """Whether the job's budget may make another reservation. Large gangs and other jobs are counted separately.

        A budget that has had less than its claim may always hold one. Any other budget may only if nobody else does.
        """
        pool, request = self._pool, job.request
        kind = (request.budget, request.is_large_gang)
        if kind not in self._turns:
            holders, leaf = self._reserving[request.is_large_gang], pool.ledger.budget(request.budget)
            under_served = pool.ledger.is_under_served(leaf, self._now)
            self._turns[kind] = not holders or (under_served and request.budget not in holders)
        if not self._turns[kind]:
            return False
        # A one-GPU job needs no reservation, unless fractional jobs or a lack of CPUs or memory can keep it out.
        choosy = pool.room.shared_gpus or request.each.millicpus or request.each.memory
        return request.centigpus > WHOLE or bool(request.centigpus and choosy)

    @cached_property
    def _reserving(self) -> dict[bool, set[str]]:
        """The budgets that hold a reservation for a large gang, and those that hold one for another job."""
        reserving: dict[bool, set[str]] = {True: set(), False: set()}
        for request in (held.job.request for held in self._pool.reservations if not held.cleared):
            reserving[request.is_large_gang].add(request.budget)
        return reserving

    def is_far_enough_ahead(self, job: Job, account: Account) -> bool:
        """Whether the job is ahead of enough work to fit, wherever that work runs and however long it is protected."""
        pool, request = self._pool, job.request
        obtainable = (
            pool.room.idle_centigpus + pool.ledger.spare.preemptible_centigpus + self._fair_share.behind(job).centigpus
        )
        if obtainable < request.centigpus <= obtainable + account.centigpus:
            obtainable += sum(attempt.centigpus for attempt in overtakers(job, account))
        return obtainable >= request.centigpus

    def may_wait_for_saves(self, job: Job) -> bool:
        """Waiting for saves can idle GPUs for days, so few reservations may do it. A starved budget may add one."""
        ledger, now = self._pool.ledger, self._now
        leaf = ledger.budget(job.request.budget)
        if not leaf.centigpus and 2 * leaf.used.total(now) < leaf.claim * ledger.funded.used.total(now):
            return True
        waiting = sum(held.due < held.deadline for held in self._pool.reservations)
        return waiting < max(2, len(self._pool.nodes) // 8)


def overtakers(job: Job, account: Account) -> list[Attempt]:
    """The owner's smaller attempts, if one has overtaken the job. Such jobs could otherwise keep it out for ever."""
    smaller = [attempt for attempt in account.staying if attempt.bulk < job.request.bulk]
    return smaller if any(attempt.job.order() > job.order() for attempt in smaller) else []
