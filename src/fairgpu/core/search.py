"""What one job can get at one moment. In order of preference:

1. free GPUs;
2. the GPUs of spare work, and of idle work of the next kind;
3. the GPUs of unprotected work that it outranks by the margin, or its owner's work of lower priority, once
   that has little to lose (victims.py);
4. a reservation, if all that stands in its way is protection, unsaved work or fragmentation.
"""

from collections.abc import Iterable
from functools import cached_property

from fairgpu.core import debug_lane, limits, unsaved
from fairgpu.core.accounts import Account
from fairgpu.core.headroom import Headroom
from fairgpu.core.model import Attempt, Job, Reservation, Wait
from fairgpu.core.node import Node
from fairgpu.core.openings import Openings
from fairgpu.core.placement import Placement, find_victims
from fairgpu.core.pool import Pool
from fairgpu.core.reserving import Reserving
from fairgpu.core.rivals import NOBODY, Outranked, Rivals
from fairgpu.core.victims import Victims
from fairgpu.units import LONGEST


class Search:
    """It changes nothing, and remembers what it has worked out. So make another after anything has changed."""

    def __init__(self, pool: Pool, headroom: Headroom, now: int) -> None:
        self._pool, self._ledger, self._headroom, self._now = pool, pool.ledger, headroom, now
        self.rivals = Rivals(pool.ledger, now)
        self.victims = Victims(pool, now)
        self._shapes: dict[object, Openings] = {}

    @cached_property
    def reserving(self) -> Reserving:
        return Reserving(self._pool, self.rivals, self.victims, lambda job: self._openings(job).closed, self._now)

    def by_rank(self, job: Job, account: Account) -> Placement | Reservation | Wait:
        openings, budget = self._openings(job), self._ledger.budget(job.request.budget)
        wait = openings.obstacle
        if wait is Wait.NO_NODES:
            return wait
        patient = job.funded and budget.preempt_after and self._is_patient(job)
        bursting = self.victims.would_burst(job, budget)
        if wait is None:
            outranked = NOBODY if patient or bursting else self.rivals.behind(job)
            if placement := self._displacing(job, account, outranked, openings):
                return placement
            wait = Wait.BURST if bursting else self._why_not(job, outranked)
            if budget.max_gpus:
                waited_for = (a for rival in outranked.branches for a in rival.yielding if wait is Wait.UNSAVED)
                wait = Wait.MAX_GPUS if limits.victims(self._pool, job, waited_for) is None else wait
        if patient:
            return Wait.PREEMPT_AFTER
        if not job.funded:
            return wait if wait in (Wait.MAX_GPUS, Wait.MAINTENANCE, Wait.UNSAVED) else Wait.SPARE
        if bursting or self.victims.was_just_displaced(job):
            return wait
        return self.reserving.new(job, account) or wait

    def by_lane(self, job: Job) -> Placement | None:
        if debug_lane.refusal(self._pool, job, self._now):
            return None
        # The lane's caps count GPUs, so they would not bound what a job without any could stop.
        prey = self.victims.of_the_lane if job.request.centigpus else []
        return self.free(job, lane=True) or self._by_stopping(job, self._openings(job, lane=True), prey)

    def free(self, job: Job, lane: bool = False) -> Placement | None:
        if self._pool.room.idle_centigpus < job.request.centigpus:
            return None
        nodes = self._openings(job, lane).free
        return Placement(nodes, []) if nodes and limits.victims(self._pool, job, ()) is not None else None

    def _openings(self, job: Job, lane: bool = False) -> Openings:
        policy = self._pool.policy
        overstay = 0 if policy.may_borrow(job) else unsaved.overstay(job, policy)
        if not lane and self.victims.minimums.would_cover(job):
            overstay = LONGEST  # It would never make way.
        shape = (job.request.nodes, job.request.each, job.contract, overstay, lane, job.reservation)
        if (openings := self._shapes.get(shape)) is None:
            closed = self._headroom.closed_to(job, overstay, lambda: self._left_in_headroom)
            openings = self._shapes[shape] = Openings(self._pool, job, overstay, lane, closed, self._now)
        return openings

    @cached_property
    def _left_in_headroom(self) -> dict[Node, int]:
        return self._headroom.left()

    def _within_reach(self, job: Job, outranked: Outranked) -> int:
        """The centigpus that are idle, or held by unprotected work that it goes ahead of."""
        spare = self._ledger.spare.yielding_centigpus if job.funded else 0
        return self._pool.room.idle_centigpus + spare + outranked.yielding_centigpus

    def _why_not(self, job: Job, outranked: Outranked) -> Wait:
        """Enough GPUs are outside any contract, but it got none."""
        if outranked.branches and self._within_reach(job, outranked) >= job.request.centigpus:
            if self.victims.was_just_displaced(job):
                return Wait.DISPLACED
            if any(map(self.victims.any_unsaved, outranked.branches)):
                return Wait.UNSAVED
        return Wait.RANK

    def _is_patient(self, job: Job) -> bool:
        """Whether its line has been under-served for less than the budget's `preempt_after`. The planner times that."""
        line = self._pool.queue.line_of.get(job)
        return line is None or line.patient_until is None or self._now < line.patient_until

    def _displacing(self, job: Job, account: Account, outranked: Outranked, openings: Openings) -> Placement | None:
        size, priority = job.request.centigpus, job.request.priority
        # A victim that took the place of its owner's next job would set off a chain of stops.
        own = [] if job.displaced else [a for a in account.yielding if a.job.request.priority < priority]
        if self._within_reach(job, outranked) + (sum(attempt.centigpus for attempt in own) if own else 0) < size:
            return None
        if openings.free and (placement := self.free(job)):
            return placement
        limited = self._ledger.budget(job.request.budget).max_gpus  # then a victim anywhere may make room
        prey = self.rivals.prey(outranked, size, None if limited else openings.in_the_way_by_account)
        if not (prey or own or limited) and () in openings.too_few:
            return None
        if prey and not job.funded:
            # A turn is for finishing, except against a larger job that has waited as long: it would never get one.
            turn = self._pool.policy.spare_turn
            overdue = self._now - job.queued_at >= turn
            prey = [a for a in prey if self._now - a.start >= turn or (overdue and a.centigpus < size)]
        return self._by_stopping(job, openings, self.victims.stoppable(job, prey + own))

    def _by_stopping(self, job: Job, openings: Openings, prey: list[Attempt]) -> Placement | None:
        """Funded work may also stop any spare work, and tries that and idle work first."""
        pool = self._pool
        if self._ledger.budget(job.request.budget).max_gpus:
            by_cost = sorted([*self._first_choice(job, prey), *prey], key=self.victims.cost)
            if (for_limit := limits.victims(pool, job, by_cost)) is None:
                return None
            # Those who must go for the limit's sake may leave room enough.
            found = self._fewest(job, openings, for_limit, self._first_choice(job, prey), prey)
            return found and Placement(found.nodes, limits.victims(pool, job, by_cost, found.victims) or [])
        useful = tuple(attempt for attempt in prey if attempt in openings.in_the_way) if prey else ()
        if useful in openings.too_few:
            return None
        if (found := self._fewest(job, openings, self._first_choice(job, useful), useful)) is None:
            openings.too_few.add(useful)
        return found

    def _first_choice(self, job: Job, prey: Iterable[Attempt]) -> list[Attempt]:
        return [*(self._ledger.spare.yielding if job.funded else ()), *(attempt for attempt in prey if attempt.idle)]

    def _fewest(self, job: Job, openings: Openings, *tiers: Iterable[Attempt]) -> Placement | None:
        """With victims from the first tiers that suffice."""
        prey: dict[Attempt, None] = {}
        allowed = openings.clearable.__contains__
        for number, tier in enumerate(tiers if len(openings.clearable) >= job.request.nodes else ()):
            prey.update(dict.fromkeys(tier))
            if (tier or not number) and (
                found := find_victims(self._pool, job.request, prey, allowed, self.victims.cost)
            ):
                return found
        return None
