"""The nodes, as the database records them. controller/inventory.py decides each one's state."""

from collections.abc import Mapping
from dataclasses import replace

from sqlalchemy import bindparam, select

from fairgpu.core.model import NodeState
from fairgpu.core.scheduler import Scheduler
from fairgpu.errors import NotFound, did_you_mean
from fairgpu.state import ReadOnly
from fairgpu.store.reading import Reader
from fairgpu.store.records import NodeRecord, Writes, node_row
from fairgpu.store.schema import node_states, outside_use
from fairgpu.units import MINUTE

_LASTING = outside_use.c.ended.is_(None)
_END_USE = outside_use.update().where(_LASTING, outside_use.c.node == bindparam("of"))
_BEGIN_USE = outside_use.insert()


class NodesView(ReadOnly[str, NodeRecord]):
    _outside: dict[str, Mapping[str, int]]

    def outside_use(self, name: str) -> Mapping[str, int]:
        """The node's GPUs that work outside fairgpu holds, by namespace. On one machine the namespace is empty."""
        return self._outside.get(name, {})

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
        self.since: int | None = None  # The first node joined at this time.
        self._founders: dict[str, tuple[int, NodeRecord]] = {}  # These nodes joined with it, each at its own time.
        # The last nodes to leave each of these pools went unchanged to those others.
        self.successors: dict[str, set[str]] = {}
        self._outside = {}
        for at, node in store.node_history():
            scheduler.advance(at)
            self._apply(node)
        with store.reading() as db:
            for row in db.execute(select(outside_use).where(_LASTING).order_by(outside_use.c.id)):
                self._outside[row.node] = {**self.outside_use(row.node), row.namespace: row.gpus}

    def set_outside_use(self, name: str, gpus: Mapping[str, int]) -> None:
        """Record it for reports. It has a table of its own, since it changes too often to be replayed at each start."""
        if gpus != self.outside_use(name):
            now, self._outside[name] = self.scheduler.now, gpus
            rows = [{"node": name, "namespace": key, "gpus": held, "started": now} for key, held in gpus.items()]
            self.writes.add([(_END_USE, [{"of": name, "ended": now}]), (_BEGIN_USE, rows)])

    def update(self, node: NodeRecord) -> None:
        if self._items.get(node.name) != node:
            self._apply(node)
            self.writes.nodes.append(node)

    def backdate(self, to: int) -> bool:
        """Take the first nodes to have been in service since then, as a job shows. Returns whether that is news."""
        if self.since is None or self.since <= to:
            return False
        self.since, rows = to, []
        for name, (at, node) in self._founders.items():
            self.scheduler.pool(node.pool).capacity.add_span(to, at, node.capacity.gpus)
            self._founders[name] = to, node
            rows.append(node_row(replace(node, state=NodeState.READY, drain=None, fault=None), to))
        # Negative ids put these rows before all the others.
        rows = [row | {"id": id} for id, row in enumerate(rows, -len(rows))]
        self.writes.add([(node_states.delete().where(node_states.c.id < 0), [{}]), (node_states.insert(), rows)])
        return True

    def _note_move(self, old: NodeRecord | None, new: NodeRecord) -> None:
        if old is None or old.pool != new.pool or new.state is None:
            self.successors.pop(new.pool, None)
        if old and old.pool != new.pool and old.gpu_uuids == new.gpu_uuids:
            self.successors.setdefault(old.pool, set()).add(new.pool)

    def _apply(self, node: NodeRecord) -> None:
        self.since = self.scheduler.now if self.since is None else self.since
        if self.scheduler.now <= self.since + MINUTE:
            self._founders.setdefault(node.name, (self.scheduler.now, node))
        self._note_move(self._items.get(node.name), node)
        if node.state is None:
            self.set_outside_use(node.name, {})
            self.scheduler.remove_node(self.scheduler.nodes[node.name])
            del self._items[node.name]
            if node.drain is not None:
                self.past_drains[node.name] = node.drain
        else:
            self.scheduler.set_node(node.name, node.pool, node.capacity, node.state, node.unmanaged)
            self._items[node.name] = node
            self.past_drains.pop(node.name, None)
