"""The repairs that are open: opening them, recording each move, and showing them."""

from dataclasses import replace
from typing import cast

from fairgpu import wire
from fairgpu.controller.lab import Lab
from fairgpu.core.model import NodeState
from fairgpu.health import maintenance
from fairgpu.health.faults import Fault
from fairgpu.health.repair_rules import Repair, Step
from fairgpu.health.settings import Settings
from fairgpu.state.clock import iso
from fairgpu.text import printable
from fairgpu.units import DAY

LASTING = ("check", "node", "stuck")  # the sources that can also tell when all is well again


def open_for(lab: Lab, fault: Fault, gpus: int) -> None:
    """A node has one repair at a time, which takes its cause from the gravest fault."""
    if fault.node not in lab.nodes or maintenance.under_way(lab, fault.node):
        return
    known, cause = lab.repairs.get(fault.node), printable(fault.message[:1000])
    if known is None:
        lab.last_repair_id += 1
        pool, now = lab.nodes[fault.node].pool, lab.scheduler.now
        save(lab, Repair(lab.last_repair_id, fault.node, pool, gpus, fault.source, cause, fault.fatal, now))
    elif known.tries == 0 and _gravity(fault) > _gravity(known):
        save(lab, replace(known, source=fault.source, cause=cause, fatal=fault.fatal))


def _gravity(signal: Fault | Repair) -> tuple[bool, bool]:
    """A fatal one is the gravest, and then one that cannot clear by itself."""
    return signal.fatal, signal.source not in LASTING


def save(lab: Lab, repair: Repair) -> None:
    before = lab.repairs.pop(repair.node, None)
    lab.writes.repairs[repair.id] = repair
    if repair.ended is None:
        lab.repairs[repair.node] = repair
    elif repair.step is Step.REPAIRED:
        lab.repaired.append(repair)
    if before is None or before.step is not repair.step:
        event = "node sick" if before is None else f"repair {repair.step}"
        lab.note(event, node=repair.node, cause=repair.cause, problem=repair.problem)


def today(lab: Lab, node: str) -> int:
    lab.repaired = [repair for repair in lab.repaired if (repair.ended or 0) > lab.scheduler.now - DAY]
    return sum(repair.node == node for repair in lab.repaired)


def in_hand(lab: Lab, node: str) -> bool:
    """Whether a person may be at work on it."""
    record = lab.nodes.get(node)
    return bool(record and record.drain is not None) or maintenance.under_way(lab, node) is not None


def may_leave(lab: Lab, node: str, settings: Settings) -> bool:
    """Within the limit, and never the last node in service, unless it is the only one that there is."""
    out = {name for name, repair in lab.repairs.items() if repair.drained is not None}
    if len(out) >= settings.most_out(len(lab.nodes)):
        return False
    serving = {name for name, record in lab.nodes.items() if record.state is NodeState.READY} - out
    return serving != {node} or len(lab.nodes) == 1


def state_for(repair: Repair) -> NodeState | None:
    """The state that it needs its node in. Broken GPUs get no new work even while the limit holds a drain back."""
    if repair.drained is not None:
        return NodeState.DRAINING
    return NodeState.CORDONED if repair.fatal else None


def view(repair: Repair) -> wire.Repair:
    def when(time: int | None) -> str | None:
        return None if time is None else iso(time)

    return wire.Repair(
        id=repair.id,
        node=repair.node,
        state=cast(wire.RepairState, repair.step.value),
        source=repair.source,
        cause=repair.cause,
        fatal=repair.fatal,
        found=iso(repair.found),
        drained=when(repair.drained),
        emptied=when(repair.emptied),
        ended=when(repair.ended),
        deadline=when(repair.deadline),
        tries=repair.tries,
        problem=repair.problem,
        needed_person=repair.needed_person,
    )
