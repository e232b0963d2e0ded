"""A pool's nodes in service, indexed by the room on them."""

from collections import Counter, defaultdict
from itertools import chain

from fairgpu.core.model import NodeState
from fairgpu.core.node import Node
from fairgpu.spec import Resources
from fairgpu.units import WHOLE


class Room:
    def __init__(self) -> None:
        self.shapes: Counter[Resources] = Counter()  # This counts the nodes of each capacity.
        self.by_gpus: defaultdict[int, dict[Node, None]] = defaultdict(dict)  # The key is the GPUs of room.
        self.by_obtainable_gpus: defaultdict[int, dict[Node, None]] = defaultdict(dict)
        self.idle_gpus = 0  # This is the room on all the nodes together, in whole GPUs.
        self.idle_centigpus = 0  # This is the same room, with the gaps on shared devices added.
        self.shared_gpus = 0
        self.exclusive: Counter[Resources] = Counter()  # This counts those of `shapes` that are exclusive.

    def node_size(self) -> int:
        return max((capacity.gpus for capacity in self.shapes), default=0)

    def obtainable(self, gpus: int) -> list[Node]:
        """The nodes that have at least that many GPUs free or preemptible."""
        return list(chain.from_iterable(nodes for has, nodes in self.by_obtainable_gpus.items() if has >= gpus))

    def remove(self, node: Node) -> None:
        """A node is taken out before any change to it, and added again afterwards."""
        if node.state is NodeState.READY:
            self._count(node, -1)
            del self.by_obtainable_gpus[node.obtainable_gpus][node]
            del self.by_gpus[node.room.gpus][node]
            if not self.shapes[node.capacity]:
                del self.shapes[node.capacity]

    def add(self, node: Node) -> None:
        if node.fractional or node.shared or node.cleared_for:
            node.repack()
        if node.state is NodeState.READY:
            self._count(node, 1)
            self.by_gpus[node.room.gpus][node] = None
            self.by_obtainable_gpus[node.obtainable_gpus][node] = None

    def _count(self, node: Node, sign: int) -> None:
        self.shapes[node.capacity] += sign
        if node.exclusive:
            self.exclusive[node.capacity] += sign
        idle = sign * max(node.room.gpus, 0)
        self.idle_gpus += idle
        self.idle_centigpus += idle * WHOLE
        for load in node.shared:
            self.shared_gpus += sign
            self.idle_centigpus += sign * (WHOLE - load)
