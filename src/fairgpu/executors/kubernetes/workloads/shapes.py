"""Turn a group of pods into a request. The core reserves and preempts only for so many nodes with equal resources.

So a group gets a *shape* that is sure to hold it, and that does not depend on what is free, since a new shape would
cost it its reservation. Its members also go along as the request's `parts`, by which the core starts it in free room of
any shape. Members without GPUs are planned for only if the nodes that the core does not know have no room for them.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from heapq import heapreplace
from math import ceil
from typing import NamedTuple

from fairgpu.executors.kubernetes.workloads.gang import Gang, Kind, Load, kinds_of, total
from fairgpu.executors.kubernetes.workloads.layout import Host, Layout
from fairgpu.executors.kubernetes.workloads.needs import Needs
from fairgpu.executors.kubernetes.workloads.selectors import NODE_NAME
from fairgpu.spec import JobSpec, Part, Request, Resources, Scarce

_EVERY_COUNT_UP_TO = 16


class Shape(NamedTuple):
    request: Request  # Only its pool, nodes, each, within and parts are chosen.
    barred: str | None = None  # This sentence says why the group cannot start, whatever the core does.
    lacks_nodes: bool = False  # It is barred, and another node could cure that.


class _Size(NamedTuple):
    nodes: int
    each: Resources


def shape(layout: Layout, members: Sequence[Needs], previous: Request | None = None) -> Shape:
    """The group keeps the size of its `previous` request for as long as that will do."""
    kinds = kinds_of(layout, members)
    size = _Size(previous.nodes, previous.each) if previous and previous.pool else None  # A barred one has no pool.
    known = layout.until_capacity_changes if all(map(_is_plain, kinds)) else layout.until_any_change
    if (key := (frozenset(Counter(kinds).items()), size)) not in known:
        known[key] = _Shaper(Gang(layout, kinds), size).shape()
    found: Shape = known[key]
    return found


def _is_plain(pod: Needs) -> bool:
    """Whether the pod minds fairgpu's other pods only for what the core counts."""
    rules = pod.ports or pod.claims or pod.affinity or pod.anti_affinity or pod.spreads
    return pod.resources.gpus > 0 and len(pod.extras) == 1 and not rules


class _Shaper:
    def __init__(self, gang: Gang, previous: _Size | None) -> None:
        self._gang, self._layout, self._previous = gang, gang.layout, previous
        self._with_gpus = [member for member in gang.members if member.resources.gpus]
        self._without = [member for member in gang.members if not member.resources.gpus]
        self._on_one_node = NODE_NAME in gang.together

    def shape(self) -> Shape:
        gang, hosts = self._gang, list(self._layout.hosts.values())
        if gang.problem:
            return Shape(self._stand_in(), gang.problem)
        for domain in [hosts] if self._on_one_node else sorted(gang.domains(hosts), key=self._promise, reverse=True):
            if request := self._request(domain):
                return Shape(request)
        if self._with_gpus and not self._planned(self._with_gpus, hosts):
            why = gang.why_not(self._with_gpus, hosts, _installed, displacing=True)
        elif self._without and gang.pack(self._without, self._open(hosts), self._layout.free) is None:
            why = gang.why_not(self._without, self._open(hosts), self._layout.free)
        else:
            why = gang.why_not(gang.members, hosts, self._layout.obtainable, displacing=True)
        return Shape(self._stand_in(), why, lacks_nodes=True)

    def _promise(self, domain: list[Host]) -> tuple[bool, bool, int]:
        """A group that must stay in one zone takes one that has room now, or else the largest."""
        if not self._gang.together:
            return True, True, 0
        members, hosts = self._gang.members, self._open(domain)
        has_room = self._gang.pack(members, hosts, self._layout.free) is not None
        return has_room, bool(hosts), sum(host.resources.gpus for host in hosts)

    def _request(self, hosts: list[Host]) -> Request | None:
        with_gpus = self._with_gpus
        inside = self._without if self._on_one_node and with_gpus else self._with_no_room_outside(hosts)
        if not (with_gpus or inside):  # The core is asked for nothing, and only says when to start.
            managed = [host for host in hosts if host.pool]
            return self._made(_Size(1, Resources()), managed, {host.pool or "" for host in managed})
        planned = with_gpus + inside
        if not with_gpus or self._on_one_node:
            request = self._planned(planned, hosts)
        else:
            request = self._sized_as_before(hosts) or self._uniform(planned, hosts) or self._beside(inside, hosts)
        return request and replace(request, parts=self._parts(planned, hosts, set(request.pool.split(","))))

    def _with_no_room_outside(self, hosts: list[Host]) -> list[Kind]:
        """The members without GPUs that the nodes which the core does not know cannot take now."""
        outside = [host for host in self._open(hosts) if not host.pool]
        members = sorted(self._without, key=lambda kind: (-len(kind.rules.ruled_out), kind.resources), reverse=True)

        def is_too_many(number: int) -> bool:
            return self._gang.pack(members[:number], outside, self._layout.free) is None

        fitting = bisect_left(range(1, len(members) + 1), True, key=is_too_many)
        return members if self._on_one_node and fitting < len(members) else members[fitting:]

    def _sized_as_before(self, hosts: list[Host]) -> Request | None:
        """A size that allowed for every member is kept, since room outside may come and go."""
        request = self._uniform(self._gang.members, hosts) if self._previous and self._without else None
        return request if request and (request.nodes, request.each) == self._previous else None

    def _beside(self, inside: list[Kind], hosts: list[Host]) -> Request | None:
        """Plan only for the members with GPUs. The others must have room now, and still have it beside those."""
        gang, layout, with_gpus = self._gang, self._layout, self._with_gpus
        if not inside:
            return self._uneven(with_gpus, hosts)
        least_useful = sorted(self._open(hosts), key=lambda host: host.name not in with_gpus[0].rules.ruled_out)
        placed = gang.pack(self._without, least_useful, layout.free)
        if placed is None or gang.pack(gang.members, hosts, layout.obtainable, displacing=True) is None:
            return None
        elsewhere = [host for host in hosts if host.name not in placed]
        return (
            self._uniform(with_gpus, elsewhere)
            or self._uneven(with_gpus + inside, hosts)
            or self._planned(with_gpus, hosts)
        )

    def _planned(self, members: list[Kind], hosts: list[Host]) -> Request | None:
        return self._uniform(members, hosts) or self._uneven(members, hosts)

    def _uniform(self, members: list[Kind], hosts: list[Host]) -> Request | None:
        """The best size of which one pool has enough nodes, if possible among those in service."""
        gang, layout, fallback = self._gang, self._layout, None
        pools = _common_pools(members, hosts)
        hosts = [host for host in hosts if host.pool in pools]
        for size, loads in self._sizes(members, hosts):
            suitable = hosts
            for load in loads:
                suitable = [host for host in suitable if not gang.objection(load, host, size.each.gpus)]
            large = [host for host in suitable if host.resources.covers(size.each)]
            if _has_enough((host for host in self._open(large) if layout.obtainable(host).covers(size.each)), size):
                return self._made(size, suitable, pools)
            if not fallback and _has_enough(large, size):
                fallback = size, suitable
        return fallback and self._made(*fallback, pools)

    def _sizes(self, members: list[Kind], hosts: list[Host]) -> list[tuple[_Size, list[Load]]]:
        """Ways to deal out the members, first those that ask for the fewest GPUs, and then for the fewest nodes."""
        most = 1 if self._on_one_node else min(len(self._with_gpus or members), len(hosts))
        largest, gpus = max((host.resources.gpus for host in hosts), default=0), total(members).gpus
        counts = {ceil(len(self._with_gpus or members) / share) for share in range(1, len(members) + 1)}
        counts.update(range(1, _EVERY_COUNT_UP_TO + 1), (ceil(gpus / share) for share in range(1, largest + 1)))
        sizes = []
        for nodes in counts:
            if 0 < nodes <= most and nodes * largest >= gpus:
                loads = [Load(share) for share in dict.fromkeys(_dealt(members, nodes))]
                sizes.append((_Size(nodes, _largest(load.resources for load in loads)), loads))
        return sorted(sizes, key=lambda it: (it[0] != self._previous, it[0].nodes * it[0].each.gpus, it[0].nodes))

    def _uneven(self, members: list[Kind], hosts: list[Host]) -> Request | None:
        """The members fit only on nodes that differ. The size may then be out of reach, but the parts can start."""
        for pool in sorted(pools := _common_pools(members, hosts)):
            nodes = [host for host in hosts if host.pool == pool]
            if placed := self._gang.pack(members, nodes, _installed):
                size = _Size(len(placed), _largest(map(total, placed.values())))
                loads = [Load(share) for share in placed.values()]
                within = [host for host in nodes if not any(self._gang.objection(it, host) for it in loads)]
                return self._made(size, within, pools)
        return None

    def _parts(self, members: list[Kind], hosts: list[Host], pools: set[str]) -> tuple[Part, ...]:
        gang, hosts = self._gang, [host for host in hosts if host.pool in pools]
        if len(gang.members) == 1 or self._on_one_node:
            return ()
        if self._with_gpus and self._without and gang.pack(members, hosts, _installed, displacing=True) is None:
            members = self._with_gpus  # The others have room in another pool.
        kinds, left, parts = Counter(members), self._scarce(members, hosts), Counter[Part]()
        may_clash = any(kind.needs.ports or kind.needs.anti_affinity for kind in kinds)
        for kind, number in kinds.items():
            load = Load([kind])
            within = self._names([it for it in hosts if not gang.objection(load, it, kind.resources.gpus)], pools)
            scarce = tuple(Scarce(name, amount, left[name]) for name, amount in kind.needs.extras if left[name])
            avoids = frozenset(index for index, other in enumerate(kinds) if may_clash and kind.clashes(other))
            # Kinds that the core cannot tell apart become one part, unless others refer to them by their indices.
            parts[Part(kind.resources, len(parts) if may_clash else 0, within, avoids, scarce)] += number
        return tuple(part._replace(number=number) for part, number in parts.items())

    def _scarce(self, members: list[Kind], hosts: list[Host]) -> dict[str, tuple[tuple[str, int], ...]]:
        """For each resource that the core does not count, the nodes that might run out of it, and what they have."""
        found = {}
        for name, wanted in Load(members).extras.items():
            largest = max(dict(kind.needs.extras).get(name, 0) for kind in set(members))
            left = ((it, it.extras.get(name, 0) - self._layout.usage[it.name].extras[name]) for it in hosts)
            found[name] = tuple(
                (host.name, amount)
                for host, amount in left
                if amount < min(wanted, largest * (host.resources.gpus + len(self._without)))
            )
        return found

    def _made(self, size: _Size, hosts: list[Host], pools: set[str]) -> Request:
        within, pool = self._names(hosts, pools), ",".join(sorted(pools))
        return replace(JobSpec().request, pool=pool, nodes=size.nodes, each=size.each, within=within)

    def _names(self, hosts: list[Host], pools: set[str]) -> frozenset[str] | None:
        """None stands for the nodes that any job may use, so that most requests stay the same as nodes come and go."""
        names = frozenset(host.name for host in hosts)
        usual = {name for name, host in self._layout.hosts.items() if host.pool in pools and not host.is_exclusive}
        return None if names == usual else names

    def _stand_in(self) -> Request:
        """A barred group shows this size in the queue."""
        members = self._with_gpus or self._without
        return replace(JobSpec().request, nodes=len(members), each=_largest(member.resources for member in members))

    def _open(self, hosts: Iterable[Host]) -> list[Host]:
        return list(filter(self._layout.takes_work, hosts))


def _dealt(members: list[Kind], nodes: int) -> list[tuple[Kind, ...]]:
    """Give each member, the largest first, to the node that has least so far."""
    shares: list[list[Kind]] = [[] for _ in range(nodes)]
    emptiest = [(Resources(), 0, index) for index in range(nodes)]
    for kind, number in sorted(Counter(members).items(), key=lambda item: item[0].resources, reverse=True):
        for _ in range(number):
            held, pods, index = emptiest[0]
            shares[index].append(kind)
            heapreplace(emptiest, (held.plus(kind.resources), pods + 1, index))
    return [tuple(share) for share in shares]


def _common_pools(members: list[Kind], hosts: list[Host]) -> set[str]:
    """A job runs in one pool, which must have a node for each member."""
    ruled_out = {id(member.rules.ruled_out): member.rules.ruled_out for member in members}.values()
    return set.intersection(*({it.pool for it in hosts if it.pool and it.name not in names} for names in ruled_out))


def _has_enough(hosts: Iterable[Host], size: _Size) -> bool:
    return any(nodes >= size.nodes for nodes in Counter(host.pool for host in hosts).values())


def _largest(amounts: Iterable[Resources]) -> Resources:
    return Resources(*map(max, zip(*amounts, strict=True)))


def _installed(host: Host) -> Resources:
    return host.resources
