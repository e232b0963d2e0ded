"""What Slurm's backfill needs to know: each job's time limit, and from those, when nodes should come free."""

from bisect import insort
from collections import defaultdict
from collections.abc import Container, Iterable

from fairgpu.core.books.pool import Pool
from fairgpu.core.model import Attempt
from fairgpu.core.node import Node
from fairgpu.sim.policies.baseline import in_service
from fairgpu.spec import Request

LIMIT_PERCENTILE = 95


class TimeLimits:
    """Scenarios have no time limits. This stands in for users who ask for enough, going by jobs that have finished."""

    def __init__(self, default: int) -> None:
        self._default = default  # for spare work, which has no minimum runtime to start from
        self._runtimes: defaultdict[int, list[int]] = defaultdict(list)  # sorted, by minimum runtime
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
    def __init__(self, pool: Pool, limits: TimeLimits) -> None:
        self._pool = pool
        self._limits = limits
        self._free_at: dict[Node, list[int]] = {}  # when each of its GPUs is free, soonest first

    def forget(self, nodes: Iterable[Node]) -> None:
        """What runs on them has changed, or may have outlived its limit."""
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
            times += [self._limits.end(attempt, now)] * attempt.job.request.each.gpus
        times.sort()
        return times
