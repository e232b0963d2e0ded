"""Hadoop's Fair Scheduler: queues compared by what they hold now, and preemption for those that stay starved."""

from collections import Counter
from collections.abc import Iterator
from heapq import heapify, heappop, heapreplace
from math import inf

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt, Job
from fairgpu.core.node import Node
from fairgpu.core.planning.placement import Allowed, Placement
from fairgpu.sim.policies.baseline import Baseline, Shape, in_service, in_turn, shape_of
from fairgpu.spec import Request
from fairgpu.units import MINUTE, WHOLE

MIN_SHARE_TIMEOUT = MINUTE
FAIR_SHARE_TIMEOUT = 5 * MINUTE
FAIR_SHARE_THRESHOLD = 0.5


class HadoopPlanner(Baseline):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._queues = [pool.ledger.budget(leaf.path) for leaf in pool.tree.leaves()]
        self._shares: dict[Account, float] = {}
        self._shares_for: tuple[int, list[Account]] | None = None
        self._starved_since: dict[tuple[Account, int], int] = {}  # The key is a queue and a kind of timeout.

    def placements(self) -> Iterator[tuple[Job, Placement]]:
        self._update_shares()
        owed = self._overdue()
        if self.may_place_more(by_preempting=bool(owed)):
            yield from self._serve(owed)
            self._overdue()  # A queue that was just served starts its timeouts afresh.

    def _serve(self, owed: dict[Account, float]) -> Iterator[tuple[Job, Placement]]:
        pool = self.pool
        reserved: set[Node] = set()
        misfits: set[tuple[Shape, bool]] = set()

        def allowed(node: Node) -> bool:
            return node not in reserved and in_service(node)

        for root in (pool.ledger.funded, pool.ledger.spare):
            if not pool.room.idle_gpus and not owed:
                return
            for job in _in_order(root):
                request, queue = job.request, pool.ledger.budget(job.request.budget)
                preempts = job.funded and queue.gpus < owed.get(queue, 0)
                may_reserve = not reserved and job.funded and queue.gpus + request.size <= self._shares[queue]
                if ((shape_of(request), preempts) in misfits and not may_reserve) or self.over_max_gpus(request):
                    continue
                placement = self._preempt(request, allowed) if preempts else self.fit(request, allowed=allowed)
                if placement:
                    yield job, placement
                    if not pool.room.idle_gpus and not owed:
                        return
                    continue
                misfits.add((shape_of(request), preempts))
                if may_reserve:
                    reserved.update(self._emptiest(request))

    def _emptiest(self, request: Request) -> list[Node]:
        """Nodes to reserve for a job that does not fit, or smaller jobs would take each GPU as it came free."""
        nodes = [node for node in self.pool.nodes.values() if in_service(node) and node.capacity.covers(request.each)]
        nodes.sort(key=lambda node: -node.room.gpus)
        return nodes[: request.nodes] if len(nodes) >= request.nodes else []

    # Shares and starvation

    def _update_shares(self) -> None:
        gpus = sum(capacity.gpus * count for capacity, count in self.pool.room.shapes.items())
        active = [queue for queue in self._queues if queue.wanted.level]
        if self._shares_for != (gpus, active):
            self._shares_for = gpus, active
            self._shares = fair_shares(self.pool.ledger.funded, gpus)

    def _overdue(self) -> dict[Account, float]:
        """The queues that have been starved for too long, each with the GPUs that it may preempt its way up to."""
        owed: dict[Account, float] = {}
        before, self._starved_since = self._starved_since, {}
        for queue, share in self._shares.items():
            if not queue.waiting:
                continue
            for timeout, threshold, target in (
                (MIN_SHARE_TIMEOUT, queue.min_gpus, queue.min_gpus),
                (FAIR_SHARE_TIMEOUT, share * FAIR_SHARE_THRESHOLD, share),
            ):
                if queue.gpus < threshold:
                    since = self._starved_since[queue, timeout] = before.get((queue, timeout), self.now)
                    due = since + (_preempt_after(queue) or timeout)
                    if due <= self.now:
                        owed[queue] = max(target, owed.get(queue, 0))
                    else:
                        self.review_by(due)
        return owed

    # Victims

    def _preempt(self, request: Request, allowed: Allowed) -> Placement | None:
        candidates = [a for queue, share in self._shares.items() if queue.gpus > share for a in queue.preemptible]
        while placement := self.fit(request, self.pool.ledger.spare.preemptible, candidates, allowed=allowed):
            immune = self._immune(placement.victims)
            if not immune:
                return placement
            candidates = [attempt for attempt in candidates if attempt not in immune]
        return None

    def _immune(self, victims: list[Attempt]) -> set[Attempt]:
        """The victims whose queue would already be down to its share when their turn came."""
        lost: Counter[Account] = Counter()
        immune = set()
        for victim in victims:
            if victim.funded:
                queue = self.pool.ledger.budget(victim.budget)
                if (queue.centigpus - lost[queue]) / WHOLE <= self._shares[queue]:
                    immune.add(victim)
                lost[queue] += victim.centigpus
        return immune


def _preempt_after(queue: Account) -> int:
    """A queue inherits its timeouts from the nearest ancestor that sets them."""
    return next((a.budget.preempt_after for a in queue.lineage if a.budget and a.budget.preempt_after), 0)


def _score(account: Account) -> float:
    """The lowest goes first. Queues below their minimum share come before the rest, which go by use over weight."""
    minimum = min(account.min_gpus, account.wanted.level / WHOLE)
    return account.gpus / minimum - 1 if account.gpus < minimum else account.gpus / account.share


def _in_order(account: Account) -> Iterator[Job]:
    """Siblings are compared again after each job, since a start changes what they hold."""
    yield from in_turn(account.lines.values())
    heap = [(_score(child), turn, child, _in_order(child)) for turn, child in enumerate(account.waiting)]
    heapify(heap)
    while heap:
        _, turn, child, jobs = heap[0]
        held = child.gpus
        for job in jobs:
            yield job
            if child.gpus != held:
                heapreplace(heap, (_score(child), turn, child, jobs))
                break
        else:
            heappop(heap)


_HALVINGS = 60


def fair_shares(account: Account, gpus: float) -> dict[Account, float]:
    """Hadoop's instantaneous fair shares: the GPUs due to each active leaf under an account that is due `gpus`."""
    active = [child for child in account.children.values() if child.budget and child.wanted.level]
    if not active:
        return {account: gpus} if account.budget else {}
    shares: dict[Account, float] = {}
    for child, part in zip(active, _divide(gpus, active), strict=True):
        shares |= fair_shares(child, part)
    return shares


def _divide(gpus: float, siblings: list[Account]) -> list[float]:
    """Each gets its weight times one ratio, kept between its minimum and maximum. Find the ratio that uses all."""
    terms = [(a.share, a.min_gpus, _max_gpus(a)) for a in siblings]

    def parts(ratio: float) -> list[float]:
        return [min(max(weight * ratio, least), most) for weight, least, most in terms]

    low, high = 0.0, gpus / min(a.share for a in siblings)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if sum(parts(middle)) < gpus else (low, middle)
    # Without rounding, 3.9999999 would put a queue that holds 4 GPUs above its share.
    return [round(part, 6) for part in parts(high)]


def _max_gpus(account: Account) -> float:
    return inf if account.budget is None or account.budget.max_gpus is None else account.budget.max_gpus
