"""Chooses the nodes for a job, and the cheapest victims there. Among equally good nodes, a gang prefers one zone."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import itemgetter
from typing import NamedTuple

from fairgpu.core.books.accounts import Account
from fairgpu.core.books.pool import Pool
from fairgpu.core.constraints import are_enough, has_required
from fairgpu.core.model import Attempt
from fairgpu.core.node import Node
from fairgpu.spec import Request, Resources
from fairgpu.units import WHOLE

Allowed = Callable[[Node], bool]
Cost = Callable[[Attempt], float]


class Placement(NamedTuple):
    nodes: list[Node]
    victims: list[Attempt]
    amounts: dict[Node, Resources] | None = None  # The job's parts take this much of each node, which is free.


def find_free(pool: Pool, request: Request, allowed: Allowed) -> list[Node] | None:
    """Nodes on which the job can start at once, the tightest fit first, so that whole nodes stay whole.

    A gang takes a looser fit if that puts it in fewer zones.
    """
    each, required, allowed = request.each, request.including, _constrained(request, allowed)
    if each.fraction:
        return _find_gap(pool, each, allowed)
    nodes = [pool.nodes[name] for name in sorted(required) if name in pool.nodes] if required else []
    if required and sum(node.has_free(each) and allowed(node) for node in nodes) < len(required):
        return None
    if len(nodes) == request.nodes:
        return nodes
    if pool.room.idle_centigpus >= request.centigpus:
        for gpus in sorted(pool.room.by_gpus):
            if gpus >= each.gpus:
                for node in pool.room.by_gpus[gpus]:
                    if node.has_free(each) and allowed(node) and node.name not in required:
                        nodes.append(node)
                        if len(nodes) == request.nodes and zone_count(nodes) == 1:
                            return nodes
    chosen = nodes[: request.nodes]
    return next(in_fewer_zones(request, chosen, nodes), chosen) if len(chosen) == request.nodes else None


def _constrained(request: Request, allowed: Allowed) -> Allowed:
    names = request.allowed
    return lambda node: node.suits(names) and allowed(node)


def _find_gap(pool: Pool, each: Resources, allowed: Allowed) -> list[Node] | None:
    """Place a fractional job on the fullest device that has room, or else on an empty one on the fullest node."""

    def tightness(node: Node) -> tuple[int, int]:
        return max((load for load in node.shared if load + each.fraction <= WHOLE), default=0), -node.room.gpus

    nodes = [node for alike in pool.room.by_gpus.values() for node in alike if node.room.covers(each)]
    nodes.sort(key=tightness, reverse=True)
    return next(([node] for node in nodes if node.has_free(each) and allowed(node)), None)


def find_victims(
    pool: Pool, request: Request, candidates: Iterable[Attempt], allowed: Mapping[str, Node], cost: Cost
) -> Placement | None:
    """The cheapest way to fit the whole job by stopping some candidates, with no victim that could be left running.

    `allowed` has the nodes to consider, by name.
    """
    each, names = request.each, request.allowed
    on_node: defaultdict[str, list[Attempt]] = defaultdict(list)
    for attempt in candidates:
        for name in attempt.slots:
            if name in allowed:
                on_node[name].append(attempt)

    options: list[tuple[float, int, Node, list[Attempt]]] = []
    for gpus, nodes in pool.room.by_gpus.items():
        for node in nodes if gpus >= each.gpus else ():
            if node.name in allowed and node.room.covers(each) and node.suits(names):
                options.append((0.0, 0, node, []))
    for name, attempts in on_node.items():
        node = allowed[name]
        if node.obtainable_gpus >= each.gpus and not node.room.covers(each) and node.suits(names):
            victims = _victims_on(node, each, attempts, cost)
            if victims:
                # A gang that frees several of the job's nodes is paid for once, and its nodes sort together.
                # Among equally cheap nodes, a job on one node takes the tightest fit, as in find_free.
                if request.nodes == 1:
                    options.append((sum(map(cost, victims)), node.obtainable_gpus, node, victims))
                else:
                    price = sum([cost(a) / min(len(a.slots), request.nodes) for a in victims])
                    options.append((price, victims[-1].job.id, node, victims))
    options.sort(key=itemgetter(0, 1))
    if request.including:
        options.sort(key=lambda option: option[2].name not in request.including)
    chosen = options[: request.nodes]
    if not are_enough(request, [option[2] for option in chosen]):
        return None
    if request.nodes == 1:
        return Placement([chosen[0][2]], chosen[0][3])
    victims = list(dict.fromkeys(victim for option in chosen for victim in option[3]))
    cheapest = _prune_victims(request, [option[2] for option in options], victims, cost)
    if zone_count(cheapest.nodes) > 1:
        dearest = max(option[0] for option in chosen)
        as_cheap = {node: victims for price, _, node, victims in options if price <= dearest}
        for group in in_fewer_zones(request, cheapest.nodes, as_cheap):
            other = _prune_victims(request, group, list(dict.fromkeys(v for n in group for v in as_cheap[n])), cost)
            if sum(map(cost, other.victims)) <= sum(map(cost, cheapest.victims)):
                return other
    return cheapest


def restart_cost(attempt: Attempt) -> float:
    """A stop wastes a restart on each GPU, plus one for the nuisance. Spare work costs less, and idle work least."""
    return (attempt.centigpus / WHOLE + 1) * (1e-5 if attempt.idle else 100_000 if attempt.funded else 1)


def costs(pool: Pool, now: int) -> Cost:
    """Prices a stop by its restart and its unsaved work. Among one owner's equals, the lower priority is cheaper."""
    policy, known, priorities = pool.policy, dict[Attempt, float](), dict[Account, list[int]]()

    def cost(attempt: Attempt) -> float:
        if attempt not in known:
            at_risk = 0.0 if attempt.idle else attempt.at_risk(now)
            if attempt.job.lost and not attempt.funded:
                # Spare work that has lost its progress before will probably lose it again before it finishes.
                at_risk *= policy.preemption_margin / (policy.preemption_margin + attempt.job.lost)
            if (owner := pool.ledger.payer(attempt, attempt.funded)) not in priorities:
                priorities[owner] = sorted({other.job.request.priority for other in owner.preemptible})
            lower = bisect_left(priorities[owner], attempt.job.request.priority)
            known[attempt] = restart_cost(attempt) * (1 + at_risk / policy.small_loss) * (1 + lower * 1e-9)
        return known[attempt]

    return cost


def _victims_on(node: Node, each: Resources, attempts: list[Attempt], cost: Cost) -> list[Attempt] | None:
    def enough(victims: list[Attempt]) -> bool:
        return node.room_without(victims).covers(each)

    if len(attempts) == 1:
        return attempts if enough(attempts) else None
    if len(attempts) > 2 and not enough(attempts):
        return None
    attempts = _by_device(node, attempts, cost) if node.fractional and each.gpus else sorted(attempts, key=cost)
    taken = []
    for attempt in attempts:
        taken.append(attempt)
        if enough(taken):
            break
    else:
        return None
    if len(taken) == 1:
        return taken
    for attempt in reversed(taken.copy()):
        if enough(others := [victim for victim in taken if victim is not attempt]):
            taken = others
    # One larger victim may cost less than several small ones.
    alone = next(([attempt] for attempt in attempts if enough([attempt])), taken)
    return min(taken, alone, key=lambda victims: sum(map(cost, victims)))


def _by_device(node: Node, attempts: list[Attempt], cost: Cost) -> list[Attempt]:
    """Sort attempts cheapest first, keeping together those that share a device, since all must go to free it."""
    together: defaultdict[object, list[Attempt]] = defaultdict(list)
    for attempt in attempts:
        together[attempt.slots[node.name] or attempt].append(attempt)
    return [attempt for group in sorted(together.values(), key=lambda g: sum(map(cost, g))) for attempt in group]


def _prune_victims(request: Request, nodes: list[Node], victims: list[Attempt], cost: Cost) -> Placement:
    """Stopping a gang frees nodes beyond those it was chosen for, which can make other victims needless."""
    by_name = {node.name: node for node in nodes}
    going: defaultdict[str, list[Attempt]] = defaultdict(list)
    for victim in victims:
        for name in victim.slots:
            going[name].append(victim)

    def fits(name: str, without: list[Attempt]) -> bool:
        return by_name[name].room_without(without).covers(request.each)

    fitting = {name for name in by_name if fits(name, going[name])}
    needed = []
    for victim in sorted(victims, key=cost, reverse=True):
        others = {name: [a for a in going[name] if a is not victim] for name in victim.slots if name in fitting}
        lost = {name for name in others if not fits(name, others[name])}
        if len(fitting) - len(lost) >= request.nodes and request.including.isdisjoint(lost):
            fitting -= lost
            going.update(others)
        else:
            needed.append(victim)
    return Placement([node for node in nodes if node.name in fitting][: request.nodes], needed)


def zone_count(nodes: Iterable[Node]) -> int:
    """The number of zones that the nodes lie in. Nodes with no zone count as one zone."""
    return len({node.zone for node in nodes})


def in_fewer_zones(request: Request, chosen: list[Node], candidates: Iterable[Node]) -> Iterator[list[Node]]:
    """Ways to take as many nodes as were chosen from fewer zones. Within a zone the first candidates are taken.

    The smallest zone that is large enough comes first, so that large zones stay whole. Last come the largest together.
    The nodes that the job must have come first among the candidates.
    """
    by_zone: defaultdict[str, list[Node]] = defaultdict(list)
    for node in candidates:
        by_zone[node.zone].append(node)
    wanted, unzoned = len(chosen), by_zone.pop("", [])
    yield from (zone[:wanted] for zone in sorted(by_zone.values(), key=len) if are_enough(request, zone))
    largest = [node for zone in (*sorted(by_zone.values(), key=len, reverse=True), unzoned) for node in zone][:wanted]
    if zone_count(largest) < zone_count(chosen) and has_required(request, largest):
        yield largest
