"""Makes the scenario's nodes, and chooses each job's pool and shape."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import accumulate
from math import ceil

from fairgpu.errors import BadInput
from fairgpu.importers.join_runs import Job
from fairgpu.importers.records import GpuNode, Run
from fairgpu.sim.scenario import MAX_GPUS_PER_NODE, MAX_NODES, SimNode
from fairgpu.text import some, valid_name
from fairgpu.units import WHOLE, count, from_centigpus

UNTYPED = "gpu"
USUAL_NODE = 8  # GPUs
_REMEDY = "add the output of `scontrol show nodes`, or give --nodes and --gpus-per-node"

Pools = dict[str, Counter[int]]  # how many nodes of each size


class Cluster:
    def __init__(self, pools: Pools, partitions: dict[str, set[str]] | None = None) -> None:
        if sum(sizes.total() for sizes in pools.values()) > MAX_NODES:
            raise BadInput(f"the cluster would have more nodes than the limit of {MAX_NODES:,}: {_REMEDY}")
        self._pools = dict(sorted(pools.items(), key=lambda pool: (-_gpus(pool[1]), pool[0])))
        self._partitions = partitions or {}  # by pool
        self.gpus = sum(map(_gpus, pools.values()))
        self.place = cache(self._place)

    def __str__(self) -> str:
        groups = [
            f"{count(nodes, 'node')} with {count(size, 'GPU')}" + ("" if pool == UNTYPED else f" ({pool})")
            for pool, sizes in self._pools.items()
            for size, nodes in sorted(sizes.items(), reverse=True)
        ]
        return some(groups)

    def nodes(self) -> tuple[SimNode, ...]:
        sizes = ((pool, size) for pool, sizes in self._pools.items() for size in sorted(sizes.elements(), reverse=True))
        return tuple(SimNode(f"{pool}-{i}", pool, size) for i, (pool, size) in enumerate(sizes))

    def lacks(self, gpu_type: str) -> bool:
        """Whether the nodes have types of GPU, and this is not among them."""
        return bool(gpu_type) and UNTYPED not in self._pools and valid_name(gpu_type) not in self._pools

    def _place(self, amount: float, nodes: int, gpu_type: str, partition: str) -> tuple[str, int, float] | None:
        """A pool, nodes and GPUs per node. A job keeps its type of GPU, or else its partition, where that is known."""
        pools = [pool for pool in self._pools if gpu_type and pool == valid_name(gpu_type)]
        pools = pools or [pool for pool in self._pools if partition in self._partitions.get(pool, ())]
        if amount < 1:
            return next(iter(pools or self._pools)), 1, from_centigpus(_centigpus(amount))
        gpus = ceil(amount)  # Only a single GPU can be shared.
        for pool in pools or self._pools:
            sizes = self._pools[pool]
            fewest = [ceil(gpus / size) for size in sorted(sizes, reverse=True)]
            for spread in [nodes, *fewest] if nodes and gpus % nodes == 0 else fewest:
                if sum(n for size, n in sizes.items() if size * spread >= gpus) >= spread:
                    return pool, spread, ceil(gpus / spread)
        return None


def _centigpus(gpus: float) -> int:
    return ceil(round(gpus * WHOLE, 6))


def _gpus(sizes: Counter[int]) -> int:
    return sum(size * nodes for size, nodes in sizes.items())


def listed_cluster(nodes: Iterable[GpuNode], assumed: list[str]) -> Cluster:
    pools: Pools = defaultdict(Counter)
    partitions: dict[str, set[str]] = defaultdict(set)
    for node in {(node.name, node.gpu_type): node for node in nodes}.values():
        pool = valid_name(node.gpu_type or UNTYPED)
        pools[pool][node.gpus] += 1
        partitions[pool] |= node.partitions - {""}
    cluster = Cluster(pools, partitions)
    assumed.append(
        f"Cluster: {cluster}, as listed, all in service throughout. Each type of GPU is a pool. "
        "A job stays with the type that it ran on, or else with its partition, or else takes the largest pool."
    )
    return cluster


def guessed_cluster(jobs: list[Job], nodes: int | None, size: int | None, assumed: list[str]) -> Cluster:
    """A cluster of the size that the user gives, or else just large enough for the peak use of GPUs."""
    by_pool: dict[str, list[Run]] = defaultdict(list)
    pool_of = cache(lambda gpu_type: UNTYPED if nodes else valid_name(gpu_type or UNTYPED))
    for job in jobs:
        for run in job.runs:
            by_pool[pool_of(run.gpu_type)].append(run)
    pools = {}
    for pool, runs in (by_pool or {UNTYPED: []}).items():
        largest = max((ceil(run.gpus / run.nodes) for run in runs if run.nodes), default=USUAL_NODE)
        gpus = size or min(largest, MAX_GPUS_PER_NODE)
        pools[pool] = Counter({gpus: nodes or _nodes_needed(runs, gpus)})
    cluster = Cluster(pools)
    if nodes:
        how = "as given, in one pool whatever the type of GPU" + ("" if size else "; --gpus-per-node is a guess")
    elif not jobs:
        how = f"a placeholder: {_REMEDY}"
    else:
        starts = "" if jobs[0].last.start is not None else ", had none waited (the file has no start times)"
        how = f"enough for the most GPUs that were in use at once{starts}. This is a guess: {_REMEDY}"
    assumed.append(f"Cluster: {cluster}, {how}.")
    return cluster


def _nodes_needed(runs: list[Run], size: int) -> int:
    changes: dict[int, int] = defaultdict(int)
    for run in runs:
        changes[run.begins] += (centigpus := _centigpus(run.gpus))
        changes[run.ends] -= centigpus
    peak = max(accumulate(changes[time] for time in sorted(changes)), default=1)
    widths = {max(min(run.nodes, int(run.gpus)), ceil(run.gpus / size)) for run in runs}
    return max([ceil(peak / WHOLE / size), *widths])
