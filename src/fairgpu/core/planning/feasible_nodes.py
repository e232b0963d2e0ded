"""Where jobs of one shape could run now, whoever owns them. A long queue has few shapes, so the answer is shared."""

from collections.abc import Iterable, Iterator, Sequence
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
from fairgpu.core.planning.placement import find_free
from fairgpu.core.planning.victims import Minimums
from fairgpu.core.wait_reasons import Wait
from fairgpu.spec import Part, Resources
from fairgpu.units import LONGEST

NodeSets = dict[object, dict[str, Node]]  # Shapes that differ only in size share their clearable nodes.


class FeasibleNodes:
    def __init__(
        self, pool: Pool, job: Job, save_delay: int, lane: bool, closed: frozenset[Node], now: int, sets: NodeSets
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
        nodes, suitable = pool.obtainable_nodes(request), pool.suitable_nodes(request)
        if request.each.fraction:
            nodes = [node for node in nodes if node.obtainable_gpus or self._has_an_obtainable_gap(node)]
        if pool.closing and self._needs_closing_nodes(suitable, end):
            return Wait.MAINTENANCE
        if suitable < request.nodes:
            return Wait.NO_NODES
        if not are_enough(request, nodes):
            return Wait.PROTECTED
        if are_enough(request, list(islice(self._open(nodes, end), None if request.including else request.nodes))):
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
        end = self._now + self._job.min_runtime
        return find_free(self._pool, self._job.request, lambda node: any(self._open([node], end)))

    def free_for(self, parts: Sequence[Part]) -> dict[Node, Resources] | None:
        """Room in which the parts could start at once. The fullest nodes come first, so that whole nodes stay whole."""
        by_gpus, end = self._pool.room.by_gpus, self._now + self._job.min_runtime
        least = min(part.each.gpus for part in parts)
        nodes = [node for gpus in sorted(by_gpus) if gpus >= least for node in self._open(by_gpus[gpus], end)]
        return scatter(parts, nodes, lambda node, amount: node.room.covers(amount) and node.has_free(amount))

    @lazy
    def clearable(self) -> dict[str, Node]:
        """Nodes with enough obtainable GPUs, on which the job could begin after the victims' grace, if enough."""
        pool, job, request = self._pool, self._job, self._job.request
        end = self._now + pool.policy.max_grace + job.min_runtime
        timing = end, self._save_delay, self._lane, job.reservation
        key = request.each.gpus or request.each, request.allowed, timing, self.closed
        if (found := self._sets.get(key)) is None:
            found = self._sets[key] = {node.name: node for node in self._open(pool.obtainable_nodes(request), end)}
        return found if are_enough(request, found.values()) else {}

    def in_the_way(self, preemptible: Iterable[Attempt]) -> list[Attempt]:
        """Those of the attempts that are on clearable nodes. Stopping any other would be of no use."""
        elsewhere = self.clearable.keys().isdisjoint
        return [attempt for attempt in preemptible if not elsewhere(attempt.slots)]

    def _needs_closing_nodes(self, suitable: int, end: int) -> bool:
        request = self._job.request
        closing = [n for n in self._pool.closing if not n.open_until(end) and n.capacity.covers(request.each)]
        return bool(closing := allowed_among(request, closing)) and (
            suitable - sum(node.state is NodeState.READY for node in closing) < request.nodes
            or any(node.name in request.including for node in closing)
        )

    def _open(self, nodes: Iterable[Node], end: int) -> Iterator[Node]:
        """Those of the nodes that may take a minimum runtime that ends at that time."""
        ours, closed, request, lane = self._job.reservation, self.closed, self._job.request, self._lane
        saved, ready = end + self._save_delay, NodeState.READY
        for node in nodes:
            held = node.reservation
            in_time = (
                held is None
                or held is ours
                or saved <= (held.deadline if lane else held.due)
                or (not request.centigpus and cpu_jobs.fits_beside(node, held, request.each))
            )
            if in_time and node.state is ready and end < node.maintenance_cutoff and node not in closed:
                yield node

    def _has_an_obtainable_gap(self, node: Node) -> bool:
        preemptible = [a for a in node.attempts if a.staying and a not in self._pool.protected]
        return node.room_without(preemptible).covers(self._job.request.each)


class Shapes:
    """Finds the `FeasibleNodes` that a job shares with others. The answers hold for one moment."""

    def __init__(self, pool: Pool, headroom: Headroom, minimums: Minimums, now: int) -> None:
        self._pool, self._headroom, self._minimums, self._now = pool, headroom, minimums, now
        self._known: dict[object, FeasibleNodes] = {}
        self._sets: NodeSets = {}
        self._too_full: dict[int, frozenset[Node]] = {}

    def of(self, job: Job, lane: bool = False) -> FeasibleNodes:
        pool, request = self._pool, job.request
        line = None if lane or pool.ledger.with_minimum else pool.queue.line_of.get(job)
        if line and (feasible := self._known.get(line.kind)):
            return feasible
        save_delay = self._save_delay(job, lane)
        kept = None if request.centigpus else cpu_jobs.closed_to(pool, job, self._now)
        place = request.allowed, request.including, job.reservation, kept
        shape = (request.nodes, request.each, job.min_runtime, save_delay, lane, place)
        if (feasible := self._known.get(shape)) is None:
            closed = kept or self._headroom_for(job, save_delay)
            feasible = self._known[shape] = FeasibleNodes(pool, job, save_delay, lane, closed, self._now, self._sets)
        if line and line.kind:  # Lines of one kind have one shape, and their kind is quicker to look up.
            self._known[line.kind] = feasible
        return feasible

    def closed_to(self, job: Job) -> frozenset[Node]:
        return self.of(job).closed

    def _save_delay(self, job: Job, lane: bool) -> int:
        pool = self._pool
        if pool.ledger.with_minimum and not lane and self._minimums.would_cover(job):
            return LONGEST  # Work within a budget's min_gpus never makes way.
        save_delay = unsaved.save_delay(job, pool.policy)
        return 0 if save_delay and pool.policy.may_backfill(job) else save_delay

    def _headroom_for(self, job: Job, save_delay: int) -> frozenset[Node]:
        if not self._headroom.keeps_out(job, save_delay):
            return frozenset()
        devices, required = job.request.each.devices, job.request.including
        if (closed := self._too_full.get(devices)) is None:
            closed = self._too_full[devices] = self._headroom.too_full_for(devices)
        return frozenset(node for node in closed if node.name not in required) if required else closed
