"""The nodes, as the database records them. controller/inventory.py decides each one's state."""

from fairgpu.core.scheduler import Scheduler
from fairgpu.errors import NotFound, did_you_mean
from fairgpu.state import ReadOnly
from fairgpu.store.reading import Reader
from fairgpu.store.records import NodeRecord, Writes


class NodesView(ReadOnly[str, NodeRecord]):
    def find(self, name: str) -> NodeRecord:
        if name not in self:
            raise NotFound(f"there is no node {name[:100]!r}. {did_you_mean(name, list(self))}")
        return self[name]


class Nodes(NodesView):
    def __init__(self, store: Reader, scheduler: Scheduler, writes: Writes) -> None:
        """Replay every change of every node, from which the scheduler learns each pool's past capacity."""
        super().__init__()
        self.scheduler, self.writes = scheduler, writes
        self.past_drains: dict[str, str] = {}  # A node that was removed while drained is drained again if it returns.
        for at, node in store.node_history():
            scheduler.advance(at)
            self._apply(node)

    def update(self, node: NodeRecord) -> None:
        if self._items.get(node.name) != node:
            self._apply(node)
            self.writes.nodes.append(node)

    def _apply(self, node: NodeRecord) -> None:
        if node.state is None:
            self.scheduler.remove_node(self.scheduler.nodes[node.name])
            del self._items[node.name]
            if node.drain is not None:
                self.past_drains[node.name] = node.drain
        else:
            self.scheduler.set_node(node.name, node.pool, node.capacity, node.state, node.unmanaged)
            self._items[node.name] = node
            self.past_drains.pop(node.name, None)
