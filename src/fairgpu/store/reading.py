"""The queries with which the controller loads its memory, and looks up jobs that have ended."""

import json
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Engine, Select, Text, bindparam, case, func, or_, select, type_coerce

from fairgpu.core.budgets import BudgetTree
from fairgpu.core.eligibility import Array
from fairgpu.core.model import Attempt, Charge, Demand, Job, Surcharge
from fairgpu.core.node import Node
from fairgpu.spec import Payload
from fairgpu.store import payloads, recent, records
from fairgpu.store.activity import Activity, Sum
from fairgpu.store.direct import direct
from fairgpu.store.migrate import stored_format
from fairgpu.store.payloads import payload_id
from fairgpu.store.records import JobRecord, Message, NodeRecord, Site, TokenRecord
from fairgpu.store.schema import (
    FAR_IDS,
    arrays,
    attempt_activity,
    attempts,
    budget_trees,
    contexts,
    jobs,
    messages,
    node_states,
    past_contexts,
    past_demand,
    server,
    surcharges,
    tokens,
)
from fairgpu.store.sql import last_id, transaction

_CONTEXT = select(contexts.c.context).where(contexts.c.job == bindparam("of"))
_ATTEMPTS = select(*(column for column in attempts.c if column is not attempts.c.gpu_uuids))
_TASK_IDS = select(jobs.c.array_index, jobs.c.id).where(jobs.c.array_id == bindparam("of"))
_NODE_STATES = select(node_states).order_by(node_states.c.id)
_STATE_ORDER = ("failed", "preempted", "stopping", "running", "starting", "cancelled", "queued")
TASK_RANK = case(
    {state: place for place, state in enumerate(_STATE_ORDER)}, value=jobs.c.state, else_=len(_STATE_ORDER)
)


class Reader:
    """Any thread may use this. Each call is a transaction of its own."""

    def __init__(self, reader: Engine) -> None:
        self._reader = reader

    def reading(self) -> AbstractContextManager[Connection]:
        """Open a transaction, for several queries that must see the same history."""
        return transaction(self._reader)

    def last_site(self) -> tuple[Site | None, int]:
        return last_site(self._reader)

    def governed(self) -> list[str]:
        with self.reading() as db:
            return db.scalar(select(server.c.governed)) or []

    def budgets(self) -> BudgetTree | None:
        with self.reading() as db:
            newest = db.scalar(select(budget_trees.c.budgets).order_by(budget_trees.c.version.desc()).limit(1))
        return None if newest is None else records.read_tree(newest)

    def node_history(self) -> list[tuple[int, NodeRecord]]:
        with self.reading() as db:
            return [(r.at, records.read_node(r)) for r in _named_rows(db, _NODE_STATES)]

    def tokens(self, valid_at: int) -> list[TokenRecord]:
        with self.reading() as db:
            rows = db.execute(select(tokens).where(tokens.c.expires > valid_at).order_by(tokens.c.id))
            return [TokenRecord(*row) for row in rows]

    def live_attempts(self) -> set[tuple[int, int]]:
        """The job and number of each attempt that has not ended."""
        with self.reading() as db:
            rows = db.execute(select(attempts.c.job, attempts.c.number).where(attempts.c.ended.is_(None)))
            return {(row.job, row.number) for row in rows}

    def webhooks(self) -> dict[int, str]:
        """Return unfinished jobs' webhooks. SQL picks out the few, since parsing every payload would slow a restart."""
        likely = type_coerce(contexts.c.context, Text).contains('"webhook":"')
        with self.reading() as db:
            rows = db.execute(select(contexts).where(likely))
            return {row.job: row.context["webhook"] for row in rows if row.context.get("webhook")}

    def messages(self) -> list[Message]:
        with self.reading() as db:
            return [Message(*row) for row in db.execute(select(messages).order_by(messages.c.id))]

    def last_message_id(self) -> int:
        with self.reading() as db:
            return last_id(db, messages)

    def payload(self, record: JobRecord) -> Payload:
        """Return the whole payload of an unfinished job."""
        with direct(self._reader) as db:
            ((stored,),) = db.execute(_CONTEXT, [{"of": payload_id(record.job)}]).fetchall()
        return payloads.from_json(record.payload, json.loads(stored))

    def past_payload(self, record: JobRecord) -> tuple[Payload, list[str]] | None:
        """Return what is kept of an unsuccessful job's payload, and the names of the variables that were deleted."""
        with self.reading() as db:
            kept = db.scalar(select(past_contexts.c.context).where(past_contexts.c.id == payload_id(record.job)))
        if kept is None:
            return None
        env = {name: value for name, value in kept["env"].items() if value is not None}
        deleted = [name for name in kept["env"] if name not in env]
        return payloads.from_json(record.payload, kept | {"env": env}), deleted

    def job(self, job: int) -> JobRecord | None:
        return next(iter(self._jobs(select(jobs).where(jobs.c.id == job))), None)

    def jobs(self, ids: Sequence[int]) -> list[JobRecord]:
        batches = (ids[at : at + 5000] for at in range(0, len(ids), 5000))  # A statement takes only so many values.
        return [record for batch in batches for record in self._jobs(select(jobs).where(jobs.c.id.in_(batch)))]

    def array(self, id: int) -> Array | None:
        return next(iter(self._arrays(arrays.c.id == id)), None)

    def unfinished_arrays(self) -> list[Array]:
        return self._arrays(arrays.c.ended.is_(None))

    def tasks(self, array: Array, limit: int | None = None) -> list[JobRecord]:
        """Return the tasks by index. A limit keeps first those that ended badly or run, and then the queued ones."""
        query = select(jobs).where(jobs.c.array_id == array.id)
        found = self._jobs(query if limit is None else query.order_by(TASK_RANK, jobs.c.id).limit(limit))
        return sorted(found, key=lambda record: record.job.index or 0)

    def task_ids(self, array: int) -> dict[int | None, int]:
        """The id of each task, by its index."""
        with direct(self._reader) as db:
            return {row[0]: row[1] for row in db.rows(_TASK_IDS, of=array)}

    def reported(self, references: Sequence[str]) -> list[JobRecord]:
        """Every job that has had one of these references."""
        return self._jobs(select(jobs).where(jobs.c.reference.in_(references))) if references else []

    def taken(self, ids: Sequence[int]) -> set[int]:
        """Those of the ids that a job or an array has."""
        with self.reading() as db:
            return {id for t in (jobs, arrays) for id in db.scalars(select(t.c.id).where(t.c.id.in_(ids)))}

    def last_far_id(self) -> int:
        with self.reading() as db:
            return max(last_id(db, jobs), last_id(db, arrays), FAR_IDS)

    def history_until(self) -> int | None:
        with self.reading() as db:
            until: int | None = db.scalar(select(server.c.history_until))
        return until

    def _arrays(self, which: ColumnElement[bool]) -> list[Array]:
        with self.reading() as db:
            return [records.read_array(row) for row in db.execute(select(arrays).where(which).order_by(arrays.c.id))]

    def unfinished_jobs(self, nodes: Mapping[str, Node]) -> list[JobRecord]:
        """Return the unfinished jobs, oldest first."""
        return sorted(self._jobs(select(jobs).where(jobs.c.ended.is_(None)), nodes), key=lambda record: record.job.id)

    def usage_since(self, time: int) -> list[tuple[Job, list[Attempt]]]:
        """Return the jobs that ended after that time, with only the fields that the ledger needs."""
        with direct(self._reader) as db:
            return recent.ended_jobs(db, time)

    def surcharges_since(self, time: int) -> list[Surcharge]:
        query = select(*surcharges.c[records.SURCHARGE_COLUMNS]).where(surcharges.c.ended > time)
        with self.reading() as db:
            return [
                Surcharge(*row[:7])._replace(kind=Charge(row.kind))
                for row in db.execute(query.order_by(surcharges.c.id))
            ]

    def jobs_since(self, time: int) -> list[JobRecord]:
        """Every job that had not ended by then, oldest first. Only the unfinished ones come with their activity."""
        unfinished = select(jobs.c.id).where(jobs.c.ended.is_(None))
        found = self._jobs(select(jobs).where(or_(jobs.c.ended.is_(None), jobs.c.ended > time)), None, unfinished)
        return sorted(found, key=lambda record: (record.job.submitted, record.job.id))

    def _jobs(
        self, query: Select[Any], nodes: Mapping[str, Node] | None = None, with_activity: Select[Any] | None = None
    ) -> list[JobRecord]:
        ids = query.with_only_columns(jobs.c.id)
        theirs = _ATTEMPTS.where(attempts.c.job.in_(ids))
        with self.reading() as db:
            found = {row.id: records.read_job(row, nodes) for row in _named_rows(db, query)}
            for row in _named_rows(db, theirs.order_by(attempts.c.job, attempts.c.number)):
                records.read_attempt(row, found[row.job])
            _read_activity(db, ids if with_activity is None else with_activity, found)
            _read_demand(db, ids, found)
            _share_payloads(db, found)
        return list(found.values())


def _named_rows(db: Connection, query: Select[Any]) -> Iterator[Any]:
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
        record.job.past_demand += (Demand(row.pool, row.budget, row.started, row.ended, row.centigpus),)
        record.demand_saved = record.job.past_demand


def _share_payloads(db: Connection, found: Mapping[int, JobRecord]) -> None:
    """Give each task the payload of its array's first task, since only that row holds the command."""
    shared: dict[int, Payload] = {}
    for record in found.values():
        if (first := payload_id(record.job)) not in found and first not in shared:
            shared[first] = payloads.listed(db.execute(select(jobs).where(jobs.c.id == first)).one())
        record.payload = found[first].payload if first in found else shared[first]


def last_site(engine: Engine) -> tuple[Site | None, int]:
    """The last leader's site, and the number of live attempts. A standby asks this before it may migrate."""
    with transaction(engine) as db:
        site = stored_format(db) and db.scalar(select(server.c.site))
        if not site:
            return None, 0
        return Site(*site), db.execute(select(func.count()).where(attempts.c.ended.is_(None))).scalar_one()


def _read_activity(db: Connection, job_ids: Select[Any], found: Mapping[int, JobRecord]) -> None:
    for row in db.execute(select(attempt_activity).where(attempt_activity.c.job.in_(job_ids))):
        sums = {measure: Sum(*amount) for measure, amount in row.sums.items()}
        found[row.job].activity[row.number] = Activity(row.saved, sums, **row.idleness)
