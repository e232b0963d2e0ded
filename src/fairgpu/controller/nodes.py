"""Draining and resuming a node, and nodes as the API shows them. inventory.py sets their states."""

from dataclasses import replace
from typing import cast

from fairgpu import wire
from fairgpu.controller.lab import LabView
from fairgpu.core.model import NodeState, Outcome
from fairgpu.errors import BadInput
from fairgpu.health import maintenance
from fairgpu.health import repair_rules as rules
from fairgpu.health.repair_rules import Step
from fairgpu.health.repairs import Repairs
from fairgpu.health.repairs import view as repair_view
from fairgpu.state.callers import Caller
from fairgpu.state.clock import iso
from fairgpu.state.nodes import Nodes
from fairgpu.store.schema import UNHEALTHY
from fairgpu.units import from_centigpus


def drain(nodes: Nodes, caller: Caller, name: str, reason: str, force: bool) -> None:
    caller.must_be_admin("drain a node")
    node = nodes.find(name)
    nodes.update(replace(node, drain=reason or node.drain or f"drained by {caller.name}"))
    nodes.writes.note("node drained", node=name, by=caller.name, reason=reason, force=force)
    if force:
        nodes.scheduler.evict(nodes.scheduler.nodes[name], Outcome.DRAINED)


def resume(nodes: Nodes, repairs: Repairs, caller: Caller, name: str, reason: str = "") -> None:
    """End a person's drain, and any repair whose command and checks are not under way."""
    caller.must_be_admin("resume a node")
    node, repair = nodes.find(name), repairs.get(name)
    if repair and repair.is_under_way and node.drain is None:
        raise BadInput(f"node {name} is being repaired, and returns by itself if that works: see `fairgpu node list`")
    if repair and not repair.is_under_way:
        repairs.save(rules.resume(repair, nodes.scheduler.now))
    if node.drain is not None:
        nodes.update(replace(node, drain=None))
    if repair or node.drain is not None:
        nodes.writes.note("node resumed", node=name, by=caller.name, reason=reason or None)


def view(lab: LabView, name: str) -> wire.Node:
    record, node, now = lab.nodes.find(name), lab.scheduler.nodes[name], lab.scheduler.now
    draining, paused = node.state is NodeState.DRAINING, lab.scheduler.paused
    held_for = node.reservation or min(node.cleared_for, key=lambda held: (held.due, held.job.id), default=None)
    ends = [max(now, attempt.preemptible_at(now) if attempt.staying else now) for attempt in node.attempts]
    reasons = [None if paused is None else f"scheduling is paused: {paused}", record.fault, record.drain]
    repair, window = lab.repairs.get(name), lab.windows.upcoming(name)
    jobs = sorted((attempt.job for attempt in node.attempts), key=lambda job: job.id)
    return wire.Node(
        name=name,
        pool=node.pool,
        zone=node.zone or None,
        state=_state(lab, name),
        reason="; ".join(filter(None, [*reasons, repair.cause if repair else None])) or None,
        gpus=node.installed.gpus,
        free_gpus=from_centigpus(node.free_centigpus),
        taken_gpus=node.installed.gpus - node.capacity.gpus - len(node.aside) + len(node.outsiders),
        taken_gpus_by_namespace={
            key: gpus for key, gpus in lab.nodes.outside_use(name).items() if key not in ("", UNHEALTHY)
        },
        gpu_indices=list(node.devices),
        set_aside=[wire.SetAside(gpu=gpu, users=list(users)) for gpu, users in sorted(node.outsiders.items())],
        cpus=node.installed.millicpus / 1000,
        memory=node.installed.memory,
        taken_cpus=(node.installed.millicpus - node.capacity.millicpus) / 1000,
        taken_memory=node.installed.memory - node.capacity.memory,
        jobs=[job.id for job in jobs],
        job_labels=[job.label for job in jobs],
        reserved_for=held_for.job.id if held_for else None,
        reserved_for_label=held_for.job.label if held_for else None,
        empty_by=iso(max(ends)) if draining and ends else None,
        repair=repair_view(repair) if repair else None,
        maintenance=maintenance.view(window) if window else None,
    )


def _state(lab: LabView, name: str) -> wire.NodeState:
    node, repair = lab.scheduler.nodes[name], lab.repairs.get(name)
    if repair and repair.is_under_way:
        return cast(wire.NodeState, repair.step.value)
    if node.state is not NodeState.DRAINING or node.attempts:
        return cast(wire.NodeState, node.state.value)
    if repair and repair.step is Step.ESCALATED:
        return "broken"
    return "maintenance" if lab.windows.under_way(name) else "drained"
