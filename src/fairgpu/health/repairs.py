"""The open repairs, their table, and how the API shows them. repair_rules.py decides how each moves on."""

from dataclasses import asdict, replace
from typing import cast

from sqlalchemy import Connection, Integer, Text, select

from fairgpu import wire
from fairgpu.core.model import NodeState
from fairgpu.core.view import SchedulerView
from fairgpu.health.faults import Fault
from fairgpu.health.maintenance import WindowsView
from fairgpu.health.repair_rules import Repair, Step
from fairgpu.health.settings import Settings
from fairgpu.state import ReadOnly
from fairgpu.state.clock import iso, iso_or_none
from fairgpu.state.nodes import NodesView
from fairgpu.store.reading import Reader
from fairgpu.store.records import Writes
from fairgpu.store.schema import table_of
from fairgpu.store.sql import Statements, last_id, replacing
from fairgpu.text import printable
from fairgpu.units import DAY

LASTING = ("check", "node", "stuck")  # These sources can also tell when the node is well again.
TABLE = table_of("repairs", Repair, gpus=Integer, tries=Integer, step=Text)


class Repairs(ReadOnly[str, Repair]):
    """The open repairs, by node."""

    def __init__(
        self, store: Reader, scheduler: SchedulerView, writes: Writes, nodes: NodesView, windows: WindowsView
    ) -> None:
        super().__init__()
        self.scheduler, self.nodes, self.windows, self._writes = scheduler, nodes, windows, writes
        self.changed: dict[int, Repair] = {}  # The step under way has changed these.
        with store.reading() as db:
            recent, self._last_id = repairs_between(db, scheduler.now - DAY), last_id(db, TABLE)
        self._items = {repair.node: repair for repair in recent if repair.ended is None}
        self._repaired = [repair for repair in recent if repair.step is Step.REPAIRED]

    def open_for(self, fault: Fault, gpus: int) -> None:
        """Open a repair. A node has only one at a time, which takes its cause from the most severe fault."""
        if fault.node not in self.nodes or self.windows.under_way(fault.node):
            return
        known, cause = self._items.get(fault.node), printable(fault.message[:1000])
        if known is None:
            self._last_id += 1
            pool, now = self.nodes[fault.node].pool, self.scheduler.now
            self.save(Repair(self._last_id, fault.node, pool, gpus, fault.source, cause, fault.fatal, now))
        elif known.tries == 0 and _severity(fault) > _severity(known):
            self.save(replace(known, source=fault.source, cause=cause, fatal=fault.fatal))

    def save(self, repair: Repair) -> None:
        before = self._items.pop(repair.node, None)
        self.changed[repair.id] = repair
        if repair.ended is None:
            self._items[repair.node] = repair
        elif repair.step is Step.REPAIRED:
            self._repaired.append(repair)
        if before is None or before.step is not repair.step:
            event = "node sick" if before is None else f"repair {repair.step}"
            self._writes.note(event, node=repair.node, cause=repair.cause, problem=repair.problem)

    def count_today(self, node: str) -> int:
        self._repaired = [repair for repair in self._repaired if (repair.ended or 0) > self.scheduler.now - DAY]
        return sum(repair.node == node for repair in self._repaired)

    def is_attended(self, node: str) -> bool:
        """Whether a person may be at work on the node, because it is drained or in maintenance."""
        record = self.nodes.get(node)
        return bool(record and record.drain is not None) or self.windows.under_way(node) is not None

    def may_leave(self, node: str, settings: Settings) -> bool:
        """Whether `max_out` lets the node leave service. The last node in service stays, unless it is the only node."""
        out = {name for name, repair in self._items.items() if repair.drained is not None}
        if len(out) >= settings.most_out(len(self.nodes)):
            return False
        serving = {name for name, record in self.nodes.items() if record.state is NodeState.READY} - out
        return serving != {node} or len(self.nodes) == 1

    def take_statements(self) -> Statements:
        changed, self.changed = self.changed, {}
        return replacing(TABLE, [asdict(repair) | {"step": repair.step.value} for repair in changed.values()])


def _severity(signal: Fault | Repair) -> tuple[bool, bool]:
    """A fatal fault is the most severe, followed by one that cannot clear by itself."""
    return signal.fatal, signal.source not in LASTING


def repairs_between(db: Connection, since: int, until: int | None = None, node: str | None = None) -> list[Repair]:
    """The repairs that were open at some time in the period, oldest first."""
    query = select(TABLE).where(TABLE.c.ended.is_(None) | (TABLE.c.ended > since)).order_by(TABLE.c.id)
    if until is not None:
        query = query.where(TABLE.c.found < until)
    if node is not None:
        query = query.where(TABLE.c.node == node)
    return [replace(Repair(**row._asdict()), step=Step(row.step)) for row in db.execute(query)]


def repairs_since(store: Reader, since: int, node: str | None = None) -> list[Repair]:
    """The repairs that are open, or ended after that time. Any thread may call this."""
    with store.reading() as db:
        return repairs_between(db, since, node=node)


def view(repair: Repair) -> wire.Repair:
    return wire.Repair(
        id=repair.id,
        node=repair.node,
        state=cast(wire.RepairState, repair.step.value),
        source=repair.source,
        cause=repair.cause,
        fatal=repair.fatal,
        found=iso(repair.found),
        drained=iso_or_none(repair.drained),
        emptied=iso_or_none(repair.emptied),
        ended=iso_or_none(repair.ended),
        deadline=iso_or_none(repair.deadline),
        tries=repair.tries,
        problem=repair.problem,
        needed_person=repair.needed_person,
    )
