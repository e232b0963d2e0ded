"""The tables of repairs and maintenance windows. Any change here needs a migration."""

from dataclasses import asdict, replace

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Connection,
    Integer,
    Table,
    Text,
    select,
)

from fairgpu.health.repair_rules import Repair, Step
from fairgpu.health.windows import Window
from fairgpu.store.records import Writes
from fairgpu.store.schema import Json, metadata
from fairgpu.store.sql import Statements, replacing

# One row for each time that a node fell sick. health/repair_rules.py explains the columns.
repairs = Table(
    "repairs",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("node", Text, nullable=False),
    Column("pool", Text, nullable=False),
    Column("gpus", Integer, nullable=False),
    Column("source", Text, nullable=False),
    Column("cause", Text, nullable=False),
    Column("fatal", Boolean, nullable=False),
    Column("found", BigInteger, nullable=False),
    Column("step", Text, nullable=False),
    Column("drained", BigInteger),
    Column("emptied", BigInteger),
    Column("tries", Integer, nullable=False),
    Column("deadline", BigInteger),
    Column("runner", Text),
    Column("problem", Text),
    Column("needed_person", Boolean, nullable=False),
    Column("told", Boolean, nullable=False),
    Column("ended", BigInteger),
)

windows = Table(
    "windows",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("nodes", Json, nullable=False),
    Column("starts", BigInteger, nullable=False),
    Column("ends", BigInteger, nullable=False),
    Column("reason", Text, nullable=False),
    Column("author", Text, nullable=False),
)


def repairs_between(db: Connection, since: int, until: int | None = None, node: str | None = None) -> list[Repair]:
    """Those that were open at some time in the period, oldest first. If `drained` is None the node never left."""
    query = select(repairs).where(repairs.c.ended.is_(None) | (repairs.c.ended > since)).order_by(repairs.c.id)
    if until is not None:
        query = query.where(repairs.c.found < until)
    if node is not None:
        query = query.where(repairs.c.node == node)
    return [replace(Repair(**row._asdict()), step=Step(row.step)) for row in db.execute(query)]


def windows_after(db: Connection, time: int) -> list[Window]:
    rows = db.execute(select(windows).where(windows.c.ends > time).order_by(windows.c.id))
    return [Window(*row)._replace(nodes=tuple(row.nodes)) for row in rows]


def statements(writes: Writes) -> Statements:
    yield from replacing(repairs, [asdict(repair) | {"step": repair.step.value} for repair in writes.repairs.values()])
    yield from replacing(windows, [window._asdict() for window in writes.windows.values()])
