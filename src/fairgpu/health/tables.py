"""The tables of repairs and maintenance windows. Any change here needs a migration."""

from collections.abc import Iterable
from dataclasses import asdict, replace
from typing import NamedTuple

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
from fairgpu.store.reading import Reader
from fairgpu.store.schema import Json, metadata
from fairgpu.store.sql import Statements, replacing


class Window(NamedTuple):
    id: int
    nodes: tuple[str, ...]  # Empty means all nodes, including those that join later.
    starts: int
    ends: int  # Cancelling a window sets this to the present, which may be before it starts.
    reason: str
    author: str

    def covers(self, node: str) -> bool:
        return not self.nodes or node in self.nodes


# There is one row for each time that a node fell sick. repair_rules.py explains the columns.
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
    """The repairs that were open at some time in the period, oldest first."""
    query = select(repairs).where(repairs.c.ended.is_(None) | (repairs.c.ended > since)).order_by(repairs.c.id)
    if until is not None:
        query = query.where(repairs.c.found < until)
    if node is not None:
        query = query.where(repairs.c.node == node)
    return [replace(Repair(**row._asdict()), step=Step(row.step)) for row in db.execute(query)]


def repairs_since(store: Reader, since: int, node: str | None = None) -> list[Repair]:
    """The repairs that are open, or ended after that time. Any thread may call this."""
    with store.reading() as db:
        return repairs_between(db, since, node=node)


def repair_statements(changed: Iterable[Repair]) -> Statements:
    return replacing(repairs, [asdict(repair) | {"step": repair.step.value} for repair in changed])
