"""Spares most searches in a long queue. What one user was refused, the siblings who come after are refused too.

A later user is ahead of no work that an earlier one was not ahead of. So a job of the same kind gets the same verdict,
unless its owner has work of lower priority to stop, or the verdict depended on more than rank.
"""


from fairgpu.core.books.accounts import Line
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Job, Reservation
from fairgpu.core.planning.placement import Placement
from fairgpu.core.planning.search import Search
from fairgpu.core.planning.victims import own_victims
from fairgpu.core.wait_reasons import Wait

_PERSONAL = (Wait.UNSAVED, Wait.DISPLACED)  # A later user may not be ahead of the work that these speak of.


class Precedents:
    """Serves one walk through the lines, in fair-share order, during which nothing changes."""

    def __init__(self, pool: Pool, search: Search, now: int) -> None:
        self._search, self._now = search, now
        self._restricted = pool.ledger.restricted
        self._patient: dict[object, Wait] = {}
        self._impatient: dict[object, Wait] = {}

    def verdict(self, line: Line) -> Placement | Reservation | Wait:
        user, refused = line.account, self._patient if self._now < line.patient_until else self._impatient
        if line.kind is None or (self._restricted and line.jobs[0].request.budget in self._restricted):
            return self._search.by_fair_share(line.jobs[0], user)
        if (wait := refused.get(line.kind)) and not (user.preemptible and own_victims(line.jobs[0], user)):
            return wait
        verdict = self._search.by_fair_share(job := line.jobs[0], user)
        if isinstance(verdict, Wait) and verdict not in _PERSONAL and not self._may_reserve(job):
            refused[line.kind] = verdict
        return verdict

    def _may_reserve(self, job: Job) -> bool:
        return job.funded and self._search.reservations.has_turn(job)
