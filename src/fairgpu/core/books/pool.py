"""The state of one pool. Nothing is decided here: each method records one fact in its room, queue and ledger."""

from bisect import insort
from collections.abc import Iterator, Mapping
from math import inf

from fairgpu.core import unsaved
from fairgpu.core.books.accounts import Meter
from fairgpu.core.books.ledger import Holder, Ledger
from fairgpu.core.books.queue import Queue
from fairgpu.core.books.room import Room
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.constraints import Scopes, allowed_among, count_covering
from fairgpu.core.model import Attempt, Job, NodeState, Reservation
from fairgpu.core.node import Node
from fairgpu.core.policy import Policy
from fairgpu.spec import Request, Resources


class Pool:
    def __init__(self, name: str, policy: Policy, tree: BudgetTree, pools: Mapping[str, "Pool"]) -> None:
        self._pools = pools  # An engine may give one attempt the nodes of several pools.
        self.name = name  # Nodes and requests refer to the pool by this name.
        self.policy = policy  # All pools have the same policy.
        self.tree = tree  # All pools have the same budgets, although a budget's share may differ between pools.
        self.nodes: dict[str, Node] = {}  # Every node of the pool is here, whether or not it is in service.
        self.capacity = Meter(policy.window)  # The meter counts the GPUs that are installed.
        self.room = Room()  # The nodes in service are indexed here by the room on them.
        self.scopes = Scopes(self.nodes)  # It knows the nodes that each constraint leaves.
        self.ledger = Ledger(name, policy, tree)  # The ledger has what each budget and user holds and has used.
        self.queue = Queue(self.ledger, policy)  # Eligible jobs wait in the queue unless they have a reservation.
        self.reservations: dict[Reservation, None] = {}  # These reservations are on the pool's nodes.
        self.protected: dict[Attempt, int] = {}  # Each attempt within its minimum runtime is mapped to the end of it.
        self.exempt: dict[Attempt, None] = {}  # No planner may stop these attempts. They count as protected too.
        self.save_delays: dict[Attempt, int] = {}  # The ledger has counted each staying attempt with this save delay.
        self.closing: dict[Node, None] = {}  # These nodes have a maintenance window.
        self.opened: dict[Node, None] = {}  # These nodes may have more room than they had at the last plan.
        self.reshaped = True  # The state, capacity or exclusiveness of some node may have changed since then.

    def set_budgets(self, tree: BudgetTree) -> None:
        self.tree = tree
        self.ledger.set_budgets(tree)
        self.open_all()

    def open_all(self) -> None:
        """Have the planner look at everything again."""
        self.opened = dict.fromkeys(self.nodes.values())
        self.queue.freshen_all()

    def planned(self) -> None:
        """Note that the planner has seen everything that was new."""
        self.reshaped = False
        self.opened.clear()
        self.queue.fresh.clear()

    def nodes_of(self, attempt: Attempt) -> list[Node]:
        if attempt.exempt:  # Some of its nodes may be in other pools, or unknown.
            return [pool.nodes[name] for name in attempt.slots for pool in self._pools.values() if name in pool.nodes]
        return [self.nodes[name] for name in attempt.slots]

    def queue_order(self, now: int, user: str | None = None) -> Iterator[Job]:
        """The queued jobs, for showing to people. Every placement shifts the order, so only its head is exact."""
        reserved = (reservation.job for reservation in sorted(self.reservations, key=lambda r: r.due))
        yield from (job for job in reserved if user in (None, job.request.user))
        yield from self.queue.in_order(now, user)

    def count_ahead(self, job: Job, now: int) -> int:
        """The number of jobs before this one in `queue_order`."""
        if job.reservation:
            return next(place for place, other in enumerate(self.queue_order(now)) if other is job)
        return len(self.reservations) + self.queue.count_before(job, now)

    # Nodes

    def suitable_nodes(self, request: Request) -> int:
        """How many nodes in service the job may use and would fit on. None count while one that it needs does not."""
        each, allowed, required = request.each, request.allowed, request.including
        if required and count_covering(self.scopes.of(required).in_service, each) < len(required):
            return 0
        if allowed is None:
            exclusive = count_covering(self.room.exclusive, each) if self.room.exclusive else 0
            return count_covering(self.room.shapes, each) - exclusive
        return count_covering(self.scopes.of(allowed).in_service, each)

    def obtainable_nodes(self, request: Request) -> list[Node]:
        """The nodes that the job may use, and on which as many GPUs as it needs are free or preemptible."""
        nodes = self.room.obtainable(request.each.gpus)
        return allowed_among(request, nodes) if request.allowed is not None or self.room.exclusive else nodes

    def add_node(self, node: Node, at: int) -> None:
        self.nodes[node.name] = node
        self.scopes.forget()
        self.capacity.change(at, node.installed.gpus)
        self.room.add(node)
        self.opened[node] = None

    def remove_node(self, node: Node, at: int) -> None:
        del self.nodes[node.name]
        self.scopes.forget()
        self.capacity.change(at, -node.installed.gpus)
        self.room.remove(node)
        self.opened.pop(node, None)
        self.closing.pop(node, None)

    def update_node(self, node: Node, installed: Resources, taken: Resources, state: NodeState, at: int) -> None:
        self.reshaped = True
        self.scopes.forget()
        if installed.gpus != node.installed.gpus:
            self.capacity.change(at, installed.gpus - node.installed.gpus)
        self.room.remove(node)
        capacity = Resources(*(max(amount, 0) for amount in installed.minus(taken).minus(Resources(len(node.aside)))))
        growth = capacity.minus(node.capacity)
        # Other people's work may come and go many times a second, mostly without mattering to any job of ours.
        kinds = zip(growth, node.free, node.room, self.queue.largest_request, strict=True)
        if growth.gpus > 0 or any(more > 0 and min(free, room) < need for more, free, room, need in kinds):
            self.opened[node] = None
        node.installed, node.taken, node.capacity, node.state = installed, taken, capacity, state
        node.free, node.room = node.free.plus(growth), node.room.plus(growth)
        self.room.add(node)

    def set_exclusive(self, node: Node, exclusive: bool) -> None:
        self.room.remove(node)
        node.exclusive, self.reshaped = exclusive, True
        self.room.add(node)
        self.open_all()

    def set_aside(self, node: Node, at: int) -> None:
        """Update the room after the node's outsiders or retired devices have changed."""
        self.room.remove(node)
        node.set_aside(node.retired.union(node.outsiders))
        self.room.add(node)
        self.update_node(node, node.installed, node.taken, node.state, at)
        self.open_all()

    def set_maintenance(self, node: Node, opens: int | None) -> None:
        node.maintenance, node.maintenance_cutoff = opens, inf if opens is None else opens - self.policy.max_grace
        self.closing[node] = None
        if opens is None:
            del self.closing[node]

    # Reservations

    def reserve(self, reservation: Reservation) -> None:
        reservation.job.reservation = reservation
        self.reservations[reservation] = None
        for node in reservation.nodes:
            if reservation.cleared:
                insort(node.cleared_for, reservation, key=lambda r: r.due)
            else:
                node.reservation = reservation
        self._count_reservation(reservation, 1)

    def unreserve(self, reservation: Reservation) -> None:
        reservation.job.reservation = None
        del self.reservations[reservation]
        for node in reservation.nodes:
            if reservation.cleared:
                node.cleared_for.remove(reservation)
            else:
                node.reservation = None
        self._count_reservation(reservation, -1)
        self._open(reservation.nodes)

    # An attempt goes through `hold`, perhaps `unprotect`, then `mark_leaving`, and at last `release`.

    def hold(self, attempt: Attempt) -> None:
        attempt.exempt = attempt.job.watched or not attempt.slots.keys() <= self.nodes.keys()
        attempt.debug &= not attempt.exempt
        for node in self.nodes_of(attempt):
            node.enter(attempt)
            self._count_room(node, attempt, -1)
        self.ledger.enter(attempt)
        self._count_against_limits(attempt, 1)
        if attempt.exempt:
            for pool in self._hosts(attempt):
                pool.exempt[attempt], pool.protected[attempt] = None, attempt.protected_until
        elif attempt.funded:
            self.protected[attempt] = attempt.protected_until
            if attempt.debug:
                self._count_debug(attempt, attempt.start, 1)
        self._count_staying(attempt, 1)

    def withdraw(self, attempt: Attempt) -> None:
        """Take a live attempt out of the books and refund all its charges, as if it had never been held."""
        start, centigpus = attempt.start, attempt.centigpus
        if attempt.notice is None:
            self.mark_leaving(attempt, start)
        elif attempt.debug:
            left_lane = min(attempt.notice, attempt.protected_until)
            self.ledger.budget(attempt.budget).debugged.add_span(start, left_lane, -centigpus)
        self.release(attempt, start if attempt.demoted is None else attempt.demoted)
        if attempt.demoted is not None:
            self.ledger.open_account(attempt, True).used.add_span(start, attempt.demoted, -centigpus)

    def postpone(self, attempt: Attempt, start: int) -> None:
        """Charge an attempt that is still starting from a later time."""
        for at, sign in ((attempt.start, -1), (start, 1)):
            self.ledger.charge(attempt, attempt.funded, at, sign * attempt.centigpus)
            if attempt.debug and attempt in self.protected:
                self._count_debug(attempt, at, sign)
        attempt.start = start

    def protect(self, attempt: Attempt) -> None:
        """Move the end of the attempt's protection, which counts from when it began to run."""
        if self.protected[attempt] != attempt.protected_until:
            self._count_staying(attempt, -1)
            self.protected[attempt] = attempt.protected_until
            self._count_staying(attempt, 1)

    def unprotect(self, attempt: Attempt, at: int) -> None:
        if attempt in self.protected:
            self._count_staying(attempt, -1)
            self._end_protection(attempt, at)
            self._count_staying(attempt, 1)
            self._open(self.nodes_of(attempt))

    def saved(self, attempt: Attempt) -> None:
        """Count the attempt anew after it has saved or shown how it saves, since it may now be cheap to stop."""
        if attempt in self.save_delays:
            if self.save_delays[attempt] != self._save_delay(attempt):
                self._count_staying(attempt, -1)
                self._count_staying(attempt, 1)
            if attempt not in self.protected:
                self._open(self.nodes_of(attempt))

    def demote(self, attempt: Attempt, at: int) -> None:
        """An unprotected funded attempt carries on as spare work."""
        self._count_staying(attempt, -1)
        attempt.demoted, attempt.funded = at, False
        self._count_staying(attempt, 1)
        self.ledger.demote(attempt, at)
        self._open(self.nodes_of(attempt))

    def mark_leaving(self, attempt: Attempt, at: int) -> None:
        """Count the attempt's GPUs as room that may be promised to others, although they are not free yet."""
        if attempt.debug and attempt not in self.protected and at < attempt.protected_until:
            # The end was reported late, so the attempt left the debug lane sooner than was counted.
            self._count_debug(attempt, attempt.protected_until, 1)
            self._count_debug(attempt, at, -1)
        self._count_staying(attempt, -1)
        if attempt in self.protected:
            self._end_protection(attempt, at)
        for node in (nodes := self.nodes_of(attempt)):
            self._count_room(node, attempt, 1)
        self._open(nodes)

    def release(self, attempt: Attempt, at: int) -> None:
        """Free the GPUs of an attempt that was marked as leaving, and is now known to be gone."""
        nodes = self.nodes_of(attempt)
        for node in nodes:
            contested = node.contested
            node.leave(attempt)
            node.revise()
            if contested:  # A shared device may have a gap again.
                self._pools[node.pool].room.update(node)
        for pool in self._hosts(attempt) if attempt.exempt else ():
            del pool.exempt[attempt]
            pool.protected.pop(attempt, None)
        attempt.exempt = False
        self.ledger.charge(attempt, attempt.funded, at, -attempt.centigpus)
        self.ledger.charge_cpus(attempt)
        self._count_against_limits(attempt, -1)
        self._open(nodes)

    # These methods keep the sums in step. A sign of 1 adds to them, and -1 takes away.

    def _count_reservation(self, reservation: Reservation, sign: int) -> None:
        request = reservation.job.request
        if reservation.cleared:
            self._add_room(reservation.nodes, request.each, -sign)
        self.ledger.count_reserved(reservation.job, sign)
        if not reservation.debug and (save_delay := unsaved.save_delay(reservation.job, self.policy)):
            self.ledger.count_save_delay(request, save_delay, sign)
        self._count_against_limits(request, sign)
        if reservation.debug:
            self.ledger.count_debugging(request, sign)

    def _count_staying(self, attempt: Attempt, sign: int) -> None:
        until = self.protected.get(attempt)
        self.ledger.count_staying(attempt, until, sign)
        save_delay = (
            self.save_delays.setdefault(attempt, self._save_delay(attempt))
            if sign > 0
            else self.save_delays.pop(attempt)
        )
        if save_delay:
            self.ledger.count_save_delay(attempt, save_delay, sign)
        preemptible = until is None and not attempt.exempt
        for node in self.nodes_of(attempt):
            if not (preemptible or attempt.each.fraction or attempt.uneven):
                node.revise()
                continue
            if not (each := node.attempts[attempt]).fraction:
                node.preemptible_gpus += sign * each.gpus * preemptible
            elif sign > 0:
                node.fractional[attempt] = preemptible
            else:
                del node.fractional[attempt]
            self._pools[node.pool].room.update(node)

    def _end_protection(self, attempt: Attempt, at: int) -> None:
        del self.protected[attempt]
        if attempt.debug:
            self._count_debug(attempt, min(at, attempt.protected_until), -1)

    def _count_room(self, node: Node, attempt: Attempt, sign: int) -> None:
        each = node.attempts[attempt]
        node.room = node.room.plus(each) if sign > 0 else node.room.minus(each)
        if node.aside and not node.aside.isdisjoint(attempt.slots[node.name]):
            node.count_aside(attempt, staying=sign < 0)
        self._pools[node.pool].room.update(node)

    def _hosts(self, attempt: Attempt) -> set["Pool"]:
        return {self, *(self._pools[node.pool] for node in self.nodes_of(attempt))}

    def _save_delay(self, attempt: Attempt) -> int:
        waited_for = attempt.funded and not (attempt.may_lose_work or attempt.exempt)
        return unsaved.save_delay(attempt.job, self.policy) if waited_for else 0

    def _count_against_limits(self, holder: Holder, sign: int) -> None:
        self.ledger.count_against_limits(holder, sign)
        if sign * holder.centigpus < 0 and self.ledger.budget(holder.budget).max_gpus:
            self.queue.freshen_all()

    def _count_debug(self, attempt: Attempt, at: int, sign: int) -> None:
        self.ledger.count_debugging(attempt, sign)
        self.ledger.budget(attempt.budget).debugged.change(at, sign * attempt.centigpus)

    def _add_room(self, nodes: list[Node], each: Resources, sign: int) -> None:
        for node in nodes:
            node.room = node.room.plus(each) if sign > 0 else node.room.minus(each)
            self.room.update(node)

    def _open(self, nodes: list[Node]) -> None:
        for node in nodes:
            self._pools[node.pool].opened[node] = None
