"""Which jobs may reserve nodes, and whose work a reservation may count on stopping."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from math import inf

from fairgpu.core import limits, reservations
from fairgpu.core.accounts import Account
from fairgpu.core.model import Attempt, Job, NodeState, Reservation, Resources
from fairgpu.core.node import Node
from fairgpu.core.placement import Placement, find_victims
from fairgpu.core.pool import Pool
from fairgpu.core.rivals import Rivals
from fairgpu.units import WHOLE

MayClear = Callable[[Attempt], bool]


class Reserving:
    """Answers for one moment. `closed_to` gives the nodes that are kept from a job for debugging."""

    def __init__(self, pool: Pool, rivals: Rivals, closed_to: Callable[[Job], Collection[Node]], now: int) -> None:
        self._pool, self._rivals, self._closed_to, self._now = pool, rivals, closed_to, now
        self._turns: dict[tuple[str, bool], bool] = {}
        # After a search has failed, those like it need try only the nodes that would do if anyone could be stopped.
        self._soonest: defaultdict[Resources, dict[Node, float]] = defaultdict(dict)
        self._reservable: dict[Resources, list[Node]] = {}

    def new(self, job: Job, account: Account) -> Reservation | Placement | None:
        """A placement if it would be due at once."""
        if not self._has_turn_to_reserve(job) or job.reserved_elsewhere:
            return None
        each = job.request.each
        nodes = self._reservable.get(each, self._unreserved)
        if len(nodes) < job.request.nodes or not self._is_due_enough(job, account):
            return None
        reservation = self.earliest(job, nodes)
        if reservation and reservation.due <= self._now:
            return self.clearing(reservation, self._may_clear(job))
        if reservation is None and each not in self._reservable:
            soonest = self._learn_soonest(each, nodes)
            self._reservable[each] = [node for node in nodes if soonest[node] < inf]
        return reservation

    def earliest(self, job: Job, nodes: Iterable[Node], before: float = inf) -> Reservation | None:
        if (within_limits := self._within_limits_at(job, self._behind_it)) is None or within_limits >= before:
            return None
        closed, soonest = self._closed_to(job), self._soonest[job.request.each]
        hopeful = [node for node in nodes if soonest.get(node, 0) < before and node not in closed]
        if found := reservations.earliest(job, hopeful, self._now, before, self._may_clear(job)):
            return reservations.not_before(found, within_limits)
        self._learn_soonest(job.request.each, (node for node in hopeful if not (node.reservation or node.cleared_for)))
        return None

    def _learn_soonest(self, each: Resources, nodes: Iterable[Node]) -> dict[Node, float]:
        soonest = self._soonest[each]
        for node in nodes:
            if node not in soonest:
                ready = reservations.ready_at(node, each, self._now)
                soonest[node] = inf if ready is None else ready
        return soonest

    def replacement(self, job: Job) -> Reservation | None:
        """For one that has lost a node. It was promised: rank no longer counts, and the headroom gives way at need."""
        within_limits, nodes = self._within_limits_at(job, self._anyone) or self._now, self._pool.nodes.values()
        for closed in (self._closed_to(job), ()):
            found = reservations.earliest(job, (node for node in nodes if node not in closed), self._now)
            if found and reservations.not_before(found, within_limits):
                return found
        return None

    @cached_property
    def _unreserved(self) -> list[Node]:
        unreserved = (node for node in self._pool.nodes.values() if not (node.reservation or node.cleared_for))
        return [node for node in unreserved if node.state is NodeState.READY]

    def _within_limits_at(self, job: Job, prey: Callable[[Job], list[Attempt]]) -> int | None:
        """When enough of its prey's protection will have ended for it to be within `max_gpus`."""
        pool, now = self._pool, self._now
        if not pool.ledger.budget(job.request.budget).max_gpus:
            return now
        going = limits.victims(pool, job, sorted(prey(job), key=lambda attempt: attempt.yields_at(now)))
        return None if going is None else max([now, *(attempt.yields_at(now) for attempt in going)])

    def _behind_it(self, job: Job) -> list[Attempt]:
        ledger = self._pool.ledger
        account = ledger.payer(job.request, True)
        behind = self._rivals.outranked(account, job.request.centigpus).branches
        return [*ledger.spare.staying, *(a for rival in behind for a in rival.staying), *self._overtakers(job, account)]

    def _anyone(self, _: Job) -> list[Attempt]:
        return [*self._pool.ledger.spare.staying, *self._pool.ledger.funded.staying]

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
        kind = (request.budget, request.is_large_gang)
        if kind not in self._turns:
            holders, leaf = self._reserving[request.is_large_gang], pool.ledger.budget(request.budget)
            under_served = leaf.used.total(self._now) < leaf.claim * pool.ledger.funded.used.total(self._now)
            self._turns[kind] = not holders or (under_served and request.budget not in holders)
        if not self._turns[kind]:
            return False
        # The smallest job fits in any gap, but for those that sharers leave.
        return request.bulk > (WHOLE, 0, 0) or bool(request.centigpus and pool.room.shared_gpus)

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
            + self._rivals.outranked(account, request.centigpus).centigpus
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
        behind = self._rivals.outranked(pool.ledger.payer(job.request, True), job.request.centigpus).branches.keys()
        return lambda attempt: (
            attempt.job.request.bulk < bulk
            or not attempt.funded
            or not behind.isdisjoint(pool.ledger.payer(attempt.job.request, True).lineage)
        )
