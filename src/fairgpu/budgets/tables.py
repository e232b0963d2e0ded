"""The tables of budget changes, grants and requests."""

from dataclasses import asdict
from typing import Any

from sqlalchemy import Column, Row, Table, Text, func, literal, select

from fairgpu.budgets.records import Edit, Grant, ShareRequest, Version
from fairgpu.core.budgets import BudgetTree, Move, within
from fairgpu.store.reading import Reader
from fairgpu.store.records import read_budget, tree_to_json
from fairgpu.store.schema import Json, attempts, jobs, metadata, past_demand, surcharges, table_of
from fairgpu.store.sql import Statements, within_branch
from fairgpu.telemetry.tables import budget_activity

changes = table_of("budget_changes", Version, standing=Json)
grants = table_of("grants", Grant)
requests = table_of("share_requests", ShareRequest)
# The reply to each change that came with an idempotency key. `key` is a digest that includes the user and the route.
# Like a job's key, it never expires. It is smaller than the change's own rows, which are kept too.
replies = Table(
    "budget_replies", metadata, Column("key", Text, primary_key=True), Column("reply", Json, nullable=False)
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
                earlier = Move(*row.moved).back(path) if path and row.moved else path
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

    def reply(self, key: str) -> Any:
        with self._reading() as db:
            return db.scalar(select(replies.c.reply).where(replies.c.key == key))

    def had_jobs(self, path: str) -> bool:
        with self._reading() as db:
            return any(db.scalar(select(budget).where(within_branch(budget, path)).limit(1)) for budget in _OF_JOBS)

    def _newest(self, table: Table, limit: int, id: int | None) -> list[Row[Any]]:
        query = select(table).order_by(table.c.id.desc()).limit(limit)
        with self._reading() as db:
            return list(db.execute(query if id is None else query.where(table.c.id == id)))


def saving(version: Version, standing: BudgetTree) -> Statements:
    """These must come last in a commit, so that a move also renames what the same step wrote."""
    edits = [[path, *(budget and asdict(budget) for budget in both)] for path, *both in version.edits]
    yield changes.insert(), [version._asdict() | {"edits": edits, "standing": tree_to_json(standing)}]
    if move := version.moved:
        for column in _FOLLOW_A_MOVE:
            renamed = literal(move.new, Text) + func.substr(column, len(move.old) + 1, type_=Text)
            yield column.table.update().where(within_branch(column, move.old)).values({column: renamed}), [{}]


def _read_version(row: Row[Any]) -> Version:
    edits = [Edit(path, was and read_budget(was), now and read_budget(now)) for path, was, now in row.edits]
    return Version._make(row)._replace(edits=edits, moved=row.moved and Move(*row.moved))
