"""Spares most searches in a long queue. What one user was refused, the siblings who come after are refused too.

A later user is ahead of no work that an earlier one was not ahead of. So a job of the same kind gets the same verdict,
unless its owner has work of lower priority to stop, or the verdict depended on more than rank.
"""

from collections.abc import Hashable

from fairgpu.core.books.accounts import Line
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Reservation
from fairgpu.core.planning.placement import Placement
from fairgpu.core.planning.search import Search
from fairgpu.core.planning.victims import own_victims
from fairgpu.core.wait_reasons import Wait

_PERSONAL = (Wait.UNSAVED, Wait.DISPLACED)  # A later user may not be ahead of the work that these speak of.


class Precedents:
    """Serves one walk through the lines, in fair-share order, during which nothing changes."""

    def __init__(self, pool: Pool, search: Search, now: int) -> None:
        self._pool, self._search, self._now = pool, search, now
        self._refused: dict[bool, dict[Hashable, Wait]] = {False: {}, True: {}}

    def verdict(self, line: Line) -> Placement | Reservation | Wait:
        job, user, pool = line.jobs[0], line.account, self._pool
        if line.kind is None or job.request.budget in pool.ledger.restricted:
            return self._search.by_fair_share(job, user)
        # A job may stop more once it has waited for a turn, or for the margin after it was preempted.
        if job.funded:
            refused = self._refused[job.displaced and self._now - job.queued_at < pool.policy.preemption_margin]
        else:
            refused = self._refused[self._now - job.queued_at < pool.policy.spare_turn]
        if (wait := refused.get(line.kind)) and not (user.preemptible and own_victims(job, user)):
            return wait
        verdict = self._search.by_fair_share(job, user)
        if (
            isinstance(verdict, Wait)
            and verdict not in _PERSONAL
            and not (job.funded and self._search.reservations.has_turn(job))
        ):
            refused[line.kind] = verdict
        return verdict
