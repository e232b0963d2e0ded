"""A pool's nodes in service, indexed by the room on them."""

from collections import Counter, defaultdict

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
        # Each node is mapped to what it was filed with: its room, obtainable GPUs, idle centigpus and shared devices.
        self._filed: dict[Node, tuple[int, int, int, int]] = {}
        self._node_size = 0

    def node_size(self) -> int:
        return self._node_size

    def obtainable(self, gpus: int) -> list[Node]:
        """The nodes that have at least that many GPUs free or preemptible."""
        found: list[Node] = []
        for has, nodes in self.by_obtainable_gpus.items():
            if has >= gpus:
                found += nodes
        return found

    def remove(self, node: Node) -> None:
        """A node is taken out before its state, capacity or exclusiveness changes, and added again afterwards."""
        if node in self._filed:
            self._unfile(node)
            del self._filed[node]
            self._count_shape(node, -1)

    def add(self, node: Node) -> None:
        self.update(node)
        if node.state is NodeState.READY:
            self._file(node)
            self._count_shape(node, 1)

    def update(self, node: Node) -> None:
        """Call this after the node's room has changed, or which of its attempts are preemptible."""
        if node.fractional or node.shared or node.cleared_for:
            node.repack()
        node.revise()
        if node in self._filed:
            self._unfile(node)
            self._file(node)

    def _file(self, node: Node) -> None:
        gpus, obtainable, shared = node.room.gpus, node.obtainable_gpus, len(node.shared)
        idle = gpus * WHOLE if gpus > 0 else 0
        if shared:
            idle += shared * WHOLE - sum(node.shared)
            self.shared_gpus += shared
        self._filed[node] = gpus, obtainable, idle, shared
        self.by_gpus[gpus][node] = self.by_obtainable_gpus[obtainable][node] = None
        self.idle_gpus += gpus if gpus > 0 else 0
        self.idle_centigpus += idle

    def _unfile(self, node: Node) -> None:
        gpus, obtainable, idle, shared = self._filed[node]
        del self.by_gpus[gpus][node], self.by_obtainable_gpus[obtainable][node]
        self.idle_gpus -= gpus if gpus > 0 else 0
        self.idle_centigpus -= idle
        self.shared_gpus -= shared

    def _count_shape(self, node: Node, sign: int) -> None:
        self.shapes[node.capacity] += sign
        if node.exclusive:
            self.exclusive[node.capacity] += sign
        if sign > 0:
            self._node_size = max(self._node_size, node.capacity.gpus)
        elif not self.shapes[node.capacity]:
            del self.shapes[node.capacity]
            if node.capacity.gpus == self._node_size:
                self._node_size = max((capacity.gpus for capacity in self.shapes), default=0)
