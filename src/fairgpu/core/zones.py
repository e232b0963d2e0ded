"""Keeping a gang's nodes close together. It is only ever a choice among nodes that are otherwise as good."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from fairgpu.core.node import Node


def spread(nodes: Iterable[Node]) -> int:
    """In how many zones they lie. Nodes with no zone count as one."""
    return len({node.zone for node in nodes})


def closer(chosen: list[Node], candidates: Iterable[Node]) -> Iterator[list[Node]]:
    """Ways to take as many nodes as were chosen from fewer zones. Within a zone the first candidates are taken.

    The smallest zone that is large enough comes first, so that large zones stay whole. Last come the largest together.
    """
    by_zone: defaultdict[str, list[Node]] = defaultdict(list)
    for node in candidates:
        by_zone[node.zone].append(node)
    wanted, unzoned = len(chosen), by_zone.pop("", [])
    yield from (zone[:wanted] for zone in sorted(by_zone.values(), key=len) if len(zone) >= wanted)
    largest = [node for zone in (*sorted(by_zone.values(), key=len, reverse=True), unzoned) for node in zone][:wanted]
    if spread(largest) < spread(chosen):
        yield largest
