"""The state of one pool: its nodes, queue, attempts, reservations and accounts, with their indexes.

Nothing is decided here. Each method records one fact and keeps every sum and index in step with it.
"""

from bisect import insort
from collections import Counter, defaultdict
from math import inf

from fairgpu.core.accounts import Account, Line
from fairgpu.core.budgets import BudgetTree
from fairgpu.core.ledger import Meter
from fairgpu.core.model import Attempt, Job, Node, NodeState, Request, Reservation, Resources
from fairgpu.core.policy import Policy
from fairgpu.units import HOUR, WHOLE


class Pool:
    def __init__(self, name: str, policy: Policy, tree: BudgetTree) -> None:
        self.name = name
        self.policy = policy
        self.nodes: dict[str, Node] = {}
        self.capacity = Meter(policy.window)  # GPUs installed
        self.funded = Account(policy)
        self.spare = Account(policy)
        self.queued: dict[Job, Line] = {}  # without those that have a reservation
        self.debug_lines: dict[Line, None] = {}
        self.lines_by_need: dict[tuple[int, int], dict[Line, None]] = {}  # by GPUs per node and contract
        self.reservations: dict[Reservation, None] = {}
        self.protected: dict[Attempt, int] = {}  # until when
        self.debugging: Counter[str] = Counter()  # centigpus in the debug lane, by user

        self.shapes: Counter[Resources] = Counter()  # the capacities of the nodes in service
        self.by_room: defaultdict[int, dict[Node, None]] = defaultdict(dict)  # nodes in service, by GPUs of room
        self.by_reach: defaultdict[int, dict[Node, None]] = defaultdict(dict)  # by room and unprotected GPUs
        self.closing: dict[Node, None] = {}  # those with a maintenance window
        self.idle_gpus = 0  # the sum of that room
        self.idle_centigpus = 0  # likewise, with the gaps on shared devices
        self.shared_gpus = 0
        # What is new since the last plan, so that the planner need not look at everything.
        self.opened: dict[Node, None] = {}
        self.fresh: dict[Line, None] = {}
        self._hungriest = Resources()  # the most of each kind that a queued job has asked of a node

        self._budgets: dict[str, Account] = {}
        self.set_budgets(tree)

    # Accounts

    def set_budgets(self, tree: BudgetTree) -> None:
        self.tree = tree
        for account in self._budgets.values():
            account.budget = None
        for budget in tree:
            account = self.budget(budget.path)
            account.budget, account.share, account.min_gpus = budget, budget.share_in(self.name), budget.min_gpus
            account.claim = tree.claim(budget.path, self.name)
            lineage = tree.lineage(budget.path)
            account.max_gpus = [(self.budget(b.path), b.max_gpus * WHOLE) for b in lineage if b.max_gpus is not None]
            account.preempt_after = max(b.preempt_after for b in lineage)
        self.capped = {
            self.budget(b.path): round(b.max_gpu_hours * HOUR) * WHOLE for b in tree if b.max_gpu_hours is not None
        }
        for account in self._budgets.values():
            account.spent &= account in self.capped
        self.open_all()

    def budget(self, path: str) -> Account:
        if path not in self._budgets:
            parent, _, name = path.rpartition("/")
            self._budgets[path] = (self.budget(parent) if parent else self.funded).child(name)
        return self._budgets[path]

    def payer(self, request: Request, funded: bool) -> Account:
        return (self.budget(request.budget) if funded else self.spare).child("@" + request.user)

    def can_fund(self, request: Request) -> bool:
        return request.min_runtime > 0 and all(a.share and not a.spent for a in self.budget(request.budget).lineage)

    def charge(self, request: Request, funded: bool, at: int, centigpus: int) -> None:
        for account in self.payer(request, funded).lineage:
            account.used.change(at, centigpus)

    def want(self, request: Request, at: int, centigpus: int) -> None:
        for account in self.budget(request.budget).lineage:
            account.wanted.change(at, centigpus)

    def recall(self, attempt: Attempt) -> None:
        """Enter an attempt's past in the ledger: its start, and its demotion and end if it has them."""
        request, centigpus = attempt.charged, attempt.centigpus
        self.charge(request, attempt.contract > 0, attempt.start, centigpus)
        if attempt.demoted is not None:
            self.charge(request, True, attempt.demoted, -centigpus)
            self.charge(request, False, attempt.demoted, centigpus)
        if attempt.end is not None:
            self.charge(request, attempt.funded, attempt.end, -centigpus)
        if attempt.debug and (over := attempt.demoted or attempt.end) is not None:
            left_lane = min(over if attempt.notice is None else attempt.notice, attempt.protected_until)
            debugged = self.budget(request.budget).debugged
            debugged.change(attempt.start, centigpus)
            debugged.change(left_lane, -centigpus)

    # Nodes

    def add_node(self, node: Node) -> None:
        self.nodes[node.name] = node
        self._index(node, 1)
        self.opened[node] = None

    def remove_node(self, node: Node) -> None:
        self._index(node, -1)
        del self.nodes[node.name]
        self.opened.pop(node, None)
        self.closing.pop(node, None)

    def update_node(self, node: Node, installed: Resources, taken: Resources, state: NodeState) -> None:
        self._index(node, -1)
        capacity = Resources(*(max(amount, 0) for amount in installed.minus(taken)))
        growth = capacity.minus(node.capacity)
        # Other people's work may come and go many times a second, mostly without mattering to any job of ours.
        kinds = zip(growth, node.free, node.room, self._hungriest, strict=True)
        if growth.gpus > 0 or any(more > 0 and min(free, room) < need for more, free, room, need in kinds):
            self.opened[node] = None
        node.installed, node.taken, node.capacity, node.state = installed, taken, capacity, state
        node.free, node.room = node.free.plus(growth), node.room.plus(growth)
        self._index(node, 1)

    def set_maintenance(self, node: Node, opens: int | None) -> None:
        node.maintenance, node.last_call = opens, inf if opens is None else opens - self.policy.max_grace
        self.closing[node] = None
        if opens is None:
            del self.closing[node]

    def open_all(self) -> None:
        """Have the planner look at everything again."""
        self.opened = dict.fromkeys(self.nodes.values())
        self.fresh = dict.fromkeys(self.queued.values())

    def nodes_of(self, attempt: Attempt) -> list[Node]:
        return [self.nodes[name] for name in attempt.slots]

    def suitable_nodes(self, each: Resources) -> int:
        return sum(count for capacity, count in self.shapes.items() if capacity.covers(each))

    def node_size(self) -> int:
        return max((capacity.gpus for capacity in self.shapes), default=0)

    def within_reach(self, gpus: int) -> list[Node]:
        """The nodes in service with that many GPUs outside any contract."""
        return [node for reach, nodes in self.by_reach.items() if reach >= gpus for node in nodes]

    def _index(self, node: Node, sign: int) -> None:
        """Take a node out of the indexes before a change, or enter it again after one."""
        if sign > 0 and (node.sharers or node.shared or node.cleared_for):
            node.repack()
        if node.state is NodeState.READY:
            self.shapes[node.capacity] += sign
            idle = sign * max(node.room.gpus, 0)
            self.idle_gpus += idle
            self.idle_centigpus += idle * WHOLE
            for load in node.shared:
                self.shared_gpus += sign
                self.idle_centigpus += sign * (WHOLE - load)
            if sign > 0:
                self.by_room[node.room.gpus][node] = None
                self.by_reach[node.reach][node] = None
            else:
                del self.by_reach[node.reach][node]
                del self.by_room[node.room.gpus][node]
                if not self.shapes[node.capacity]:
                    del self.shapes[node.capacity]

    def _add_room(self, nodes: list[Node], each: Resources, sign: int) -> None:
        for node in nodes:
            self._index(node, -1)
            node.room = node.room.plus(each) if sign > 0 else node.room.minus(each)
            self._index(node, 1)

    def _open(self, nodes: list[Node]) -> None:
        self.opened.update(dict.fromkeys(nodes))

    # The queue

    def is_debug(self, job: Job) -> bool:
        """Whether its first attempt may use the debug lane."""
        return job.request.nodes == 1 and 0 < job.contract <= self.policy.debug_runtime

    def enqueue(self, job: Job) -> None:
        request = job.request
        debug = job.attempts == 0 and self.is_debug(job)
        elsewhere = job.stands_for and (job.reserved_elsewhere,)
        shape = (request.budget, request.nodes, request.each, job.contract, debug, elsewhere)
        line = self.queued[job] = self.payer(request, job.funded).open_line(shape)
        line.add(job)
        self._hungriest = Resources(*map(max, self._hungriest, request.each))
        self.lines_by_need.setdefault((request.each.gpus, job.contract), {})[line] = None
        if line.jobs[0] is job:
            self.fresh[line] = None
        if debug:
            self.debug_lines[line] = None

    def dequeue(self, job: Job) -> None:
        line = self.queued.pop(job)
        line.remove(job)
        if not line.jobs:
            line.account.close_line(line)
            need = (job.request.each.gpus, job.contract)
            del self.lines_by_need[need][line]
            if not self.lines_by_need[need]:
                del self.lines_by_need[need]
            self.fresh.pop(line, None)
            self.debug_lines.pop(line, None)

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

    def _count_reservation(self, reservation: Reservation, sign: int) -> None:
        job = reservation.job
        request, centigpus = job.request, sign * job.request.centigpus
        if reservation.cleared:
            self._add_room(reservation.nodes, request.each, -sign)
        for account in self.payer(request, job.funded).lineage:
            account.centigpus += centigpus
            account.reserved_time += centigpus * job.contract
        self._count_all_gpus(request, centigpus)
        if reservation.debug:
            self.debugging[request.user] += centigpus

    # Attempts: hold, then perhaps unprotect, then perhaps dismiss, then release

    def hold(self, attempt: Attempt) -> None:
        request, nodes = attempt.job.request, self.nodes_of(attempt)
        for node in nodes:
            node.free = node.free.minus(_held_alone(node, attempt))
            node.attempts[attempt] = None
        self._add_room(nodes, request.each, -1)
        self.recall(attempt)
        self._count_all_gpus(request, attempt.centigpus)
        if attempt.funded:
            self.protected[attempt] = attempt.protected_until
            if attempt.debug:
                self._count_debug(attempt, attempt.start, 1)
        self._count_staying(attempt, 1)

    def protect(self, attempt: Attempt) -> None:
        """Its contract now ends at another time."""
        self._count_staying(attempt, -1)
        self.protected[attempt] = attempt.protected_until
        self._count_staying(attempt, 1)

    def unprotect(self, attempt: Attempt, at: int) -> None:
        if attempt in self.protected:
            self._count_staying(attempt, -1)
            del self.protected[attempt]
            self._count_staying(attempt, 1)
            self._open(self.nodes_of(attempt))
            if attempt.debug:
                self._count_debug(attempt, min(at, attempt.protected_until), -1)

    def demote(self, attempt: Attempt, at: int) -> None:
        """An unprotected funded attempt carries on as spare work."""
        self._count_staying(attempt, -1)
        attempt.demoted = at
        self._count_staying(attempt, 1)
        self.charge(attempt.job.request, True, at, -attempt.centigpus)
        self.charge(attempt.job.request, False, at, attempt.centigpus)
        self._open(self.nodes_of(attempt))

    def dismiss(self, attempt: Attempt, at: int) -> None:
        """It is leaving. Its GPUs count as room, but are not free yet."""
        self.unprotect(attempt, at)
        self._count_staying(attempt, -1)
        self._add_room(self.nodes_of(attempt), attempt.job.request.each, 1)
        self._open(self.nodes_of(attempt))

    def release(self, attempt: Attempt, at: int) -> None:
        """A dismissed attempt is known to be gone."""
        request, nodes = attempt.job.request, self.nodes_of(attempt)
        for node in nodes:
            del node.attempts[attempt]
            node.free = node.free.plus(_held_alone(node, attempt))
        self.charge(request, attempt.funded, at, -attempt.centigpus)
        self._count_all_gpus(request, -attempt.centigpus)
        self._open(nodes)

    def _count_staying(self, attempt: Attempt, sign: int) -> None:
        centigpus, until = sign * attempt.centigpus, self.protected.get(attempt)
        for account in self.payer(attempt.job.request, attempt.funded).lineage:
            account.centigpus += centigpus
            if sign > 0:
                account.staying[attempt] = None
            else:
                del account.staying[attempt]
            if until is not None:
                account.protected_centigpus += centigpus
                account.protected_until += centigpus * until
            else:
                account.yielding_centigpus += centigpus
                if sign > 0:
                    account.yielding[attempt] = None
                else:
                    del account.yielding[attempt]
        each = attempt.job.request.each
        for node in self.nodes_of(attempt) if until is None or each.fraction else ():
            self._index(node, -1)
            if not each.fraction:
                node.yielding_gpus += sign * each.gpus
            elif sign > 0:
                node.sharers[attempt] = until is None
            else:
                del node.sharers[attempt]
            self._index(node, 1)

    def _count_all_gpus(self, request: Request, centigpus: int) -> None:
        for account in self.budget(request.budget).lineage:
            account.all_centigpus += centigpus
            if centigpus < 0 and account.budget and account.budget.max_gpus is not None:
                self.fresh.update(dict.fromkeys(self.queued.values()))

    def _count_debug(self, attempt: Attempt, at: int, sign: int) -> None:
        request = attempt.job.request
        self.debugging[request.user] += sign * attempt.centigpus
        self.budget(request.budget).debugged.change(at, sign * attempt.centigpus)


def _held_alone(node: Node, attempt: Attempt) -> Resources:
    """What an attempt holds that those on the node do not: a shared device counts for the first in and the last out."""
    each, devices = attempt.job.request.each, attempt.slots[node.name]
    if each.fraction and all(other.slots[node.name] != devices for other in node.attempts):
        return each._replace(gpus=1)
    return each
