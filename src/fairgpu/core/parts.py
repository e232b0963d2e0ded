"""Places the parts of a job that need not have equal shares of its nodes. See `Request.parts`."""

from collections.abc import Callable, Sequence
from math import inf

from fairgpu.core.node import Node
from fairgpu.spec import Part, Resources


def scatter(
    parts: Sequence[Part], nodes: Sequence[Node], has_room: Callable[[Node, Resources], bool]
) -> dict[Node, Resources] | None:
    """What the job takes of each node, if all its parts fit. Each goes on the first of the nodes that has room."""
    by_size = sorted(parts, key=lambda part: part.each, reverse=True)
    if (found := _first_fit(by_size, nodes, has_room)) or len(parts) == 1:
        return found
    by_choice = sorted(by_size, key=lambda part: sum(node.suits(part.within) for node in nodes))
    return _first_fit(by_choice, nodes, has_room) or _first_fit(by_size, nodes[::-1], has_room)


def _first_fit(
    parts: Sequence[Part], nodes: Sequence[Node], has_room: Callable[[Node, Resources], bool]
) -> dict[Node, Resources] | None:
    amounts: dict[Node, Resources] = {}
    counts: dict[Node, tuple[int, float]] = {}  # Each node has so many parts, and may have so many.
    for part in parts:
        left = part.number
        for node in (node for node in nodes if node.suits(part.within)):
            there, most = counts.get(node, (0, inf))
            most = min(most, part.most)
            while left and there < most and has_room(node, more := amounts.get(node, Resources()).plus(part.each)):
                left, there = left - 1, there + 1
                amounts[node], counts[node] = more, (there, most)
            if not left:
                break
        if left:
            return None
    return amounts
