"""Spares most searches in a long queue. What one user was refused, the siblings who come after are refused too.

A later user is ahead of no work that an earlier one was not ahead of. So a job of the same kind gets the same verdict,
unless its owner has work of lower priority to stop, or the verdict depended on more than rank. A verdict in which rank
played no part holds for other budgets as well.
"""

from collections.abc import Iterator

from fairgpu.core.books.accounts import Account, Line
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Job, Reservation
from fairgpu.core.planning.placement import Placement
from fairgpu.core.planning.search import Search
from fairgpu.core.planning.victims import own_victims
from fairgpu.core.wait_reasons import Wait

_UNSAVED = Wait.UNSAVED  # A member of an enum is slow to look up.
_BY_RANK = (Wait.FAIR_SHARE, Wait.UNSAVED, Wait.DISPLACED)


class Precedents:
    """Serves one walk through the lines, in fair-share order, during which nothing changes."""

    def __init__(self, pool: Pool, search: Search, now: int) -> None:
        self._pool, self._search, self._now = pool, search, now
        self._restricted = pool.ledger.restricted
        self._budget: Account | None = None
        self._has_lower_priorities = False  # One of the user's lines may outrank one of the user's attempts.
        # A line that has been owed only since after this time reaches no limit on unsaved work before the next review.
        self._recent = now + pool.policy.review_every - pool.policy.unsaved_limit
        # These two hold what the user's siblings were refused, by kind.
        self._patient: dict[object, Wait] = {}
        self._impatient: dict[object, Wait] = {}
        self._in_any_budget: dict[tuple[object, bool], Wait] = {}  # The key is the kind, and whether it would burst.

    def apply(self, user: Account, lines: list[Line]) -> Iterator[Line]:
        """Pass over those of the user's lines that have a precedent. Each of the others needs its own `verdict`."""
        self._turn_to(user)
        now, patient, impatient, pass_over = self._now, self._patient, self._impatient, self._pool.queue.pass_over
        all_ordinary = not (self._has_lower_priorities or self._restricted)
        for line in lines:
            wait = (patient if now < line.patient_until else impatient).get(line.kind)
            holds = wait is not _UNSAVED or self._is_far_from_the_limit(line)
            if wait is not None and holds and (all_ordinary or self._is_ordinary(line)):
                pass_over(line, wait, now)
            else:
                yield line

    def verdict(self, line: Line) -> Placement | Reservation | Wait:
        job = line.jobs[0]
        if not self._is_ordinary(line):
            return self._search.by_fair_share(job, line.account)
        if job.funded:
            verdict, is_shared = self._of_funded(line, job)
        else:
            verdict, is_shared = self._search.by_fair_share(job, line.account), True
        if is_shared and isinstance(verdict, Wait):
            (self._patient if self._now < line.patient_until else self._impatient)[line.kind] = verdict
        return verdict

    def _turn_to(self, user: Account) -> None:
        if user.parent is not self._budget:
            self._budget, self._patient, self._impatient = user.parent, {}, {}
        self._has_lower_priorities = False
        if user.preemptible:
            highest = user.lines_in_order()[0].jobs[0].request.priority
            for attempt in user.preemptible:
                self._has_lower_priorities |= attempt.job.request.priority < highest

    def _is_ordinary(self, line: Line) -> bool:
        """Whether the line's verdict can follow a precedent, and set one."""
        return not (
            line.kind is None
            or (self._has_lower_priorities and own_victims(line.jobs[0], line.account))
            or (self._restricted and line.jobs[0].request.budget in self._restricted)
        )

    def _of_funded(self, line: Line, job: Job) -> tuple[Placement | Reservation | Wait, bool]:
        """The verdict, and whether it holds for the owner's later siblings."""
        search, ledger, budget = self._search, self._pool.ledger, line.account.lineage[1]
        bursting = search.victims.would_burst(job, budget)
        if not bursting and search.reservations.rationing.has_turn(job):
            return search.by_fair_share(job, line.account), False
        if wait := self._in_any_budget.get((line.kind, bursting)):
            return wait, True
        verdict = search.by_fair_share(job, line.account)
        if verdict is Wait.UNSAVED:
            return verdict, self._is_far_from_the_limit(line) and search.is_ahead_of_unsaved_work(job, budget)
        if isinstance(verdict, Wait) and verdict not in _BY_RANK and not ledger.with_minimum:
            self._in_any_budget[line.kind, bursting] = verdict
        return verdict, verdict is not Wait.DISPLACED

    def _is_far_from_the_limit(self, line: Line) -> bool:
        return line.behind_at > self._recent or line.jobs[0].queued_at > self._recent
