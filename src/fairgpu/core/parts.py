"""Places the parts of a job that need not have equal shares of its nodes. See `Request.parts`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import TypeVar

from fairgpu.core.node import Node
from fairgpu.spec import Part, Resources

Item = TypeVar("Item")

_MOST_RETRIES = 500  # Packing is a hard problem, so a search gives up after this many, or sooner among many nodes.


def scatter(
    parts: Sequence[Part], nodes: Sequence[Node], has_room: Callable[[Node, Resources], bool]
) -> dict[Node, Resources] | None:
    """What the job takes of each node, if all its parts fit. Earlier nodes are preferred."""
    left = {scarce.name: dict(scarce.left) for part in parts for scarce in part.scarce}

    def total(load: list[int]) -> Resources:
        return reduce(Resources.plus, (parts[kind].each for kind in load))

    def takes(place: int, load: list[int]) -> bool:
        node, part = nodes[place], parts[load[-1]]
        if not (node.suits(part.within) and part.avoids.isdisjoint(load[:-1]) and has_room(node, total(load))):
            return False
        used = Counter[str]()
        for name, amount, _ in (scarce for kind in load for scarce in parts[kind].scarce):
            used[name] += amount
        return all(amount <= left[name].get(node.name, amount) for name, amount in used.items())

    kinds = sorted(range(len(parts)), key=lambda kind: parts[kind].each, reverse=True)
    loads = arrange([kind for kind in kinds for _ in range(parts[kind].number)], len(nodes), takes)
    return None if loads is None else {nodes[place]: total(load) for place, load in loads.items()}


def arrange(items: list[Item], places: int, takes: Callable[[int, list[Item]], bool]) -> dict[int, list[Item]] | None:
    """Put each item in the first place that takes it, and move earlier items on whenever one finds none.

    Equal items must be next to each other. `takes` is given what the place would hold, with the new item last.
    """
    loads: defaultdict[int, list[Item]] = defaultdict(list)
    chosen: list[int] = []
    first = retries = 0
    while len(chosen) < len(items):
        item = items[len(chosen)]
        place = next((place for place in range(first, places) if takes(place, [*loads.get(place, ()), item])), None)
        if place is not None:
            chosen.append(place)
            loads[place].append(item)
            # Equal items take their places in order, so that no arrangement is tried twice.
            first = place if items[len(chosen) : len(chosen) + 1] == [item] else 0
            continue
        retries += 1 + places // 16
        while True:  # To move items of the last kind would make no room for more of them.
            if not chosen or retries > _MOST_RETRIES:
                return None
            first = chosen.pop() + 1
            if loads[first - 1].pop() != items[-1]:
                break
    return {place: loads[place] for place in sorted(loads) if loads[place]}
