"""Decides each node's state from what the executor sees and from drains, repairs and maintenance windows."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from fairgpu.controller.attempts import sentence
from fairgpu.controller.renamed_pools import follow_nodes
from fairgpu.core.model import NodeState, Outcome
from fairgpu.core.view import SchedulerView
from fairgpu.executors.base import NodeGone, NodeSeen, OfCluster, Paused
from fairgpu.health.repairs import Repairs
from fairgpu.spec import Resources
from fairgpu.state.nodes import Nodes
from fairgpu.store.records import NodeRecord

log = logging.getLogger("fairgpu")


class Inventory:
    """The executor's latest report on each node. It is not in the database, so it outlasts a reload of memory."""

    def __init__(self) -> None:
        self._seen: dict[str, NodeSeen] = {}
        self.paused: str | None = None
        self._unsettled: dict[str, None] = {}  # The records of these nodes may be out of date.
        self._nodes: Nodes | None = None  # A new one means that memory was loaded again.
        self._edges: dict[int, int] = {}  # Each maintenance window next opens or closes at this time.

    def observe(self, observations: Iterable[OfCluster]) -> None:
        for seen in observations:
            match seen:
                case NodeSeen():
                    self._seen[seen.name], self._unsettled[seen.name] = seen, None
                case NodeGone():
                    self._seen.pop(seen.name, None)
                    self._unsettled[seen.name] = None
                case Paused() if sentence(seen.reason) != self.paused:
                    self.paused = sentence(seen.reason)
                    event = "scheduling resumed" if self.paused is None else "scheduling paused"
                    log.warning(event, extra={"fields": {"reason": self.paused}})

    def apply(self, nodes: Nodes, repairs: Repairs) -> None:
        """Set each node's state. Call this after the step's commands, which only record that a node is to drain."""
        names = [*self._unsettled, *(node.name for node in nodes.writes.nodes)]
        names += [repair.node for repair in repairs.changed.values()]
        if (edges := repairs.windows.edges()) != self._edges or nodes is not self._nodes:
            self._nodes, self._edges, names = nodes, edges, [*nodes, *self._seen]
        nodes.scheduler.pause(self.paused)
        self._unsettled = {
            name: None for name in dict.fromkeys(names) if not _settle(nodes, repairs, name, self._seen.get(name))
        }
        follow_nodes(nodes, self._seen)


def _settle(nodes: Nodes, repairs: Repairs, name: str, seen: NodeSeen | None) -> bool:
    """Bring one node up to date. Returns False if more must be done once the node is empty or a pause is over."""
    scheduler, known = nodes.scheduler, nodes.get(name)
    paused = scheduler.paused is not None
    if seen is None:
        if known and not paused:
            node = scheduler.nodes[name]
            nodes.update(replace(known, state=NodeState.DOWN if node.attempts else None, fault="it has gone"))
            scheduler.evict(node, Outcome.LOST)
        return name not in nodes

    drain = known.drain if known else nodes.past_drains.get(name)
    attempts = scheduler.nodes[name].attempts if known and seen.unmanaged else ()
    retired = seen.unmanaged.intersection(device for attempt in attempts for device in attempt.slots[name])
    uuids = replace(seen, unmanaged=seen.unmanaged - retired).managed if seen.unmanaged else seen.gpus
    record = NodeRecord(name, seen.pool, uuids, round(seen.cpus * 1000), seen.memory, NodeState.READY, drain)
    # During a pause a move to another pool waits too, since a reservation on the node could not be moved.
    shifted = known is not None and (_has_shifted(scheduler, known, seen) or (paused and known.pool != seen.pool))
    if known and shifted:
        record = replace(known, state=NodeState.DRAINING, fault="its GPUs changed under running jobs")
    elif seen.cordon is not None or drain is not None:
        record = replace(record, state=NodeState.DRAINING if drain else NodeState.CORDONED, fault=sentence(seen.cordon))
    elif seen.exclusive is not None:
        record = replace(record, fault=sentence(seen.exclusive))
    record = _out_of_service_if_needed(repairs, record)
    if seen.down is not None:
        record = replace(record, state=NodeState.DOWN, fault=sentence(seen.down))
    nodes.update(record)

    node, (gpus, cpus, memory) = scheduler.nodes[name], seen.taken
    node.zone = seen.zone
    scheduler.set_exclusive(node, seen.exclusive is not None)
    scheduler.set_retired(node, retired)
    scheduler.set_maintenance(node, window.starts if (window := repairs.windows.upcoming(name)) else None)
    scheduler.set_taken(node, Resources(gpus, round(cpus * 1000), memory))
    if seen.down is not None and not paused:
        scheduler.evict(node, Outcome.LOST)
    return not (shifted or retired or (paused and seen.down is not None and node.attempts))


def _out_of_service_if_needed(repairs: Repairs, record: NodeRecord) -> NodeRecord:
    """Drain or cordon the node if a repair or a maintenance window calls for that."""
    repair = repairs.get(record.name)
    if repairs.windows.under_way(record.name) or (repair and repair.drained is not None):
        return replace(record, state=NodeState.DRAINING)
    # Broken GPUs get no new work, even while `max_out` delays the drain.
    if repair and repair.fatal and record.state is not NodeState.DRAINING:
        return replace(record, state=NodeState.CORDONED)
    return record


def _has_shifted(scheduler: SchedulerView, known: NodeRecord, seen: NodeSeen) -> bool:
    """Whether a running attempt's pool or GPUs have changed. When a GPU drops out, those after it are renumbered."""
    return any(
        seen.pool != known.pool
        or any(seen.gpus[d : d + 1] != (uuid,) for d in attempt.slots[seen.name] for uuid in known.gpu_uuids[d : d + 1])
        for attempt in scheduler.nodes[seen.name].attempts
    )
