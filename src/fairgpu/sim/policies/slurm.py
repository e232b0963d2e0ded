"""Slurm with Fair Tree priorities and backfill. Nothing is preempted."""

from bisect import insort
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt, Change, Event, Job, Outcome
from fairgpu.core.node import Node
from fairgpu.core.planning.placement import Placement
from fairgpu.sim.policies.baseline import Baseline, Shape, in_service, in_turn, shape_of
from fairgpu.sim.policies.fair_tree import Association, DecayedUsage, priority_order
from fairgpu.spec import Request

RESERVATIONS = 2


class SlurmPlanner(Baseline):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        self._limits = TimeLimits(pool.policy.max_min_runtime)
        self._forecast = Forecast(pool, self._limits)
        self._usage: defaultdict[Account, DecayedUsage] = defaultdict(DecayedUsage)  # The key is a user.
        self._order: list[list[Account]] = []
        self._ordered: set[Account] = set()  # This is emptied when the order is stale.

    def observe(self, event: Event) -> None:
        attempt, request = event.attempt, event.job.request
        if attempt and event.change in (Change.START, Change.ENDED):
            self._forecast.forget(self.pool.nodes_of(attempt))
            usage = self._usage[self.pool.ledger.payer(attempt, attempt.min_runtime > 0)]
            if attempt.end is None:
                usage.change(attempt.start, attempt.size)
            else:
                usage.change(attempt.end, -attempt.size)
                if attempt.outcome is Outcome.COMPLETED:
                    self._limits.learn(request, attempt.end - attempt.start)

    def placements(self) -> Iterator[tuple[Job, Placement]]:
        pool = self.pool
        if self.reviewing:
            self._forecast.forget(pool.nodes.values())
        if self.reviewing or any(line.account not in self._ordered for line in pool.queue.fresh):
            self._ordered.clear()
        if pool.room.idle_gpus and pool.queue and self.may_place_more(by_preempting=False):
            yield from self._backfill()

    def _backfill(self) -> Iterator[tuple[Job, Placement]]:
        """Start jobs in order, but none that might still run when a better one is due on its nodes."""
        due: dict[Node, int] = {}
        reservations = 0
        misfits: set[tuple[Shape, int]] = set()
        for job in self._in_order():
            request = job.request
            kind = shape_of(request), request.min_runtime
            if (kind in misfits and reservations == RESERVATIONS) or self.over_max_gpus(request):
                continue
            if placement := self._fit_before(request, due):
                yield job, placement
                if not self.pool.room.idle_gpus:
                    return
                continue
            misfits.add(kind)
            if job.funded and reservations < RESERVATIONS:
                nodes = self._forecast.earliest(request, self.now, due)
                due |= nodes
                reservations += bool(nodes)

    def _fit_before(self, request: Request, due: dict[Node, int]) -> Placement | None:
        end = self.now + self._limits.of(request)
        return self.fit(request, allowed=lambda node: end <= due.get(node, end))

    def _in_order(self) -> Iterator[Job]:
        if not self._ordered:
            roots = (self.pool.ledger.funded, self.pool.ledger.spare)
            self._order = [tied for root in roots for tied in priority_order(self._association(root).children)]
            self._ordered = {user for tied in self._order for user in tied}
        for tied in self._order:
            if lines := [line for user in tied for line in user.lines.values()]:
                yield from in_turn(lines)

    def _association(self, account: Account) -> Association[Account]:
        if account.children:
            children = [self._association(child) for child in account.children.values()]
            return Association(account.share, sum(child.usage for child in children), children)
        return Association(account.share, self._usage[account].at(self.now), user=None if account.budget else account)


LIMIT_PERCENTILE = 95


class TimeLimits:
    """Scenarios have no time limits, which backfill needs. Users are assumed to ask for what most jobs have needed."""

    def __init__(self, default: int) -> None:
        self._default = default  # Spare work gets this limit at first, since it has no minimum runtime.
        self._runtimes: defaultdict[int, list[int]] = defaultdict(list)  # Each minimum runtime has a sorted list.
        self._limits: dict[int, int] = {}

    def of(self, request: Request) -> int:
        return self._limits.get(request.min_runtime) or request.min_runtime or self._default

    def learn(self, request: Request, runtime: int) -> None:
        runtimes = self._runtimes[request.min_runtime]
        insort(runtimes, runtime)
        self._limits[request.min_runtime] = max(request.min_runtime, runtimes[len(runtimes) * LIMIT_PERCENTILE // 100])

    def end(self, attempt: Attempt, now: int) -> int:
        """Nothing is killed at its limit. The limit is doubled whenever the attempt outlives it."""
        limit = self.of(attempt.job.request)
        while attempt.start + limit <= now:
            limit *= 2
        return attempt.start + limit


class Forecast:
    """When nodes should come free, going by the time limits of their jobs."""

    def __init__(self, pool: Pool, limits: TimeLimits) -> None:
        self._pool = pool
        self._limits = limits
        self._free_at: dict[Node, list[int]] = {}  # Each node has the times at which its GPUs come free, soonest first.

    def forget(self, nodes: Iterable[Node]) -> None:
        """Forget these nodes, because what runs on them has changed or may have outlived its limit."""
        for node in nodes:
            self._free_at.pop(node, None)

    def earliest(self, request: Request, now: int, taken: Container[Node]) -> dict[Node, int]:
        """The nodes on which the job could start first, each with that time; none if there are too few."""
        gpus = request.each.gpus
        options = {
            node: (self._free_at.get(node) or self._work_out(node, now))[gpus - 1]
            for node in self._pool.nodes.values()
            if node.capacity.gpus >= gpus and node not in taken and in_service(node)
        }
        nodes = sorted(options, key=options.__getitem__)[: request.nodes]
        return dict.fromkeys(nodes, options[nodes[-1]]) if len(nodes) == request.nodes else {}

    def _work_out(self, node: Node, now: int) -> list[int]:
        times = self._free_at[node] = [0] * node.free.gpus
        for attempt in node.attempts:
            times += [self._limits.end(attempt, now)] * attempt.each.gpus
        times.sort()
        return times
