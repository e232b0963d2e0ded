"""The nodes that a job may use, and those that it must. See `Request.within` and `Request.including`."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from fairgpu.core.model import Attempt, NodeState
from fairgpu.core.node import Node
from fairgpu.spec import Request, Resources

Names = frozenset[str] | None  # None stands for every node.
_MOST_SCOPES = 4096


def allowed_among(request: Request, nodes: list[Node]) -> list[Node]:
    names = request.allowed
    if names is None:
        return [node for node in nodes if not node.exclusive]
    return [node for node in nodes if node.name in names]


def are_enough(request: Request, nodes: Collection[Node]) -> bool:
    """Whether the job's nodes could be chosen from among these, all of which it may use."""
    return len(nodes) >= request.nodes and (not request.including or has_required(request, nodes))


def has_required(request: Request, nodes: Iterable[Node]) -> bool:
    return not request.including or request.including.issubset(node.name for node in nodes)


class Scope(NamedTuple):
    """The nodes of one pool that a constraint leaves."""

    names: Names
    in_service: Counter[Resources]  # This counts the nodes of each capacity.
    installed: Counter[Resources]


class Scopes:
    """Thousands of jobs share a few constraints, so each is worked out once for as long as no node changes."""

    def __init__(self, nodes: Mapping[str, Node]) -> None:
        self._nodes = nodes
        self._known: dict[frozenset[str], Scope] = {}

    def forget(self) -> None:
        self._known.clear()

    def of(self, allowed: frozenset[str]) -> Scope:
        if (scope := self._known.get(allowed)) is None:
            if len(self._known) >= _MOST_SCOPES:
                self.forget()
            nodes = [self._nodes[name] for name in allowed if name in self._nodes]
            scope = self._known[allowed] = Scope(
                None if len(nodes) == len(self._nodes) else frozenset(node.name for node in nodes),
                Counter(node.capacity for node in nodes if node.state is NodeState.READY),
                Counter(node.installed for node in nodes),
            )
        return scope

    def names(self, allowed: Names) -> Names:
        return None if allowed is None else self.of(allowed).names

    def narrow(self, request: Request) -> bool:
        """Whether the request has less choice than others. A constraint that allows the whole pool changes nothing."""
        return bool(request.including) or (request.allowed is not None and self.of(request.allowed).names is not None)

    def in_place_of(self, attempt: Attempt, request: Request) -> Names:
        """The nodes that would suit the request as well as those that the attempt holds."""
        return self.names(request.allowed if request.including.isdisjoint(attempt.slots) else request.including)


def count_covering(shapes: Counter[Resources], each: Resources) -> int:
    total = 0
    for shape, count in shapes.items():
        if shape.covers(each):
            total += count
    return total
