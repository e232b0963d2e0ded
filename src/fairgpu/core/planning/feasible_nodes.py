"""Where jobs of one shape could run now, whoever owns them. A long queue has few shapes, so the answer is shared."""

from collections.abc import Collection, Iterable, Sequence
from itertools import islice

from fairgpu.core import unsaved
from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.constraints import allowed_among, are_enough
from fairgpu.core.lazy import lazy
from fairgpu.core.model import Attempt, Job, NodeState
from fairgpu.core.node import Node
from fairgpu.core.parts import scatter
from fairgpu.core.planning import cpu_jobs
from fairgpu.core.planning.debug_lane import Headroom
from fairgpu.core.planning.placement import Allowed, find_free
from fairgpu.core.planning.victims import Minimums
from fairgpu.core.wait_reasons import Wait
from fairgpu.spec import Part, Resources
from fairgpu.units import LONGEST

NodeSets = dict[object, tuple[set[Node], set[str]]]  # Shapes that differ only in size share their nodes and names.


class FeasibleNodes:
    def __init__(
        self, pool: Pool, job: Job, save_delay: int, lane: bool, closed: Collection[Node], now: int, sets: NodeSets
    ) -> None:
        """`job` represents all jobs of its size, constraints, minimum runtime and reservation.

        The `closed` nodes are the lane's headroom, or for a job without GPUs, those that are kept for another.

        On a reserved node, the job's `save_delay` must also be over before the reservation is due. A job in the debug
        `lane` has until the reservation's deadline.
        """
        self._pool, self._job, self._save_delay, self._lane, self._now = pool, job, save_delay, lane, now
        self.closed, self._sets = closed, sets
        self.too_few: set[tuple[Attempt, ...]] = set()  # These sets of candidates were tried, and free too little.
        self.worth_trying: dict[Account, list[Attempt]] = {}  # These are each branch's possible victims.

    @lazy
    def obstacle(self) -> Wait | None:
        """Why the job would wait even if it were first in the fair-share order. Most queued jobs get no further."""
        pool, request, end = self._pool, self._job.request, self._now + self._job.min_runtime
        nodes, suitable = self._obtainable, pool.suitable_nodes(request)
        if request.each.fraction:
            nodes = [node for node in nodes if node.obtainable_gpus or self._has_an_obtainable_gap(node)]
        if pool.closing and self._needs_closing_nodes(suitable, end):
            return Wait.MAINTENANCE
        if suitable < request.nodes:
            return Wait.NO_NODES
        if not are_enough(request, nodes):
            return Wait.PROTECTED
        if are_enough(
            request, list(islice(filter(self._allowed(end), nodes), None if request.including else request.nodes))
        ):
            return None
        if pool.closing and not all(node.open_until(end) for node in nodes):
            return Wait.MAINTENANCE
        if not are_enough(request, [node for node in nodes if not node.reservation]):
            return Wait.RESERVED_FOR_OTHERS
        return Wait.HEADROOM if request.centigpus else Wait.CPUS_KEPT

    @lazy
    def free(self) -> list[Node] | None:
        """Nodes on which the job could start at once."""
        if self._pool.room.idle_centigpus < self._job.request.centigpus:
            return None
        return find_free(self._pool, self._job.request, self._allowed(self._now + self._job.min_runtime))

    def free_for(self, parts: Sequence[Part]) -> dict[Node, Resources] | None:
        """Room in which the parts could start at once. The fullest nodes come first, so that whole nodes stay whole."""
        by_gpus, allowed = self._pool.room.by_gpus, self._allowed(self._now + self._job.min_runtime)
        least = min(part.each.gpus for part in parts)
        nodes = [node for gpus in sorted(by_gpus) if gpus >= least for node in by_gpus[gpus] if allowed(node)]
        return scatter(parts, nodes, lambda node, amount: node.room.covers(amount) and node.has_free(amount))

    @lazy
    def clearable(self) -> set[Node]:
        """Nodes with enough obtainable GPUs, on which the job could begin after the victims' grace, if enough."""
        return self._clearable[0]

    @lazy
    def _clearable(self) -> tuple[set[Node], set[str]]:
        job, request = self._job, self._job.request
        timing = job.min_runtime, self._save_delay, self._lane, job.reservation
        key = request.each.gpus or request.each, request.allowed, timing, *self.closed
        if (found := self._sets.get(key)) is None:
            allowed = self._allowed(self._now + self._pool.policy.max_grace + job.min_runtime)
            nodes = set(filter(allowed, self._obtainable))
            found = self._sets[key] = nodes, {node.name for node in nodes}
        return found if are_enough(request, found[0]) else (set(), set())

    def in_the_way(self, preemptible: Iterable[Attempt]) -> list[Attempt]:
        """Those of the attempts that are on clearable nodes. Stopping any other would be of no use."""
        names = self._clearable[1]
        return [attempt for attempt in preemptible if not names.isdisjoint(attempt.slots)]

    def _needs_closing_nodes(self, suitable: int, end: int) -> bool:
        request = self._job.request
        closing = [n for n in self._pool.closing if not n.open_until(end) and n.capacity.covers(request.each)]
        return bool(closing := allowed_among(request, closing)) and (
            suitable - sum(node.state is NodeState.READY for node in closing) < request.nodes
            or any(node.name in request.including for node in closing)
        )

    @lazy
    def _obtainable(self) -> list[Node]:
        request = self._job.request
        return allowed_among(request, self._pool.room.obtainable(request.each.gpus))

    def _allowed(self, end: int) -> Allowed:
        """Tests whether a node may take a minimum runtime that ends at that time."""
        ours, closed, request = self._job.reservation, self.closed, self._job.request
        in_service = NodeState.READY

        def allowed(node: Node) -> bool:
            held = node.reservation
            in_time = (
                held is None
                or held is ours
                or end + self._save_delay <= (held.deadline if self._lane else held.due)
                or (not request.centigpus and cpu_jobs.fits_beside(node, held, request.each))
            )
            return in_time and node.state is in_service and end < node.maintenance_cutoff and node not in closed

        return allowed

    def _has_an_obtainable_gap(self, node: Node) -> bool:
        preemptible = [a for a in node.attempts if a.staying and a not in self._pool.protected]
        return node.room_without(preemptible).covers(self._job.request.each)


class Shapes:
    """Finds the `FeasibleNodes` that a job shares with others. The answers hold for one moment."""

    def __init__(self, pool: Pool, headroom: Headroom, minimums: Minimums, now: int) -> None:
        self._pool, self._headroom, self._minimums, self._now = pool, headroom, minimums, now
        self._known: dict[object, FeasibleNodes] = {}
        self._sets: NodeSets = {}

    def of(self, job: Job, lane: bool = False) -> FeasibleNodes:
        pool, request = self._pool, job.request
        save_delay = unsaved.save_delay(job, pool.policy)
        if save_delay and pool.policy.may_backfill(job):
            save_delay = 0
        if pool.ledger.with_minimum and not lane and self._minimums.would_cover(job):
            save_delay = LONGEST  # Work within a budget's min_gpus never makes way.
        kept = None if request.centigpus else cpu_jobs.closed_to(pool, job, self._now)
        place = request.allowed, request.including, job.reservation, kept
        shape = (request.nodes, request.each, job.min_runtime, save_delay, lane, place)
        if (feasible := self._known.get(shape)) is None:
            closed = kept or self._headroom.closed_to(job, save_delay)
            feasible = self._known[shape] = FeasibleNodes(pool, job, save_delay, lane, closed, self._now, self._sets)
        return feasible

    def closed_to(self, job: Job) -> Collection[Node]:
        return self.of(job).closed
