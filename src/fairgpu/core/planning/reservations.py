"""Makes, moves and clears the reservation of one job, and decides whose work the reservation may count on stopping."""

from collections.abc import Callable, Collection, Iterable
from math import inf

from fairgpu.core import unsaved
from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.constraints import allowed_among, are_enough
from fairgpu.core.lazy import lazy
from fairgpu.core.model import Attempt, Job, NodeState, Reservation
from fairgpu.core.node import Node
from fairgpu.core.planning import limits
from fairgpu.core.planning import reservation_timing as timing
from fairgpu.core.planning.fair_share import FairShare
from fairgpu.core.planning.placement import Placement, find_victims
from fairgpu.core.planning.reservation_rationing import Rationing, overtakers
from fairgpu.core.planning.reservation_timing import MayClear, MayClearOn
from fairgpu.core.planning.victims import Victims
from fairgpu.spec import Resources


class Reservations:
    """The answers hold for one moment. `closed_to` gives the nodes that are kept from a job as headroom."""

    def __init__(
        self,
        pool: Pool,
        fair_share: FairShare,
        victims: Victims,
        closed_to: Callable[[Job], Collection[Node]],
        now: int,
    ) -> None:
        self._pool, self._fair_share, self._closed_to, self._now = pool, fair_share, closed_to, now
        self._victims, self._minimums = victims, victims.minimums
        self.rationing = Rationing(pool, fair_share, now)
        # After a search fails, similar searches try only the nodes that would do if anyone could be stopped.
        self._reservable: dict[Resources, list[Node]] = {}

    def new(self, job: Job, account: Account) -> Reservation | Placement | None:
        """A reservation for a job that has none, or a placement if the reservation would be due at once."""
        if not self.rationing.has_turn(job) or job.reserved_elsewhere:
            return None
        each = job.request.each
        nodes = self._reservable.get(each, self._unreserved)
        if len(nodes) < job.request.nodes or not self.rationing.is_far_enough_ahead(job, account):
            return None
        if not are_enough(job.request, allowed := allowed_among(job.request, nodes)):
            return None
        reservation = self.earliest(job, allowed)
        if reservation and reservation.due <= self._now:
            return self.clearing(reservation, self._may_clear(job))
        if reservation and reservation.due < reservation.deadline and not self.rationing.may_wait_for_saves(job):
            return None
        if reservation is None and each not in self._reservable and len(allowed) == len(nodes):
            policy = self._pool.policy
            self._reservable[each] = [n for n in nodes if timing.ready_at(n, each, policy, self._now) is not None]
        return reservation

    def earliest(self, job: Job, nodes: Iterable[Node], before: float = inf) -> Reservation | None:
        if (within_limits := self._within_limits_at(job, self._outranked)) is None or within_limits >= before:
            return None
        if len(hopeful := self._hopeful(job, nodes, before)) < job.request.nodes:
            return None
        for node in self._closed_to(job):
            hopeful.pop(node, None)
        found = self._earliest(job, hopeful, before, self._may_clear(job))
        return found and timing.not_before(found, within_limits)

    def _hopeful(self, job: Job, nodes: Iterable[Node], before: float = inf) -> dict[Node, int]:
        """The nodes that the job might reserve in time, each with the soonest that it could have room there."""
        held, in_service = job.reservation, NodeState.READY
        reservable = [
            node
            for node in nodes
            if (node.reservation is held if node.reservation else not node.cleared_for) and node.state is in_service
        ]
        return self._victims.estimates.soonest_room(allowed_among(job.request, reservable), job.request.each, before)

    def _earliest(
        self, job: Job, hopeful: dict[Node, int], before: float, may_clear: MayClear | None
    ) -> Reservation | None:
        """The soonest reservation on these nodes. If it waits for saves, the unsaved limit sets its deadline."""
        policy, now, may_clear_on = self._pool.policy, self._now, self._may_clear_on(job, may_clear)
        each, estimates = job.request.each, self._victims.estimates

        def leaving_from(node: Node, before: float) -> timing.Leaving | None:
            return estimates.must_leave(node, each, before, may_clear_on(node))

        found = timing.earliest(job, hopeful, self._victims.cost, before, leaving_from)
        if found and (waited_for := self._waited_for(found, may_clear_on)):
            since = now if job.reservation else self._pool.queue.owed_since(job)
            limit = max(unsaved.limit(attempt, since, policy, now) for attempt in waited_for)
            found.deadline = max(
                limit, *(attempt.preemptible_at(now) for attempt in self._leaving(found, may_clear_on))
            )
            found.due, found.waits_for_saves = min(found.due, found.deadline), True
        return found

    def _leaving(self, reservation: Reservation, may_clear_on: MayClearOn) -> list[Attempt]:
        each, estimates = reservation.job.request.each, self._victims.estimates
        on_nodes = [estimates.must_leave(node, each, inf, may_clear_on(node)) for node in reservation.nodes]
        return list({attempt: None for leaving in on_nodes if leaving for attempt in leaving.attempts})

    def _waited_for(self, reservation: Reservation, may_clear_on: MayClearOn) -> list[Attempt]:
        """The attempts in the reservation's way that have to save before they are stopped."""
        policy = self._pool.policy
        there = {attempt for node in reservation.nodes for attempt in node.attempts}
        if not any(unsaved.is_waited_for(attempt, policy) for attempt in there):
            return []
        return [
            attempt for attempt in self._leaving(reservation, may_clear_on) if unsaved.is_waited_for(attempt, policy)
        ]

    def revised(self, held: Reservation, nodes: Iterable[Node]) -> Reservation | None:
        """A sooner reservation among these nodes, or a new estimate for the present one. The deadline never slips."""
        job, now, guess = held.job, self._now, held
        if held.waits_for_saves and (own := self._earliest(job, self._hopeful(job, held.nodes), inf, None)):
            within_limits = self._within_limits_at(job, self._ready_to_stop)
            guess = timing.not_before(own, held.deadline if within_limits is None else within_limits) or held
        # Even while the time for a gang's last node is a guess, it trades its other nodes for ones that are free.
        found = self.earliest(job, nodes, before=min(guess.due + 1, held.deadline))
        if found and found.due >= guess.due and set(found.nodes) == set(held.nodes):
            found = None
        if found and found.deadline > held.deadline and not held.waits_for_saves:
            found = None  # Keeping the promise there might destroy unsaved work that nobody had waited for.
        if found is None and guess is not held and (guess.due < held.due or held.due <= now < held.deadline):
            found = guess
        if found and found.deadline >= held.deadline:
            found.due = min(found.due, held.deadline)
            found.deadline, found.waits_for_saves = held.deadline, held.waits_for_saves
        return found

    def at_their_last_save(self, held: Reservation) -> list[Attempt]:
        """The attempts in the way that have just made their last save before the reservation is due.

        Attempts save at different times, so each must be stopped at its own best moment. None is stopped while the
        reservation also waits for work whose next save is unknown.
        """
        policy, now = self._pool.policy, self._now
        waited_for = self._waited_for(held, self._may_clear_on(held.job, None))
        self._victims.expect_saves(waited_for)
        if held.due <= now or not all(attempt.span(now) for attempt in waited_for):
            return []
        return [
            attempt
            for attempt in waited_for
            if attempt not in self._pool.protected
            and unsaved.is_cheap(attempt, policy, now)
            and (unsaved.next_save(attempt, now + attempt.slack, now) or 0) > held.due
        ]

    def replacement(self, job: Job) -> Reservation | None:
        """Replace a reservation that has lost a node. As it was promised, fair share and headroom give way."""
        nodes, unsaved_limit = self._pool.nodes.values(), self._pool.policy.unsaved_limit
        if (within_limits := self._within_limits_at(job, self._ready_to_stop)) is None:
            within_limits = max(self._within_limits_at(job, self._anyone) or self._now, self._now + unsaved_limit)
        for closed in (self._closed_to(job), ()):
            hopeful = self._hopeful(job, (node for node in nodes if node not in closed))
            found = self._earliest(job, hopeful, inf, self._unshielded(job))
            if found and timing.not_before(found, within_limits):
                return found
        return None

    @lazy
    def _unreserved(self) -> list[Node]:
        nodes, in_service = self._pool.nodes.values(), NodeState.READY
        return [node for node in nodes if not (node.reservation or node.cleared_for) and node.state is in_service]

    @lazy
    def _lasting(self) -> set[Attempt]:
        """The attempts that cannot be stopped, and may outlast any minimum runtime. No reservation waits for them."""
        horizon = self._now + self._pool.policy.max_min_runtime
        return {attempt for attempt in self._pool.exempt if attempt.preemptible_at(self._now) > horizon}

    def _within_limits_at(self, job: Job, candidates: Callable[[Job], list[Attempt]]) -> int | None:
        """When enough of the candidates will be preemptible for the job to fit under `max_gpus`."""
        pool, now = self._pool, self._now
        if not pool.ledger.budget(job.request.budget).max_gpus:
            return now
        near = (attempt for attempt in candidates(job) if attempt not in self._lasting)
        going = limits.victims(pool, job, sorted(near, key=lambda attempt: attempt.preemptible_at(now)))
        return None if going is None else max([now, *(attempt.preemptible_at(now) for attempt in going)])

    def _outranked(self, job: Job) -> list[Attempt]:
        """The attempts that the job can count on stopping once their minimum runtimes are over."""
        ledger = self._pool.ledger
        account = ledger.payer(job.request, True)
        behind = self._fair_share.behind(job).branches
        funded = (*(attempt for branch in behind for attempt in branch.staying), *overtakers(self._pool, job, account))
        prompt = (
            a for a in funded if not (unsaved.is_waited_for(a, self._pool.policy) or self._minimums.shield(a, job))
        )
        return [*ledger.spare.staying, *prompt]

    def _anyone(self, _: Job) -> list[Attempt]:
        return [*self._pool.ledger.spare.staying, *self._pool.ledger.funded.staying]

    def _ready_to_stop(self, job: Job) -> list[Attempt]:
        """Anyone's attempts that can be stopped after their minimum runtimes without waiting for a save."""
        return [a for a in self._anyone(job) if not unsaved.is_waited_for(a, self._pool.policy)]

    def _with_room_under_limits(self, reservation: Reservation, found: Placement) -> Placement | None:
        """Add the victims that `max_gpus` requires. Unsaved work is stopped for that only at the deadline."""
        pool, job, now = self._pool, reservation.job, self._now
        if not pool.ledger.budget(job.request.budget).max_gpus:
            return found
        funded = (a for a in pool.ledger.funded.preemptible if unsaved.is_cheap(a, pool.policy, now))
        cheap = sorted(filter(self._unshielded(job), (*pool.ledger.spare.preemptible, *funded)), key=self._victims.cost)
        if (victims := limits.victims(pool, job, cheap, found.victims)) is not None:
            return Placement(found.nodes, victims)
        return found if reservation.deadline <= now else None

    def clearing(self, reservation: Reservation, may_clear: MayClear | None = None) -> Placement | None:
        """Victims on the nodes of a reservation that is due. Unsaved work is among them only at its deadline."""
        pool, job, now = self._pool, reservation.job, self._now
        on_nodes = {attempt: None for node in reservation.nodes for attempt in node.attempts}
        candidates = list(filter(may_clear, (a for a in on_nodes if a.staying and a not in pool.protected)))
        cheap = [a for a in candidates if not a.funded or unsaved.is_cheap(a, pool.policy, now)]
        tiers = [cheap]
        if self._minimums.covering:
            tiers = [
                [a for a in cheap if not self._minimums.shield(a, job)],
                list(filter(self._unshielded(job), cheap)),
            ]
        if reservation.deadline <= now:
            tiers += [list(filter(self._unshielded(job), candidates)), candidates]
        nodes = {node.name: node for node in reservation.nodes}
        for tier in tiers:
            if found := find_victims(pool, job.request, tier, nodes, self._victims.cost):
                return self._with_room_under_limits(reservation, found)
        return None

    def _may_clear(self, job: Job) -> MayClear:
        """Besides work that is behind the job, smaller jobs make way, because they can fit elsewhere and it cannot."""
        pool, bulk = self._pool, job.request.bulk
        unshielded, narrow = self._unshielded(job), pool.scopes.narrow(job.request)

        def makes_way(attempt: Attempt) -> bool:
            """Naming a node must not be a way to restart a service that no other job of this size could stop."""
            is_service = attempt.bulk >= bulk and attempt in self._minimums.covering
            return not is_service and self.rationing.may_push_aside(job, attempt)

        behind = self._fair_share.behind
        known: dict[Attempt, bool] = {}  # A gang comes up on each of its nodes.

        def may_clear(attempt: Attempt) -> bool:
            if (may := known.get(attempt)) is None:
                may = known[attempt] = unshielded(attempt) and (
                    not attempt.funded
                    or (makes_way(attempt) if narrow else attempt.bulk < bulk)
                    or not behind(job).branches.keys().isdisjoint(pool.ledger.payer(attempt, True).lineage)
                )
            return may

        return may_clear

    def _may_clear_on(self, job: Job, elsewhere: MayClear | None) -> MayClearOn:
        """On the nodes that the job has reserved already, the fair-share order no longer counts."""
        held, unshielded = job.reservation, self._unshielded(job)
        return lambda node: unshielded if held and node.reservation is held else elsewhere

    def _unshielded(self, job: Job) -> MayClear:
        """Tests that no `min_gpus` protects an attempt. That protection lapses if the job could fit nowhere else."""
        lasting = self._lasting
        if not (shielded := {attempt for attempt in self._minimums.covering if self._minimums.shield(attempt, job)}):
            return lambda attempt: attempt not in lasting
        each, fixed = job.request.each, shielded | lasting
        elsewhere = [
            node
            for node in allowed_among(job.request, list(self._pool.nodes.values()))
            if node.state is NodeState.READY
            and node.room_without([a for a in node.attempts if a.staying and a not in fixed]).covers(each)
        ]
        fits_elsewhere = are_enough(job.request, elsewhere)
        return lambda attempt: attempt not in lasting and not (fits_elsewhere and attempt in shielded)
