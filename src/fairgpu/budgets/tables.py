"""The tables of budget changes, grants and requests. Any change here needs a migration."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Row,
    Table,
    Text,
    func,
    literal,
    select,
)

from fairgpu.budgets.records import BudgetWrites, Edit, Grant, ShareRequest, Version
from fairgpu.core.budgets import BudgetTree, Move, within
from fairgpu.store.reading import Reader
from fairgpu.store.records import Columns, read_budget, tree_to_json
from fairgpu.store.schema import Json, attempts, jobs, metadata, past_demand, surcharges
from fairgpu.store.sql import Statements, replacing, within_branch
from fairgpu.telemetry.tables import budget_activity

# records.py explains the columns.
changes = Table(
    "budget_changes",
    metadata,
    Column("version", BigInteger, primary_key=True, autoincrement=False),
    Column("at", BigInteger, nullable=False),
    Column("author", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("sentences", Json, nullable=False),
    Column("paths", Json, nullable=False),
    Column("edits", Json, nullable=False),
    Column("moved", Json),
    Column("granted", BigInteger),
    Column("undoes", BigInteger),
    Column("standing", Json, nullable=False),
)

grants = Table(
    "grants",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("path", Text, nullable=False),
    Column("share", Double, nullable=False),
    Column("starts", BigInteger, nullable=False),
    Column("ends", BigInteger, nullable=False),
    Column("author", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("state", Text, nullable=False),
)

requests = Table(
    "share_requests",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("path", Text, nullable=False),
    Column("share", Double, nullable=False),
    Column("duration", BigInteger),
    Column("author", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("made", BigInteger, nullable=False),
    Column("state", Text, nullable=False),
    Column("decided", BigInteger),
    Column("decided_by", Text),
    Column("answer", Text),
)

_VERSIONS = select(*(changes.c[name] for name in Version._fields))
_OF_JOBS = (jobs.c.budget, attempts.c.budget, past_demand.c.budget)
_FOLLOW_A_MOVE = (*_OF_JOBS, surcharges.c.budget, budget_activity.c.budget, grants.c.path, requests.c.path)


class BudgetLog:
    """Reads past versions, grants and requests. Any thread may use it."""

    def __init__(self, store: Reader) -> None:
        self._reading = store.reading

    def since(self, version: int) -> list[Version]:
        """That version and all later ones, oldest first."""
        with self._reading() as db:
            rows = db.execute(_VERSIONS.where(changes.c.version >= version).order_by(changes.c.version))
            return [_read_version(row) for row in rows]

    def history(self, path: str | None, limit: int) -> list[Version]:
        """The newest changes to a branch, under whatever names it has had."""
        found: list[Version] = []
        with self._reading() as db, db.execute(_VERSIONS.order_by(changes.c.version.desc())) as rows:
            for row in rows:
                earlier = Move(*reversed(row.moved)).of(path) if path and row.moved else path
                if path is None or earlier != path or any(within(each, path) for each in row.paths):
                    found.append(_read_version(row))
                if len(found) == limit:
                    break
                path = earlier
        return found

    def grants(self, limit: int, id: int | None = None) -> list[Grant]:
        return [Grant._make(row) for row in self._newest(grants, limit, id)]

    def requests(self, limit: int, id: int | None = None) -> list[ShareRequest]:
        return [ShareRequest._make(row) for row in self._newest(requests, limit, id)]

    def had_jobs(self, path: str) -> bool:
        with self._reading() as db:
            return any(db.scalar(select(budget).where(within_branch(budget, path)).limit(1)) for budget in _OF_JOBS)

    def _newest(self, table: Table, limit: int, id: int | None) -> list[Row[Any]]:
        query = select(table).order_by(table.c.id.desc()).limit(limit)
        with self._reading() as db:
            return list(db.execute(query if id is None else query.where(table.c.id == id)))


def statements(writes: BudgetWrites) -> Statements:
    """These must come last in a commit, so that a move also renames what the same step wrote."""
    if writes.versions:
        yield changes.insert(), [_version_row(version, standing) for version, standing in writes.versions]
    yield from replacing(grants, [grant._asdict() for grant in writes.grants.values()])
    yield from replacing(requests, [request._asdict() for request in writes.requests.values()])
    for old, new in (version.moved for version, _ in writes.versions if version.moved):
        for column in _FOLLOW_A_MOVE:
            renamed = literal(new, Text) + func.substr(column, len(old) + 1, type_=Text)
            yield column.table.update().where(within_branch(column, old)).values({column: renamed}), [{}]


def _version_row(version: Version, standing: BudgetTree) -> Columns:
    edits = [[path, *(budget and asdict(budget) for budget in both)] for path, *both in version.edits]
    return version._asdict() | {"edits": edits, "standing": tree_to_json(standing)}


def _read_version(row: Row[Any]) -> Version:
    edits = [Edit(path, was and read_budget(was), now and read_budget(now)) for path, was, now in row.edits]
    return Version._make(row)._replace(edits=edits, moved=row.moved and Move(*row.moved))
