"""Where jobs of one shape could run now, whoever owns them. A long queue has few shapes, so the answer is shared."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import islice

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.constraints import allowed_among, are_enough
from fairgpu.core.model import Attempt, Job, NodeState
from fairgpu.core.node import Node
from fairgpu.core.parts import scatter
from fairgpu.core.planning import cpu_jobs
from fairgpu.core.planning.placement import Allowed, find_free
from fairgpu.core.wait_reasons import Wait
from fairgpu.spec import Part, Resources


class FeasibleNodes:
    def __init__(self, pool: Pool, job: Job, save_delay: int, lane: bool, closed: Collection[Node], now: int) -> None:
        """`job` represents all jobs of its size, constraints, minimum runtime and reservation.

        The `closed` nodes are the lane's headroom, or for a job without GPUs, those that are kept for another.

        On a reserved node, the job's `save_delay` must also be over before the reservation is due. A job in the debug
        `lane` has until the reservation's deadline.
        """
        self._pool, self._job, self._save_delay, self._lane, self._now = pool, job, save_delay, lane, now
        self.closed = closed
        self.too_few: set[tuple[Attempt, ...]] = set()  # These sets of candidates were tried, and free too little.

    @cached_property
    def obstacle(self) -> Wait | None:
        """Why the job would wait even if it were first in the fair-share order. Most queued jobs get no further."""
        pool, request, end = self._pool, self._job.request, self._now + self._job.min_runtime
        nodes, suitable = self._obtainable(), pool.suitable_nodes(request)
        if request.each.fraction:
            nodes = [node for node in nodes if node.obtainable_gpus or self._has_an_obtainable_gap(node)]
        closing = [node for node in pool.closing if not node.open_until(end) and node.capacity.covers(request.each)]
        if (closing := allowed_among(request, closing)) and (
            suitable - sum(node.state is NodeState.READY for node in closing) < request.nodes
            or any(node.name in request.including for node in closing)
        ):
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

    @cached_property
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

    @cached_property
    def clearable(self) -> set[Node]:
        """Nodes with enough obtainable GPUs, on which the job could begin after the victims' grace, if enough."""
        pool, job = self._pool, self._job
        allowed = self._allowed(self._now + pool.policy.max_grace + job.min_runtime)
        nodes = set(filter(allowed, self._obtainable()))
        return nodes if are_enough(job.request, nodes) else set()

    @cached_property
    def in_the_way(self) -> set[Attempt]:
        """The preemptible attempts on the clearable nodes. Stopping any other attempt would be of no use."""
        return {attempt for node in self.clearable for attempt in node.attempts if attempt not in self._pool.protected}

    @cached_property
    def in_the_way_by_account(self) -> dict[Account, list[Attempt]]:
        payers = {self._pool.ledger.payer(attempt, attempt.funded) for attempt in self.in_the_way}
        accounts = {account for payer in payers for account in payer.lineage if account.parent}
        return {account: [a for a in account.preemptible if a in self.in_the_way] for account in accounts}

    def _obtainable(self) -> list[Node]:
        request = self._job.request
        return allowed_among(request, self._pool.room.obtainable(request.each.gpus))

    def _allowed(self, end: int) -> Allowed:
        """Tests whether a node may take a minimum runtime that ends at that time."""
        ours, closed, request = self._job.reservation, self.closed, self._job.request

        def allowed(node: Node) -> bool:
            held = node.reservation
            in_time = (
                held is None
                or held is ours
                or end + self._save_delay <= (held.deadline if self._lane else held.due)
                or (not request.centigpus and cpu_jobs.fits_beside(node, held, request.each))
            )
            return in_time and node.state is NodeState.READY and node.open_until(end) and node not in closed

        return allowed

    def _has_an_obtainable_gap(self, node: Node) -> bool:
        preemptible = [a for a in node.attempts if a.staying and a not in self._pool.protected]
        return node.room_without(preemptible).covers(self._job.request.each)
