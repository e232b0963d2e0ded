"""What one job can get at one moment. In order of preference, it gets:

1. Free GPUs.
2. The GPUs of spare work, and of idle work that it may preempt.
3. The GPUs of preemptible work that it is ahead of by the preemption margin, or of its owner's jobs of lower priority,
   once that work has little to lose (see victims.py).
4. A reservation, if only minimum runtimes, unsaved work or fragmentation stand in its way.
5. A reason to wait (see core/wait_reasons.py).
"""

from collections.abc import Iterable

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.lazy import lazy
from fairgpu.core.model import Attempt, Job, Reservation
from fairgpu.core.planning import cpu_jobs, debug_lane, limits
from fairgpu.core.planning.debug_lane import Headroom
from fairgpu.core.planning.estimates import Estimates
from fairgpu.core.planning.fair_share import NOBODY, Behind, FairShare
from fairgpu.core.planning.feasible_nodes import FeasibleNodes, Shapes
from fairgpu.core.planning.placement import Placement, find_victims
from fairgpu.core.planning.reservations import Reservations
from fairgpu.core.planning.victims import Victims, own_victims
from fairgpu.core.wait_reasons import Wait

# To spare work, all of these reasons come to the same thing.
_LACK_OF_A_GAP = (Wait.PROTECTED, Wait.FAIR_SHARE, Wait.RESERVED_FOR_OTHERS, Wait.HEADROOM, Wait.BURST)
_MANY_CANDIDATES = 64  # After a failure with fewer, learning from it costs more than it saves.


class Search:
    """A search changes nothing, but caches what it works out. So make another after anything has changed."""

    def __init__(self, pool: Pool, headroom: Headroom, now: int, estimates: Estimates | None = None) -> None:
        self._pool, self._ledger, self._now = pool, pool.ledger, now
        self.fair_share = FairShare(pool.ledger, now)
        self.victims = Victims(pool, now, estimates or Estimates(pool, now))
        self._shapes = Shapes(pool, headroom, self.victims.minimums, now)

    @lazy
    def reservations(self) -> Reservations:
        return Reservations(self._pool, self.fair_share, self.victims, self._shapes.closed_to, self._now)

    def by_fair_share(self, job: Job, account: Account) -> Placement | Reservation | Wait:
        """What the job gets when its turn comes in the fair-share order. Every `Wait` is returned from here."""
        if job.request.parts and (placement := self.free(job)):
            return placement
        feasible, budget = self._shapes.of(job), account.lineage[1]
        wait = feasible.obstacle
        if wait is Wait.NO_NODES:
            return wait
        must_wait = job.funded and budget.preempt_after > 0 and self._must_wait_to_preempt(job)
        bursting = job.funded and self.victims.would_burst(job, budget)
        if wait is None:
            if feasible.free and (placement := self.free(job)):
                return placement
            modest = must_wait or bursting
            behind = NOBODY if modest else self.fair_share.preemptible_behind(account, job.request.centigpus)
            if placement := self._displacing(job, account, behind, feasible):
                return placement
            wait = Wait.BURST if bursting and job.request.centigpus else self._why_not(job, behind, feasible, modest)
            if limits.of(self._pool, job):
                waited_for = (a for branch in behind.branches for a in branch.preemptible if wait is Wait.UNSAVED)
                wait = Wait.MAX_GPUS if limits.victims(self._pool, job, waited_for) is None else wait
        if must_wait and job.request.centigpus:
            return Wait.PREEMPT_AFTER
        if not job.funded:
            return Wait.SPARE if wait in _LACK_OF_A_GAP else wait
        if bursting or self.victims.was_just_displaced(job):
            return wait
        return self.reservations.new(job, account) or wait

    def by_lane(self, job: Job) -> Placement | None:
        """Where the job can go through the debug lane, ahead of the fair-share order."""
        if debug_lane.refusal(self._pool, job, self._now):
            return None
        if placement := self.free(job, lane=True):
            return placement
        return self._by_stopping(job, self._shapes.of(job, lane=True), self.victims.of_the_lane)

    def free(self, job: Job, lane: bool = False) -> Placement | None:
        pool, request = self._pool, job.request
        if pool.room.idle_centigpus < request.least_centigpus:
            return None
        feasible = self._shapes.of(job, lane)
        if feasible.free and limits.victims(pool, job, ()) is not None:
            return Placement(feasible.free, [])
        if request.parts and limits.have_room_for_parts(pool, job) and (amounts := feasible.free_for(request.parts)):
            return Placement(list(amounts), [], amounts)
        return None

    def is_ahead_of_unsaved_work(self, job: Job, budget: Account) -> bool:
        """Whether the budget's rank alone, whatever the owner's, is enough for the job to be waiting for a save."""
        behind = self.fair_share.preemptible_behind(budget, job.request.centigpus)
        return self._why_not(job, behind, self._shapes.of(job), modest=False) is Wait.UNSAVED

    def _obtainable(self, job: Job, behind: Behind) -> int:
        """The centigpus that are idle, or are held by preemptible work that the job is ahead of."""
        spare = self._ledger.spare.preemptible_centigpus if job.funded else 0
        return self._pool.room.idle_centigpus + spare + behind.preemptible_centigpus

    def _why_not(self, job: Job, behind: Behind, feasible: FeasibleNodes, modest: bool) -> Wait:
        """Why the job got nothing, although enough GPUs are free or past their minimum runtime.

        A `modest` job may not preempt funded work now, whatever its rank.
        """
        if not job.request.centigpus and any(node.has_free(job.request.each) for node in feasible.closed):
            return Wait.CPUS_KEPT
        if not modest and self._obtainable(job, behind) >= job.request.centigpus:
            if self.victims.was_just_displaced(job) and (behind.branches or self.fair_share.behind(job).branches):
                return Wait.DISPLACED
            for branch in behind.branches:
                unsaved = self.victims.unsaved_work(branch)
                if unsaved and (not self._pool.scopes.narrow(job.request) or feasible.in_the_way(unsaved)):
                    return Wait.UNSAVED
        return Wait.FAIR_SHARE

    def _must_wait_to_preempt(self, job: Job) -> bool:
        """Whether the job's line has been under-served for less than its budget's `preempt_after`."""
        line = self._pool.queue.line_of.get(job)
        return line is None or line.may_preempt_at is None or self._now < line.may_preempt_at

    def _displacing(self, job: Job, account: Account, behind: Behind, feasible: FeasibleNodes) -> Placement | None:
        size, own = job.request.centigpus, own_victims(job, account)
        if self._obtainable(job, behind) + (sum(attempt.centigpus for attempt in own) if own else 0) < size:
            return None
        limited = limits.of(self._pool, job)  # Under max_gpus, a victim on any node can help.
        known = feasible.worth_trying
        for branch in () if limited else behind.branches:
            if branch not in known:
                attempts = self.victims.worth_trying(branch, job.request.each)
                known[branch] = feasible.in_the_way(attempts) if attempts else []
        candidates = self.fair_share.candidates(behind, size, None if limited else known)
        if not (candidates or own or limited) and () in feasible.too_few:
            return None
        if candidates and not job.funded:
            # Spare work gets a whole turn, unless a larger job has waited as long and would otherwise never run.
            turn = self._pool.policy.spare_turn
            overdue = self._now - job.queued_at >= turn
            candidates = [a for a in candidates if self._now - a.start >= turn or (overdue and a.centigpus < size)]
        return self._by_stopping(job, feasible, self.victims.stoppable(job, candidates + own))

    def _by_stopping(self, job: Job, feasible: FeasibleNodes, candidates: list[Attempt]) -> Placement | None:
        """Make room by stopping some of the candidates. A funded job tries spare work and idle work first."""
        pool = self._pool
        if limits.of(pool, job):
            by_cost = sorted([*self._first_choice(job, candidates), *candidates], key=self.victims.cost)
            if (for_limit := limits.victims(pool, job, by_cost)) is None:
                return None
            # The victims that must go because of max_gpus may already leave enough room.
            found = self._fewest(job, feasible, for_limit, self._first_choice(job, candidates), candidates)
            return found and Placement(found.nodes, limits.victims(pool, job, by_cost, found.victims) or [])
        if not (candidates or pool.ledger.spare.preemptible) and pool.room.idle_centigpus < job.request.centigpus:
            return None
        useful = tuple(feasible.in_the_way(candidates)) if candidates else ()
        if useful in feasible.too_few:
            return None
        if (found := self._fewest(job, feasible, self._first_choice(job, useful), useful)) is None:
            feasible.too_few.add(useful)
            if len(useful) >= _MANY_CANDIDATES:
                self.victims.learn_from_failure(job.request.each, useful)
                feasible.worth_trying.clear()
        return found

    def _first_choice(self, job: Job, candidates: Iterable[Attempt]) -> list[Attempt]:
        return [
            *(self._ledger.spare.preemptible if job.funded else ()),
            *(attempt for attempt in candidates if attempt.idle),
        ]

    def _fewest(self, job: Job, feasible: FeasibleNodes, *tiers: Iterable[Attempt]) -> Placement | None:
        """Find a placement, adding one tier of candidates at a time until there are enough victims."""
        candidates: dict[Attempt, None] = {}
        for number, tier in enumerate(tiers if feasible.clearable else ()):
            candidates.update(
                dict.fromkeys(tier if job.request.centigpus else (a for a in tier if cpu_jobs.may_stop(job, a)))
            )
            if (tier or not number) and (
                found := find_victims(self._pool, job.request, candidates, feasible.clearable, self.victims.cost)
            ):
                return found
        return None
