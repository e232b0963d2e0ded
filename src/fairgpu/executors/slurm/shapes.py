"""Turns what a job asks of Slurm into a number of equal nodes, and the nodes among which they may be chosen.

Slurm divides a job as it likes. The shape is the least with which it is sure to start the job on the nodes that it is
given, and the job is then charged for what it really got. A few jobs have no such shape, because they need nodes of
unequal sizes or of several pools. Those get the nearest one, and Slurm may keep them waiting for the rest.
"""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cache
from math import ceil
from operator import attrgetter
from typing import NamedTuple

from fairgpu.executors.slurm import features
from fairgpu.executors.slurm.annotations import as_submitted
from fairgpu.executors.slurm.needs import Need, Needs, gpus_in, least_nodes, total_gpus
from fairgpu.executors.slurm.nodes import NO_GPUS, Hardware, Pools
from fairgpu.executors.slurm.records import SlurmJob
from fairgpu.spec import Resources
from fairgpu.units import WHOLE, count

_MOST_KEPT = 20_000
_ASKED = attrgetter(
    *("partitions", "tres", "min_nodes", "max_nodes", "tasks", "tasks_per_node", "tasks_per_core", "threads_per_core"),
    *("sockets_per_node", "cpus", "cpus_per_task", "cpus_per_node", "cpus_per_gpu", "exclusive", "features"),
    *("memory_per_node", "memory_per_cpu", "memory_per_gpu", "required_nodes", "excluded_nodes"),
    *("gres_per_node", "gres_per_job", "gres_per_task", "gres_per_socket"),
)


class Shape(NamedTuple):
    pools: tuple[str, ...]
    nodes: int
    each: Resources
    within: frozenset[str] | None = None
    including: frozenset[str] = frozenset()
    is_whole: bool = True  # Otherwise Slurm has to add nodes of other pools.
    problem: str | None = None  # This sentence says why no nodes will do. The rest is then only for show.


class _Fit(NamedTuple):
    nodes: int
    each: Need
    usable: frozenset[str]
    including: frozenset[str]
    is_whole: bool = True


def shape(
    parts: Sequence[SlurmJob], pools: Pools, watched: bool = False, closed: frozenset[str] = frozenset()
) -> Shape:
    """The shape of a job, or of all the parts of a heterogeneous one, if it may not use the `closed` nodes."""
    parts = [as_submitted(part) for part in parts]
    key = (*map(_ASKED, parts), watched, closed)
    if (found := pools.shapes.get(key)) is None:
        if len(pools.shapes) > _MOST_KEPT:
            pools.shapes.clear()
        found = pools.shapes[key] = _shape(parts, pools, watched, closed)
    return found


def is_whole(job: SlurmJob, pools: Pools) -> bool:
    """Whether the nodes that fairgpu chooses are all that the job needs."""
    return shape([job], pools).is_whole


def split(parts: Sequence[SlurmJob], nodes: Sequence[str], pools: Pools) -> list[list[str]]:
    """Share out the chosen nodes among a heterogeneous job's parts. A part that gets none is left to Slurm."""
    shapes = [shape([part], pools) for part in parts]
    if len(nodes) != sum(each.nodes for each in shapes):
        largest = max(shapes, key=_bulk)
        return [list(nodes) if i == shapes.index(largest) else [] for i in range(len(parts))]
    free = (node for node in nodes if not any(node in each.including for each in shapes))
    return [
        [*sorted(each.including), *(next(free) for _ in range(each.nodes - len(each.including)))] for each in shapes
    ]


def _bulk(shape: Shape) -> tuple[int, int]:
    return shape.nodes * shape.each.centigpus, shape.nodes * shape.each.millicpus


def _shape(parts: Sequence[SlurmJob], pools: Pools, watched: bool, closed: frozenset[str]) -> Shape:
    searches = [_Search(part, pools, watched, closed) for part in parts]
    fits = []
    for search in searches:
        if not (fit := search.best()):
            return search.failure()
        fits.append(fit)
    if whole := fits[0] if len(fits) == 1 else _together(fits, pools):
        return _finish(whole, pools)
    return max((_finish(fit._replace(is_whole=False), pools) for fit in fits), key=_bulk)


def _together(fits: list[_Fit], pools: Pools) -> _Fit | None:
    """Any node of a heterogeneous job must do for any of its parts."""
    nodes, each = sum(fit.nodes for fit in fits), _most(fit.each for fit in fits)
    including = frozenset[str]().union(*(fit.including for fit in fits))
    common = frozenset.intersection(*(fit.usable for fit in fits))
    groups = pools.by_pool(name for name in common if Need.all_of(pools.hardware[name]).covers(each)).values()
    usable = frozenset(name for group in groups if len(group) >= nodes and including <= set(group) for name in group)
    is_apart = len(including) == sum(len(fit.including) for fit in fits)
    return _Fit(nodes, each, usable, including, all(fit.is_whole for fit in fits)) if usable and is_apart else None


def _most(needs: Iterable[Need]) -> Need:
    return Need(*map(max, zip(*needs, strict=True)))


def _least(needs: Iterable[Need]) -> Need:
    return Need(*map(min, zip(*needs, strict=True)))


def _finish(fit: _Fit, pools: Pools) -> Shape:
    names = tuple(sorted(pools.by_pool(fit.usable), key=lambda pool: (pool != NO_GPUS, pool)))
    others = {hardware for name, hardware in pools.hardware.items() if name not in fit.usable}
    is_narrowed = any(node.pool in names and Need.all_of(node).covers(fit.each) for node in others)
    within = pools.intern(fit.usable) if is_narrowed else None
    return Shape(names, fit.nodes, fit.each.resources(fit.nodes), within, pools.intern(fit.including), fit.is_whole)


class _Search:
    """Looks for the fewest nodes that will do for one job."""

    def __init__(self, job: SlurmJob, pools: Pools, watched: bool, closed: frozenset[str]) -> None:
        self._job, self._pools = job, pools
        homes = [name for name in job.partitions if name in pools.partitions]
        self._homes = [name for name in homes if name in pools.governed and not watched] or homes
        self._needs = Needs(job, self._homes[0] if self._homes else "", pools)
        allowed = {name for name, node in pools.hardware.items() if self._needs.suits(node)}
        allowed -= {*job.excluded_nodes, *closed}
        self._required = frozenset(job.required_nodes)
        if job.max_nodes and len(self._required) > job.max_nodes:  # Slurm then chooses among them.
            allowed, self._required = allowed & self._required, frozenset()
        matched = features.match(job.features, pools.features)
        places = [pools.partitions[name].nodes for name in self._homes] or [frozenset(pools.hardware)]
        self._choices = [place & choice & allowed for place in places for choice in matched.choices]
        self._counts = matched.counts
        self._fewest = max(
            least_nodes(job),
            len(self._required),
            ceil(job.tasks / (job.tasks_per_node or job.tasks or 1)),
            ceil(gpus_in(job.gres_per_job) / on_each) if (on_each := gpus_in(job.gres_per_node)) else 1,
            *(number for _, number in self._counts),
        )

    def best(self) -> _Fit | None:
        """Slurm shows its estimate in place of a job's most nodes if none was given, so more nodes are tried too."""
        if self._counts:
            choices = self._choices
            self._choices = [choice.intersection(*(nodes for nodes, _ in self._counts)) for choice in choices]
            if fit := self._even(self._fewest):
                return fit
            self._choices = choices
            self._require_counted()
        shown = max(self._job.max_nodes or 0, self._fewest)
        most = min(max(self._needs.pieces, self._fewest), max(map(len, self._choices)))
        for first, last in (self._fewest, min(shown, most)), (shown + 1, most):
            if fit := next(filter(None, map(self._even, range(first, last + 1))), None) or self._uneven(last):
                return fit
        return self._nearest()

    def failure(self) -> Shape:
        job, nodes = self._job, self._fewest
        gpus = total_gpus(job)
        asked = [count(nodes, "node"), count(gpus, "GPU"), count(job.cpus, "CPU")]
        problem = (
            f"it can never fit: it needs {', '.join(asked)} in all, and partition {','.join(self._homes) or '(none)'} "
            f"has {count(max(map(len, self._choices)), 'node')} with its GPUs, memory, features and names. "
            "Ask for less with `scontrol update`, or cancel it"
        )
        places = (name for home in self._homes for name in self._pools.partitions[home].nodes)
        known = self._pools.by_pool(self._pools.hardware.keys() & set(places) or self._pools.hardware)
        each = Resources(ceil(gpus / nodes), ceil(job.cpus / nodes) * 1000)
        pool = min(known, key=lambda name: (name == NO_GPUS, name), default="")
        return Shape((pool,), nodes, each, problem=problem)

    def _require_counted(self) -> None:
        """A request cannot say that some of its nodes need a feature, so particular nodes are named."""
        allowed, named = frozenset[str]().union(*self._choices), set[str]()
        for nodes, number in self._counts:
            found = sorted(nodes & allowed, key=lambda name: (name in named, name not in self._required, name))[:number]
            if len(found) < number:
                self._choices = [frozenset()]
            named.update(found)
        self._required |= named
        self._fewest = max(self._fewest, len(self._required))

    def _groups(self, nodes: int, fitting: set[Hardware]) -> frozenset[str]:
        """All of a job's nodes come from one pool and one choice, so each pool offers only its largest choice."""
        hardware, best = self._pools.hardware, dict[str, list[str]]()
        for choice in [frozenset[str]().union(*self._choices)] if nodes == 1 else self._choices:
            for pool, names in self._pools.by_pool(name for name in choice if hardware[name] in fitting).items():
                if len(names) >= max(nodes, len(best.get(pool, ())) + 1) and self._required.issubset(names):
                    best[pool] = names
        return frozenset(name for names in best.values() for name in names)

    def _even(self, nodes: int) -> _Fit | None:
        """Unlike nodes may need unlike amounts. The amount that is enough on the most nodes wins."""
        kinds = {self._pools.hardware[name] for choice in self._choices for name in choice}
        needs = {kind: self._needs.on(kind, Fraction(1, nodes)) for kind in kinds}
        needs = {kind: need for kind, need in needs.items() if Need.all_of(kind).covers(need)}
        fits = []
        for each in sorted({*needs.values(), _most(needs.values())}) if needs else ():
            fitting = {kind for kind, need in needs.items() if each.covers(need) and Need.all_of(kind).covers(each)}
            if usable := self._groups(nodes, fitting):
                if self._needs.is_alone and self._pools.counts_memory:
                    each = each._replace(memory=min(self._pools.hardware[name].memory for name in usable))
                fits.append(_Fit(nodes, each, usable, self._required))
        return max(fits, key=lambda fit: len(fit.usable), default=None)

    def _uneven(self, most: int) -> _Fit | None:
        """Name the largest nodes that together hold the job, from one pool if that is possible."""
        hardware, pieces = self._pools.hardware, self._needs.pieces

        @cache
        def holds(node: Hardware) -> int:
            def overflows(number: int) -> bool:
                return not Need.all_of(node).covers(self._needs.on(node, Fraction(number, pieces)))

            return bisect_left(range(1, pieces + 1), True, key=overflows)

        alone = [group for choice in self._choices for group in self._pools.by_pool(choice).values()]
        for group in (*alone, *self._choices):
            chosen, held = list[str](), 0
            for name in sorted(group, key=lambda name: (name not in self._required, -holds(hardware[name]), name)):
                if holds(hardware[name]) and (len(chosen) < self._fewest or held < pieces):
                    chosen.append(name)
                    held += holds(hardware[name])
            if held >= pieces and self._fewest <= len(chosen) <= most and self._required.issubset(chosen):
                return self._named(chosen)
        return None

    def _nearest(self) -> _Fit | None:
        """Slurm accepted the job, and knows better than `Needs` does. So only plain counts can rule it out."""
        hardware, job = self._pools.hardware, self._job
        for choice in self._choices:
            order = sorted(choice, key=lambda name: (name not in self._required, -hardware[name].has("gpu"), name))
            chosen = order[: max(job.max_nodes or 0, self._fewest)]
            if (
                len(chosen) >= self._fewest
                and self._required.issubset(chosen)
                and sum(hardware[name].has("gpu") for name in chosen) >= total_gpus(job)
                and sum(hardware[name].cpus for name in chosen) >= job.cpus
            ):
                return self._named(chosen)
        return None

    def _named(self, chosen: list[str]) -> _Fit:
        """Ask for the chosen nodes of one pool. If the job does not divide evenly, it takes all that they share."""
        hardware = self._pools.hardware
        groups = self._pools.by_pool(chosen).values()
        names = max(groups, key=lambda group: (sum(hardware[name].has("gpu") for name in group), len(group)))
        room = _least(Need.all_of(hardware[name]) for name in names)
        each = _most(self._needs.on(hardware[name], Fraction(1, len(chosen))) for name in names)
        if len(names) == len(chosen) or not room.covers(each):
            each = _least([room, each._replace(cpus=room.cpus, centigpus=ceil(each.centigpus / WHOLE) * WHOLE)])
        return _Fit(len(names), each, frozenset(names), frozenset(names), len(names) == len(chosen))
