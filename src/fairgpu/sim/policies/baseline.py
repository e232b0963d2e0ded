"""What the models of other schedulers share: a pass over the queue, and holding GPUs for the job that freed them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heapreplace

from fairgpu.core.books.accounts import Line
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt, Event, Job, NodeState, Reservation
from fairgpu.core.node import Node
from fairgpu.core.planning.decisions import Decision, Reserve, Start, Stop
from fairgpu.core.planning.placement import Allowed, Placement, find_free, find_victims, restart_cost
from fairgpu.core.planning.reservation_timing import can_start
from fairgpu.spec import Request, Resources
from fairgpu.units import MINUTE

REVIEW_EVERY = 5 * MINUTE

Shape = tuple[int, Resources]


def in_service(node: Node) -> bool:
    return node.state is NodeState.READY


def shape_of(request: Request) -> Shape:
    return request.nodes, request.each


class Baseline(ABC):
    """A planner for one pool. A model says only who starts where, in `placements`."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self.now = 0
        self.reviewing = False  # Time alone may change the answers, so every few minutes a pass looks at everything.
        self._review_at = 0

    @abstractmethod
    def placements(self) -> Iterator[tuple[Job, Placement]]:
        """One pass. Each placement is carried out before the next is asked for."""

    def observe(self, event: Event) -> None:  # noqa: B027 (most models need no events)
        pass

    def wake_at(self) -> int | None:
        return self._review_at if self.pool.queue else None

    def review_by(self, time: int) -> None:
        self._review_at = min(self._review_at, time)

    def plan(self, now: int) -> Iterator[Decision]:
        pool, self.now = self.pool, now
        self.reviewing = now >= self._review_at
        if self.reviewing:
            self._review_at = now + REVIEW_EVERY
        for reservation in list(pool.reservations):
            if not all(map(in_service, reservation.nodes)):
                yield Reserve(reservation.job, None)
            elif can_start(reservation):
                yield Start(reservation.job, reservation.nodes)
        for job, placement in self.placements():
            yield from (Stop(victim, job) for victim in placement.victims)
            reservation = Reservation(job, placement.nodes, now, cleared=True)
            yield Reserve(job, reservation)
            if can_start(reservation):
                yield Start(job, placement.nodes)
        pool.planned()

    def may_place_more(self, by_preempting: bool) -> bool:
        """Whether a pass could place more than the last one did. This saves most passes."""
        pool = self.pool
        opened = any(node.room.gpus > 0 or (by_preempting and node.preemptible_gpus) for node in pool.opened)
        return opened or self.reviewing or bool(pool.queue.fresh)

    def fit(self, request: Request, *tiers: Iterable[Attempt], allowed: Allowed = in_service) -> Placement | None:
        """Free GPUs if there are enough; otherwise the first tiers of victims that suffice."""
        if nodes := find_free(self.pool, request, allowed):
            return Placement(nodes, [])
        candidates: list[Attempt] = []
        usable = {n.name: n for n in self.pool.room.obtainable(request.each.gpus) if allowed(n)} if tiers else {}
        for tier in tiers:
            candidates += tier
            if placement := find_victims(self.pool, request, candidates, usable, restart_cost):
                return placement
        return None

    def over_max_gpus(self, request: Request) -> bool:
        limits = self.pool.ledger.budget(request.budget).max_gpus
        return any(account.all_centigpus + request.centigpus > most for account, most in limits)


def in_turn(lines: Iterable[Line], key: Callable[[Job], tuple[int, ...]] = Job.order) -> Iterator[Job]:
    """Jobs in order of `key`. If a job stays in the queue, the rest of its line is skipped, having the same shape."""
    heap = [(key(line.jobs[0]), line) for line in lines]
    heapify(heap)
    while heap:
        line = heap[0][1]
        job = line.jobs[0]
        yield job
        if line.jobs and line.jobs[0] is not job:
            heapreplace(heap, (key(line.jobs[0]), line))
        else:
            heappop(heap)
