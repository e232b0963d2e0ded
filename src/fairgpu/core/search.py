"""What one job can get at one moment. In order of preference:

1. free GPUs;
2. the GPUs of spare work, and of idle work of the next kind;
3. the GPUs of unprotected work that it outranks by the margin, or its owner's work of lower priority;
4. a reservation, if all that stands in its way is protection or fragmentation.
"""

from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import islice
from math import inf

from fairgpu.core import debug_lane, limits, reservations
from fairgpu.core.accounts import Account
from fairgpu.core.headroom import Headroom
from fairgpu.core.model import Attempt, Job, NodeState, Reservation, Resources, Wait
from fairgpu.core.node import Node
from fairgpu.core.placement import Allowed, Placement, cost, find_free, find_victims
from fairgpu.core.pool import Pool
from fairgpu.core.rivals import NOBODY, Outranked, Rivals
from fairgpu.units import WHOLE

Shape = tuple[int, Resources, int]  # nodes, the need on each, and a contract
MayClear = Callable[[Attempt], bool]


class Search:
    """It remembers what it has worked out, so make another after anything has changed."""

    def __init__(self, pool: Pool, headroom: Headroom, now: int) -> None:
        self._pool, self._headroom, self._now = pool, headroom, now
        self.rivals = Rivals(now)
        self._obstacles: dict[Shape, Wait | None] = {}
        self._misfits: set[tuple[object, ...]] = set()  # shapes, each with the prey that was not enough
        self._turns: dict[tuple[str, bool], bool] = {}
        self._reservable: dict[Resources, list[Node]] = {}
        self._closed: dict[Shape, set[Node]] = {}

    def by_rank(self, job: Job, account: Account) -> Placement | Reservation | Wait:
        wait = self._obstacle(job)
        if wait is Wait.NO_NODES:
            return wait
        patient = job.funded and self._is_patient(job)
        if wait is None:
            outranked = NOBODY if patient else self.rivals.outranked(account, job.request.centigpus)
            if placement := self._displacing(job, account, outranked):
                return placement
            wait = Wait.RANK if limits.victims(self._pool, job, ()) is not None else Wait.MAX_GPUS
        if patient:
            return Wait.PREEMPT_AFTER
        if not job.funded:
            return wait if wait in (Wait.MAX_GPUS, Wait.MAINTENANCE) else Wait.SPARE
        if job.reserved_elsewhere or not (self._has_turn_to_reserve(job) and self._is_due_enough(job, account)):
            return wait
        reservation = self._new_reservation(job)
        if reservation and reservation.due <= self._now:
            return self.clearing(reservation, self._may_clear(job)) or wait
        return reservation or wait

    def by_lane(self, job: Job) -> Placement | None:
        pool = self._pool
        if debug_lane.refusal(pool, job, self._now):
            return None
        return self._place(
            job, pool.ledger.spare.yielding, filter(debug_lane.may_displace, pool.ledger.funded.yielding)
        )

    def free(self, job: Job) -> Placement | None:
        if self._pool.room.idle_centigpus < job.request.centigpus:
            return None
        nodes = find_free(self._pool, job.request, self._allowed(job, 0))
        return Placement(nodes, []) if nodes and limits.victims(self._pool, job, ()) is not None else None

    # Starting now

    def _obstacle(self, job: Job) -> Wait | None:
        """What would stop a job of this shape even if it outranked everyone. Most queued jobs get no further."""
        request = job.request
        shape = (request.nodes, request.each, job.contract)
        if shape not in self._obstacles:
            nodes, wait = self._pool.room.within_reach(request.each.gpus), None
            if request.each.fraction:
                nodes = [node for node in nodes if node.reach or self._would_yield(node).covers(request.each)]
            suitable = self._pool.room.suitable_nodes(request.each)
            if self._pool.closing and self._waits_for_maintenance(job, suitable):
                wait = Wait.MAINTENANCE
            elif suitable < request.nodes:
                wait = Wait.NO_NODES
            elif len(nodes) < request.nodes:
                wait = Wait.PROTECTED
            elif len(list(islice(filter(self._allowed(job, 0), nodes), request.nodes))) < request.nodes:
                wait = Wait.RESERVED_FOR_OTHERS if any(node.reservation for node in nodes) else Wait.HEADROOM
                if any(not node.open_until(self._now + job.contract) for node in nodes):
                    wait = Wait.MAINTENANCE
            self._obstacles[shape] = wait
        return self._obstacles[shape]

    def _would_yield(self, node: Node) -> Resources:
        return node.room_without([a for a in node.attempts if a.notice is None and a not in self._pool.protected])

    def _waits_for_maintenance(self, job: Job, suitable: int) -> bool:
        """Whether it needs some of the nodes that a window closes before its contract would end."""
        end, each = self._now + job.contract, job.request.each
        closed = [node for node in self._pool.closing if not node.open_until(end) and node.capacity.covers(each)]
        return bool(closed) and suitable - sum(node.state is NodeState.READY for node in closed) < job.request.nodes

    def _displacing(self, job: Job, account: Account, outranked: Outranked) -> Placement | None:
        pool, size = self._pool, job.request.centigpus
        own = [a for a in account.yielding if a.job.request.priority < job.request.priority]
        within_reach = (
            pool.room.idle_centigpus
            + outranked.yielding_centigpus
            + (pool.ledger.spare.yielding_centigpus if job.funded else 0)
        )
        if within_reach + (sum(attempt.centigpus for attempt in own) if own else 0) < size:
            return None
        prey = self.rivals.prey(outranked, size)
        if job.funded:
            return self._place(job, pool.ledger.spare.yielding, prey + own)
        # A turn is for finishing, except against a larger job that has waited as long: it would never get one.
        turn = pool.policy.spare_turn
        overdue = self._now - job.queued_at >= turn
        return self._place(
            job, (), [a for a in prey if self._now - a.start >= turn or (overdue and a.centigpus < size)] + own
        )

    def _place(self, job: Job, first_choice: Iterable[Attempt], others: Iterable[Attempt]) -> Placement | None:
        """Many jobs fail for the same reason, which is worked out once."""
        request, rest = job.request, list(others)
        if job.reservation or self._pool.ledger.budget(request.budget).max_gpus:
            return self.free(job) or self._make_room(job, first_choice, rest)
        case = (request.nodes, request.each, job.contract, *rest)
        if case not in self._misfits:
            if placement := self.free(job) or self._make_room(job, first_choice, rest):
                return placement
            self._misfits.add(case)
        return None

    def _make_room(self, job: Job, first_choice: Iterable[Attempt], rest: list[Attempt]) -> Placement | None:
        pool = self._pool
        tiers = [[*first_choice, *(attempt for attempt in rest if attempt.idle)], rest]
        by_cost: list[Attempt] = []
        if pool.ledger.budget(
            job.request.budget
        ).max_gpus:  # those who must go for the limit's sake may leave room enough
            by_cost = sorted(tiers[0] + tiers[1], key=cost)
            if (for_limit := limits.victims(pool, job, by_cost)) is None:
                return None
            tiers.insert(0, for_limit)
        allowed = self._allowed(job, pool.policy.max_grace)
        prey: dict[Attempt, None] = {}
        for tier in tiers:
            prey.update(dict.fromkeys(tier))
            if (tier or tier is tiers[0]) and (placement := find_victims(pool, job.request, prey, allowed)):
                return Placement(placement.nodes, limits.victims(pool, job, by_cost, placement.victims) or [])
        return None

    def _is_patient(self, job: Job) -> bool:
        """Whether its line has been under-served for less than the budget's `preempt_after`. The planner times that."""
        if not self._pool.ledger.budget(job.request.budget).preempt_after:
            return False
        line = self._pool.queue.line_of.get(job)
        return line is None or line.patient_until is None or self._now < line.patient_until

    def _allowed(self, job: Job, delay: int) -> Allowed:
        """Where its contract may go, if it starts within `delay`."""
        end, ours, closed = self._now + delay + job.contract, job.reservation, self._closed_to(job)
        return lambda node: (
            (node.admits(end) or (ours is not None and node.reservation is ours and node.open_until(end)))
            and node not in closed
            and (job.request.centigpus > 0 or node.leaves_reserved_room(job.request.each))
        )

    def _closed_to(self, job: Job) -> set[Node]:
        shape = (job.request.nodes, job.request.each, job.contract)
        if shape not in self._closed:
            self._closed[shape] = self._headroom.closed_to(job, self._left_in_headroom)
        return self._closed[shape]

    @cached_property
    def _left_in_headroom(self) -> dict[Node, int]:
        return self._headroom.left()

    # Reserving

    def _new_reservation(self, job: Job) -> Reservation | None:
        """After one job has failed, those like it try only the nodes that would do if anyone could be stopped."""
        each = job.request.each
        nodes = self._reservable.get(each, self._unreserved)
        reservation = self.earliest(job, nodes) if len(nodes) >= job.request.nodes else None
        if reservation is None and each not in self._reservable:
            self._reservable[each] = [n for n in nodes if reservations.ready_at(n, each, self._now) is not None]
        return reservation

    @cached_property
    def _unreserved(self) -> list[Node]:
        unreserved = (node for node in self._pool.nodes.values() if not (node.reservation or node.cleared_for))
        return [node for node in unreserved if node.state is NodeState.READY]

    def earliest(self, job: Job, nodes: Iterable[Node], before: float = inf) -> Reservation | None:
        if (within_limits := self._within_limits_at(job)) is None or within_limits >= before:
            return None
        closed = self._closed_to(job)
        open_nodes = (node for node in nodes if node not in closed)
        if reservation := reservations.earliest(job, open_nodes, self._now, before, self._may_clear(job)):
            reservation.due = max(reservation.due, within_limits)
            if not all(node.open_until(reservation.due + job.contract) for node in reservation.nodes):
                return None
        return reservation

    def _within_limits_at(self, job: Job) -> int | None:
        """When enough protection will have ended, on work that it is ahead of, for it to be within `max_gpus`."""
        pool, now = self._pool, self._now
        if not pool.ledger.budget(job.request.budget).max_gpus:
            return now
        account = pool.ledger.payer(job.request, True)
        behind = self.rivals.outranked(account, job.request.centigpus).branches
        prey = [
            *pool.ledger.spare.staying,
            *(a for rival in behind for a in rival.staying),
            *self._overtakers(job, account),
        ]
        going = limits.victims(pool, job, sorted(prey, key=lambda attempt: attempt.yields_at(now)))
        return None if going is None else max([now, *(attempt.yields_at(now) for attempt in going)])

    def clearing(self, reservation: Reservation, may_clear: MayClear | None = None) -> Placement | None:
        """Victims on the nodes of a reservation that is due."""
        on_nodes = {attempt: None for node in reservation.nodes for attempt in node.attempts}
        prey = filter(may_clear, (a for a in on_nodes if a.notice is None and a not in self._pool.protected))
        return find_victims(self._pool, reservation.job.request, prey, set(reservation.nodes).__contains__)

    def _has_turn_to_reserve(self, job: Job) -> bool:
        """Reserved nodes cost occupancy, so they are rationed, for large gangs and for other jobs separately.

        A budget that has had less than its claim may hold one. Any other budget must be the only one that does.
        """
        pool, request = self._pool, job.request
        if request.bulk <= (WHOLE, 0, 0) and not (request.centigpus and pool.room.shared_gpus):
            return False  # it fits in any gap, but for those that sharers leave
        kind = (request.budget, request.is_large_gang)
        if kind not in self._turns:
            holders, leaf = self._reserving[request.is_large_gang], pool.ledger.budget(request.budget)
            under_served = leaf.used.total(self._now) < leaf.claim * pool.ledger.funded.used.total(self._now)
            self._turns[kind] = not holders or (under_served and request.budget not in holders)
        return self._turns[kind]

    @cached_property
    def _reserving(self) -> dict[bool, set[str]]:
        """The budgets that hold a reservation for a large gang, and those that hold one for another job."""
        reserving: dict[bool, set[str]] = {True: set(), False: set()}
        for request in (held.job.request for held in self._pool.reservations if not held.cleared):
            reserving[request.is_large_gang].add(request.budget)
        return reserving

    def _is_due_enough(self, job: Job, account: Account) -> bool:
        """Whether it is ahead of enough work to fit, wherever that runs and whenever its protection ends."""
        pool, request = self._pool, job.request
        within_reach = (
            pool.room.idle_centigpus
            + pool.ledger.spare.yielding_centigpus
            + self.rivals.outranked(account, request.centigpus).centigpus
        )
        if within_reach < request.centigpus <= within_reach + account.centigpus:
            within_reach += sum(attempt.centigpus for attempt in self._overtakers(job, account))
        return within_reach >= request.centigpus

    def _overtakers(self, job: Job, account: Account) -> list[Attempt]:
        """Its owner's smaller jobs, once one of them has overtaken it. They would go on doing so for ever."""
        smaller = [attempt for attempt in account.staying if attempt.job.request.bulk < job.request.bulk]
        return smaller if any(attempt.job.order() > job.order() for attempt in smaller) else []

    def _may_clear(self, job: Job) -> MayClear:
        """Besides outranked work, smaller jobs make way: they can fit elsewhere, and this one cannot."""
        pool, bulk = self._pool, job.request.bulk
        behind = self.rivals.outranked(pool.ledger.payer(job.request, True), job.request.centigpus).branches.keys()
        return lambda attempt: (
            attempt.job.request.bulk < bulk
            or not attempt.funded
            or not behind.isdisjoint(pool.ledger.payer(attempt.job.request, True).lineage)
        )
