"""Reading and writing the tables. One thread writes; any may read."""

import json
import secrets
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    Connection,
    Engine,
    Executable,
    Row,
    Select,
    Text,
    bindparam,
    case,
    func,
    or_,
    select,
    type_coerce,
)
from sqlalchemy.exc import DBAPIError

from fairgpu.core.budgets import BudgetTree
from fairgpu.core.gates import Array
from fairgpu.core.model import Attempt, Demand, State
from fairgpu.core.node import Node
from fairgpu.errors import FairgpuError, Unavailable
from fairgpu.health.repair import Repair
from fairgpu.health.windows import Window
from fairgpu.store import budget_log, health, records, schema, utilization
from fairgpu.store.activity import Sums
from fairgpu.store.direct import direct, failure
from fairgpu.store.migrate import migrate, stored_format
from fairgpu.store.records import Columns, JobRecord, NodeRecord, TokenRecord, Writes
from fairgpu.store.schema import (
    arrays,
    attempts,
    budget_trees,
    contexts,
    events,
    jobs,
    node_states,
    past_demand,
    server,
    tokens,
)

_OURS = server.update().where(server.c.epoch == bindparam("ours"))
_FENCE = _OURS.where(server.c.commits == bindparam("known")).values(commits=server.c.commits + 1)
_STILL_OURS = select(server.c.epoch).where(server.c.epoch == bindparam("ours"))
_UPDATE_JOB = jobs.update().where(jobs.c.id == bindparam("of"))
_UPDATE_ATTEMPT = attempts.update().where(attempts.c.job == bindparam("of"), attempts.c.number == bindparam("nth"))
_DROP_CONTEXT = contexts.delete().where(contexts.c.job == bindparam("of"))
_DROP_TOKEN = tokens.delete().where(tokens.c.id == bindparam("of"))
_UPDATE_ARRAY = arrays.update().where(arrays.c.id == bindparam("of"))
_CONTEXT_ID = func.coalesce(jobs.c.array_id + 1, jobs.c.id)
_CONTEXT = select(contexts.c.context).where(jobs.c.id == bindparam("of"), contexts.c.job == _CONTEXT_ID)
_BY_KEY = select(func.coalesce(jobs.c.array_id, jobs.c.id)).where(
    jobs.c.idempotency_key == bindparam("key"), jobs.c.owner == bindparam("owner")
)
_ATTEMPTS = select(*(column for column in attempts.c if column is not attempts.c.gpu_uuids))
_NODE_STATES = select(node_states).order_by(node_states.c.id)
_TELLING = {
    s: n for n, s in enumerate(("failed", "preempted", "stopping", "running", "starting", "cancelled", "queued"))
}
_INSERT = {table: table.insert() for table in schema.metadata.tables.values()}


class Deposed(FairgpuError):
    """Another server has taken this database over."""

    def __init__(self) -> None:
        super().__init__("another server has taken over the database, and the running jobs with it")


class Site(NamedTuple):
    """Where attempts run. Only a server of the same site can find them again."""

    key: str
    name: str  # for people


class ClockMark(NamedTuple):
    """What a clock needs to carry on from where the last one stopped."""

    time: int = 0
    boot_id: str = ""
    boot_time: int = 0


class Counters(NamedTuple):
    commits: int  # tells whether a doubtful commit happened
    last_job_id: int
    last_token_id: int


class Store:
    def __init__(self, writer: Engine, reader: Engine, must_lead: Callable[[], None] = lambda: None) -> None:
        """Migrate the database and take it over. From here on, whoever held it before can no longer write.

        `must_lead` raises Unavailable whenever another server might have done the same. Any thread may call it.
        """
        self._writer, self._reader, self.must_lead = writer, reader, must_lead
        self.budget_log = budget_log.BudgetLog(lambda: transaction(reader))
        with transaction(writer) as db:
            migrate(db)
            if not db.execute(server.update().values(epoch=server.c.epoch + 1)).rowcount:
                first = {"installation": secrets.token_hex(4), "epoch": 1, "commits": 0, "job_ids_above": 0}
                db.execute(server.insert(), first | ClockMark()._asdict())
            row = db.execute(select(server)).one()
            must_lead()  # with that row locked, so that a later leader gets a later epoch
        self._commits: int = row.commits
        self.installation: str = row.installation
        self.epoch: int = row.epoch
        self.last_mark = ClockMark(row.time, row.boot_id, row.boot_time)

    def close(self) -> None:
        self._reader.dispose()
        self._writer.dispose()

    def commit(self, writes: Writes, mark: ClockMark) -> None:
        """Write all or nothing. After `Unavailable` it is not known which."""
        with direct(self._writer) as db:
            if not db.execute(_FENCE, [{"ours": self.epoch, "known": self._commits, **mark._asdict()}]).rowcount:
                if not db.execute(_STILL_OURS, [{"ours": self.epoch}]).fetchall():
                    raise Deposed
                raise Unavailable("the database is not as this server left it: was it rolled back?")
            for statement, rows in _statements(writes, mark.time):
                if rows:
                    db.execute(statement, rows)
        self._commits += 1

    def settle(self) -> None:
        """Wait out a doubtful commit, which may still be under way, so that what is read next is final."""
        self.must_lead()
        with transaction(self._writer) as db:
            self._commits = self._own_row(db, lock=True).commits

    def skip_job_ids(self, last: int) -> None:
        """See that no new job has an id up to this one."""
        with transaction(self._writer) as db:
            db.execute(_OURS.where(server.c.job_ids_above < last), {"ours": self.epoch, "job_ids_above": last})

    def move_to(self, site: Site) -> None:
        with transaction(self._writer) as db:
            db.execute(_OURS, {"ours": self.epoch, "site": site})

    def _own_row(self, db: Connection, *, lock: bool = False) -> Row[Any]:
        row = db.execute(select(server).with_for_update() if lock else select(server)).one()
        if row.epoch != self.epoch:
            raise Deposed
        return row

    # Reading

    def snapshot(self) -> AbstractContextManager[Connection]:
        """For several queries that must see the same history."""
        return transaction(self._reader)

    def whereabouts(self) -> tuple[Site | None, int]:
        return whereabouts(self._reader)

    def budgets(self) -> BudgetTree | None:
        with transaction(self._reader) as db:
            newest = db.scalar(select(budget_trees.c.budgets).order_by(budget_trees.c.version.desc()).limit(1))
        return None if newest is None else records.read_tree(newest)

    def node_history(self) -> list[tuple[int, NodeRecord]]:
        with transaction(self._reader) as db:
            return [(r.at, records.read_node(r)) for r in _quickly(db, _NODE_STATES)]

    def tokens(self, valid_at: int) -> list[TokenRecord]:
        with transaction(self._reader) as db:
            rows = db.execute(select(tokens).where(tokens.c.expires > valid_at).order_by(tokens.c.id))
            return [TokenRecord(*row) for row in rows]

    def repairs(self, since: int, until: int | None = None, node: str | None = None) -> list[Repair]:
        """Those that were open at some time in the period, oldest first."""
        with transaction(self._reader) as db:
            return health.repairs_between(db, since, until, node)

    def windows(self, after: int) -> list[Window]:
        with transaction(self._reader) as db:
            return health.windows_after(db, after)

    def last_repair_and_window(self) -> tuple[int, int]:
        with transaction(self._reader) as db:
            return health.last_id(db, health.repairs), health.last_id(db, health.windows)

    def utilization(self, since: int, until: int) -> dict[tuple[str, str], Sums]:
        """By pool and leaf budget; see activity.py. An hour's sums are prorated where the period cuts through them."""
        with transaction(self._reader) as db:
            return utilization.by_budget(db, since, until)

    def counters(self) -> Counters:
        with transaction(self._reader) as db:
            row = self._own_row(db)  # or a successor's commit might pass for ours
            last_job, last_token = (db.scalar(select(func.max(table.c.id))) or 0 for table in (jobs, tokens))
        return Counters(row.commits, max(last_job, row.job_ids_above), last_token)

    def live_attempts(self) -> set[tuple[int, int]]:
        """The job and number of each attempt that has not ended."""
        with transaction(self._reader) as db:
            rows = db.execute(select(attempts.c.job, attempts.c.number).where(attempts.c.ended.is_(None)))
            return {(row.job, row.number) for row in rows}

    def job_with_key(self, owner: str, key: str) -> int | None:
        """Only for the thread that writes. Its connection still has the pages, which a reader loses at each commit."""
        with direct(self._writer) as db:
            found = db.execute(_BY_KEY, [{"key": key, "owner": owner}]).fetchall()
        return int(found[0][0]) if found else None

    def webhooks(self) -> dict[int, str]:
        """The database picks out the few contexts that have one, since parsing them all would slow a restart."""
        likely = type_coerce(contexts.c.context, Text).contains('"webhook":"')
        with transaction(self._reader) as db:
            rows = db.execute(select(contexts).where(likely))
            return {row.job: row.context["webhook"] for row in rows if row.context.get("webhook")}

    def context(self, job: int) -> dict[str, Any]:
        with direct(self._reader) as db:
            ((context,),) = db.execute(_CONTEXT, [{"of": job}]).fetchall()
        return dict(json.loads(context))

    def job(self, job: int) -> JobRecord | None:
        return next(iter(self._jobs(select(jobs).where(jobs.c.id == job))), None)

    def jobs(self, ids: Sequence[int]) -> list[JobRecord]:
        batches = (ids[at : at + 5000] for at in range(0, len(ids), 5000))  # a statement takes only so many values
        return [record for batch in batches for record in self._jobs(select(jobs).where(jobs.c.id.in_(batch)))]

    def array(self, id: int) -> Array | None:
        return next(iter(self._arrays(arrays.c.id == id)), None)

    def unfinished_arrays(self) -> list[Array]:
        return self._arrays(arrays.c.ended.is_(None))

    def tasks(self, array: Array, limit: int | None = None) -> list[JobRecord]:
        """By index. A limit keeps the most telling: those that ended badly or run, then the queued."""
        rank = case(_TELLING, value=jobs.c.state, else_=len(_TELLING))
        query = select(jobs).where(jobs.c.id.between(array.id + 1, array.id + array.size))
        found = self._jobs(query if limit is None else query.order_by(rank, jobs.c.id).limit(limit))
        return sorted(found, key=lambda record: record.job.id)

    def _arrays(self, which: ColumnElement[bool]) -> list[Array]:
        with transaction(self._reader) as db:
            return [records.read_array(row) for row in db.execute(select(arrays).where(which).order_by(arrays.c.id))]

    def jobs_since(self, time: int, nodes: Mapping[str, Node] | None = None) -> list[JobRecord]:
        """Every job that had not ended by then, oldest first. Only the unfinished ones come with their activity."""
        unfinished = select(jobs.c.id).where(jobs.c.ended.is_(None))
        found = self._jobs(select(jobs).where(or_(jobs.c.ended.is_(None), jobs.c.ended > time)), nodes, unfinished)
        return sorted(found, key=lambda record: record.job.id)

    def newest_jobs(
        self, limit: int, user: str | None, budget: str | None, ended: bool = False, fold: bool = False
    ) -> list[JobRecord]:
        """With `fold`, an array's first queued task stands for the others."""
        filters: list[ColumnElement[bool]] = [jobs.c.ended.is_not(None)] if ended else []
        if fold:
            waiting = jobs.c.ended.is_(None) & (jobs.c.state == State.QUEUED.value) & jobs.c.array_id.is_not(None)
            firsts = select(func.min(jobs.c.id)).where(waiting).group_by(jobs.c.array_id).correlate(None)
            filters.append(~waiting | jobs.c.id.in_(firsts))
        if user is not None:
            filters.append(jobs.c.owner == user)
        if budget is not None:
            filters.append(func.substr(jobs.c.budget + "/", 1, len(budget) + 1) == budget + "/")  # LIKE ignores case
        return self._jobs(select(jobs).where(*filters).order_by(jobs.c.id.desc()).limit(limit))

    def _jobs(
        self, query: Select[Any], nodes: Mapping[str, Node] | None = None, with_activity: Select[Any] | None = None
    ) -> list[JobRecord]:
        ids = query.with_only_columns(jobs.c.id)
        theirs = _ATTEMPTS.where(attempts.c.job.in_(ids))
        with transaction(self._reader) as db:
            found = {row.id: records.read_job(row, nodes) for row in _quickly(db, query)}
            for row in _quickly(db, theirs.order_by(attempts.c.job, attempts.c.number)):
                records.read_attempt(row, found[row.job])
            utilization.read_activity(db, ids if with_activity is None else with_activity, found)
            _read_demand(db, ids, found)
            _read_commands(db, list(found.values()))
        return list(found.values())


def _quickly(db: Connection, query: Select[Any]) -> Iterator[Any]:
    """Rows as named tuples, whose fields are read ten times faster than SQLAlchemy's. A restart reads millions."""
    result = db.execute(query)
    make = _row_type(tuple(result.keys()))._make
    for rows in result.partitions(1000):
        yield from map(make, rows)


@cache
def _row_type(columns: tuple[str, ...]) -> Any:
    return namedtuple("Named", columns)


def _read_demand(db: Connection, ids: Select[Any], found: Mapping[int, JobRecord]) -> None:
    for row in db.execute(select(past_demand).where(past_demand.c.job.in_(ids)).order_by(past_demand.c.number)):
        record = found[row.job]
        record.job.past_demand += (Demand(row.pool, row.budget, row.started, row.ended),)
        record.demand_saved = row.number


def _read_commands(db: Connection, found: list[JobRecord]) -> None:
    commands = {record.job.id: record.command for record in found if record.command}
    for record in found:
        if (first := records.context_id(record.job)) != record.job.id:
            if first not in commands:
                commands[first] = tuple(db.execute(select(jobs.c.command).where(jobs.c.id == first)).scalar_one())
            record.command = commands[first]


def whereabouts(engine: Engine) -> tuple[Site | None, int]:
    """The last leader's site, and the number of live attempts. A standby asks this before it may migrate."""
    with transaction(engine) as db:
        site = stored_format(db) and db.scalar(select(server.c.site))
        if not site:
            return None, 0
        return Site(*site), db.execute(select(func.count()).where(attempts.c.ended.is_(None))).scalar_one()


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except DBAPIError as error:
        raise failure(error) from error


def _job_statements(writes: Writes) -> Iterator[tuple[Executable, list[Columns]]]:
    submitted = writes.submissions
    by_row = {id + (id in writes.arrays): submission for id, submission in submitted.items()}
    new, changed = [], []
    for id, record in writes.jobs.items():
        progress = records.job_progress(record.job) | {"held_by": record.held_by}
        if (record.job.array or id) in submitted:
            key = by_row[id].idempotency_key if id in by_row else None
            new.append(records.job_constants(record) | progress | {"idempotency_key": key})
        else:
            changed.append(progress | {"of": id})
    yield _INSERT[jobs], new
    yield _UPDATE_JOB, changed
    yield _INSERT[past_demand], writes.demand
    groups = writes.arrays.values()
    yield _INSERT[arrays], [records.array_constants(a) | records.array_progress(a) for a in groups if a.id in submitted]
    yield _UPDATE_ARRAY, [records.array_progress(a) | {"of": a.id} for a in groups if a.id not in submitted]
    yield _INSERT[contexts], [{"job": id, "context": context} for id, (_, context) in by_row.items()]
    yield _INSERT[contexts], [{"job": id, "context": context} for id, context in writes.revived.items()]
    over = [id for id, record in writes.jobs.items() if record.job.ended is not None and record.job.array is None]
    yield _DROP_CONTEXT, [{"of": id} for id in over + [a.id + 1 for a in groups if a.ended is not None]]


def _statements(writes: Writes, now: int) -> Iterator[tuple[Executable, list[Columns]]]:
    changed = writes.jobs

    def progress(attempt: Attempt) -> Columns:
        return records.attempt_progress(attempt, changed[attempt.job.id])

    yield from _job_statements(writes)
    # Ends before starts, or a requeued job would have two live attempts for a moment.
    yield (
        _UPDATE_ATTEMPT,
        [progress(a) | {"of": a.job.id, "nth": a.number} for a in writes.attempts if a not in writes.started],
    )
    yield _INSERT[attempts], [
        records.attempt_constants(attempt) | progress(attempt) | {"gpu_uuids": uuids}
        for attempt, uuids in writes.started.items()
    ]  # fmt: skip
    yield (
        _INSERT[node_states],
        [asdict(node) | {"at": now, "state": node.state and node.state.value} for node in writes.nodes],
    )
    yield _INSERT[budget_trees], [
        {"at": at or now, "author": author, "reason": reason, "budgets": records.tree_to_json(tree), "moved": moved}
        for author, reason, tree, at, moved in writes.trees
    ]  # fmt: skip
    yield _DROP_TOKEN, [{"of": id} for id in writes.tokens]
    yield _INSERT[tokens], [token._asdict() for token in writes.tokens.values()]
    yield from health.statements(writes)
    yield from utilization.statements(writes.activity)
    yield from budget_log.statements(writes.budgeting)
    yield _INSERT[events], [note._asdict() | {"at": now} for note in writes.notes]
