"""Nodes: what the executor sees, joined with what administrators and repairs have asked for."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from fairgpu import wire
from fairgpu.controller.attempts import sentence
from fairgpu.controller.clock import iso
from fairgpu.controller.health import maintenance, repairs
from fairgpu.controller.lab import Caller, Lab
from fairgpu.core.model import NodeState, Outcome, Resources
from fairgpu.errors import BadInput
from fairgpu.executors.base import NodeGone, NodeSeen, OfCluster, Paused
from fairgpu.health import repair as rules
from fairgpu.health.repair import Step
from fairgpu.store.records import NodeRecord
from fairgpu.units import from_centigpus

log = logging.getLogger("fairgpu")


class Inventory:
    """The executor's last word on each node. It is kept apart from the lab, which may be rebuilt."""

    def __init__(self) -> None:
        self._seen: dict[str, NodeSeen] = {}
        self.paused: str | None = None
        self._unsettled: dict[str, None] = {}  # the nodes on which the lab may be out of date
        self._lab: Lab | None = None
        self._edges: dict[int, int] = {}  # of the maintenance windows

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

    def apply(self, lab: Lab) -> None:
        """Set each node's state. This comes after the step's commands, which only say whether it is to drain."""
        names = [*self._unsettled, *(node.name for node in lab.writes.nodes)]
        names += [repair.node for repair in lab.writes.repairs.values()]
        maintenance.expire(lab)
        if (edges := maintenance.edges(lab)) != self._edges or lab is not self._lab:
            self._lab, self._edges, names = lab, edges, [*lab.nodes, *self._seen]
        lab.scheduler.pause(self.paused)
        self._unsettled = {name: None for name in dict.fromkeys(names) if not _settle(lab, name, self._seen.get(name))}


def _settle(lab: Lab, name: str, seen: NodeSeen | None) -> bool:
    """Returns False if more must be done later, once the node is empty or a pause is over."""
    scheduler, known = lab.scheduler, lab.nodes.get(name)
    paused = scheduler.paused is not None
    if seen is None:
        if known and not paused:
            node = scheduler.nodes[name]
            _update(lab, replace(known, state=NodeState.DOWN if node.attempts else None, fault="it has gone"))
            scheduler.evict(node, Outcome.LOST)
        return name not in lab.nodes

    drain = known.drain if known else lab.drains_of_the_gone.get(name)
    record = NodeRecord(name, seen.pool, seen.gpus, round(seen.cpus * 1000), seen.memory, NodeState.READY, drain)
    # During a pause a move to another pool waits too, since a reservation on the node could not be moved.
    shifted = known is not None and (_has_shifted(lab, known, seen) or (paused and known.pool != seen.pool))
    if known and shifted:
        record = replace(known, state=NodeState.DRAINING, fault="its GPUs changed under running jobs")
    elif seen.cordon is not None or drain is not None:
        record = replace(record, state=NodeState.DRAINING if drain else NodeState.CORDONED, fault=sentence(seen.cordon))
    record = _with_care(lab, record)
    if seen.down is not None:
        record = replace(record, state=NodeState.DOWN, fault=sentence(seen.down))
    _update(lab, record)

    node, (gpus, cpus, memory) = scheduler.nodes[name], seen.taken
    node.zone = seen.zone
    scheduler.set_maintenance(node, window.starts if (window := maintenance.upcoming(lab, name)) else None)
    scheduler.set_taken(node, Resources(gpus, round(cpus * 1000), memory))
    if seen.down is not None and not paused:
        scheduler.evict(node, Outcome.LOST)
    return not (shifted or (paused and seen.down is not None and node.attempts))


def _with_care(lab: Lab, record: NodeRecord) -> NodeRecord:
    """Take the node out of service if a repair or a maintenance window needs that."""
    if maintenance.under_way(lab, record.name):
        record = replace(record, state=NodeState.DRAINING)
    if (repair := lab.repairs.get(record.name)) and (state := repairs.state_for(repair)):
        record = replace(record, state=record.state if record.state is NodeState.DRAINING else state)
    return record


def _has_shifted(lab: Lab, known: NodeRecord, seen: NodeSeen) -> bool:
    """Whether an attempt's slot no longer means what it did. When a GPU drops out, those after it are renumbered."""
    return any(
        seen.pool != known.pool or any(seen.gpus[d : d + 1] != (known.gpu_uuids[d],) for d in attempt.slots[seen.name])
        for attempt in lab.scheduler.nodes[seen.name].attempts
    )


def drain(lab: Lab, caller: Caller, name: str, reason: str, force: bool) -> None:
    caller.must_be_admin("drain a node")
    node = lab.node(name)
    _update(lab, replace(node, drain=reason or node.drain or f"drained by {caller.name}"))
    lab.note("node drained", node=name, by=caller.name, reason=reason, force=force)
    if force:
        lab.scheduler.evict(lab.scheduler.nodes[name], Outcome.DRAINED)


def resume(lab: Lab, caller: Caller, name: str) -> None:
    """End a person's drain, and any repair whose command and checks are not under way."""
    caller.must_be_admin("resume a node")
    node, repair = lab.node(name), lab.repairs.get(name)
    if repair and repair.is_under_way and node.drain is None:
        raise BadInput(f"node {name} is being repaired, and returns by itself if that works: see `fairgpu node list`")
    if repair and not repair.is_under_way:
        repairs.save(lab, rules.resume(repair, lab.scheduler.now))
    if node.drain is not None:
        _update(lab, replace(node, drain=None))
        lab.note("node resumed", node=name, by=caller.name)


def view(lab: Lab, name: str) -> wire.Node:
    record, node, now = lab.node(name), lab.scheduler.nodes[name], lab.scheduler.now
    draining, paused = node.state is NodeState.DRAINING, lab.scheduler.paused
    held_for = node.reservation or min(node.cleared_for, key=lambda held: (held.due, held.job.id), default=None)
    ends = [max(now, attempt.yields_at(now) if attempt.notice is None else now) for attempt in node.attempts]
    reasons = [None if paused is None else f"scheduling is paused: {paused}", record.fault, record.drain]
    repair, window = lab.repairs.get(name), maintenance.upcoming(lab, name)
    return wire.Node(
        name=name,
        pool=node.pool,
        zone=node.zone or None,
        state=_state(lab, name),
        reason="; ".join(filter(None, [*reasons, repair.cause if repair else None])) or None,
        gpus=node.installed.gpus,
        free_gpus=from_centigpus(node.free_centigpus),
        taken_gpus=node.installed.gpus - node.capacity.gpus,
        cpus=node.installed.millicpus / 1000,
        memory=node.installed.memory,
        jobs=sorted(attempt.job.id for attempt in node.attempts),
        reserved_for=held_for.job.id if held_for else None,
        empty_by=iso(max(ends)) if draining and ends else None,
        repair=repairs.view(repair) if repair else None,
        maintenance=maintenance.view(window) if window else None,
    )


def _state(lab: Lab, name: str) -> wire.NodeState:
    node, repair = lab.scheduler.nodes[name], lab.repairs.get(name)
    if repair and repair.is_under_way:
        return cast(wire.NodeState, repair.step.value)
    if node.state is not NodeState.DRAINING or node.attempts:
        return cast(wire.NodeState, node.state.value)
    if repair and repair.step is Step.ESCALATED:
        return "broken"
    return "maintenance" if maintenance.under_way(lab, name) else "drained"


def _update(lab: Lab, node: NodeRecord) -> None:
    if lab.nodes.get(node.name) != node:
        lab.apply_node(node)
        lab.writes.nodes.append(node)
