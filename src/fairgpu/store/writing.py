"""Turns what a step changed into the statements of its commit."""

from sqlalchemy import bindparam, func, literal_column, select

from fairgpu.core.model import Attempt
from fairgpu.store import payloads, records, renumbering, schema
from fairgpu.store.records import Columns, Writes
from fairgpu.store.schema import (
    arrays,
    attempts,
    contexts,
    events,
    jobs,
    messages,
    node_states,
    past_contexts,
    past_demand,
    surcharges,
    tokens,
)
from fairgpu.store.sql import Statements, replacing

_UPDATE_JOB = jobs.update().where(jobs.c.id == bindparam("of"))
_UPDATE_ATTEMPT = attempts.update().where(attempts.c.job == bindparam("of"), attempts.c.number == bindparam("nth"))
_DROP_ATTEMPT = attempts.delete().where(attempts.c.job == bindparam("of"), attempts.c.number == bindparam("nth"))
_DROP_DEMAND = past_demand.delete().where(
    past_demand.c.job == bindparam("of"), past_demand.c.number == bindparam("nth")
)
_DROP_CONTEXT = contexts.delete().where(contexts.c.job == bindparam("of"))
_DROP_SURCHARGES = surcharges.delete().where(surcharges.c.ended <= bindparam("until"))
_DROP_MESSAGE = messages.delete().where(messages.c.id == bindparam("of"))
_UPDATE_ARRAY = arrays.update().where(arrays.c.id == bindparam("of"))
# Ends may be reported in any order. Adding 0 keeps the database from searching all jobs in the order of their ends.
_LAST_END = select(func.max(jobs.c.ended + literal_column("0"))).where(jobs.c.array_id == arrays.c.id)
_END_ARRAY = _UPDATE_ARRAY.values(ended=_LAST_END.scalar_subquery())
_INSERT = {table: table.insert() for table in schema.metadata.tables.values()}


def statements(writes: Writes, now: int) -> Statements:
    yield from renumbering.statements(writes)
    yield from _jobs(writes)
    yield from _arrays(writes)
    yield from _payloads(writes)
    yield from _attempts(writes)
    yield _DROP_SURCHARGES, [{"until": writes.forget_until}] if writes.surcharges else []
    yield _INSERT[surcharges], [records.surcharge_row(surcharge) for surcharge in writes.surcharges]
    yield _INSERT[node_states], [records.node_row(node, now) for node in writes.nodes]
    yield from replacing(tokens, [token._asdict() for token in writes.tokens.values()])
    yield from writes.statements
    yield _DROP_MESSAGE, [{"of": id} for id in writes.delivered]
    yield _INSERT[messages], [message._asdict() for message in writes.messages]
    yield _INSERT[events], [note._asdict() | {"at": now} for note in writes.notes]


def _jobs(writes: Writes) -> Statements:
    submissions = writes.submissions_by_payload()
    new, changed, revised = [], [], []
    for id, record in writes.jobs.items():
        progress = records.job_progress(record.job) | {"held_by": record.held_by}
        if writes.is_new(record.job):
            key = submissions[id].idempotency_key if id in submissions else None
            new.append(records.job_constants(record) | progress | {"idempotency_key": key})
        elif id in writes.revised:
            revised.append(records.job_constants(record) | progress | {"of": id})
        else:
            changed.append(progress | {"of": id})
    yield _INSERT[jobs], new
    yield _UPDATE_JOB, changed
    yield _UPDATE_JOB, revised
    yield _DROP_DEMAND, [{"of": row["job"], "nth": row["number"]} for row in writes.demand]  # Late news corrects some.
    yield _INSERT[past_demand], writes.demand


def _arrays(writes: Writes) -> Statements:
    new, changed, revised = [], [], []
    for id, array in writes.arrays.items():
        if id in writes.submissions or id in writes.reported:
            new.append(records.array_constants(array) | records.array_progress(array))
        elif id in writes.revised:
            revised.append(records.array_constants(array) | records.array_progress(array) | {"of": id})
        else:
            changed.append(records.array_progress(array) | {"of": id})
    yield _INSERT[arrays], new
    yield _UPDATE_ARRAY, changed
    yield _UPDATE_ARRAY, revised
    yield _END_ARRAY, [{"of": id} for id, array in writes.arrays.items() if array.ended is not None]


def _payloads(writes: Writes) -> Statements:
    """A payload is deleted when its job ends, or when all of its array has ended."""
    needed = {id: new.payload for id, new in writes.submissions_by_payload().items()} | writes.revived
    yield _INSERT[contexts], [{"job": id, "context": payloads.to_json(payload)} for id, payload in needed.items()]
    submitted = (record.job for record in writes.jobs.values() if not record.job.reported)
    over = {payloads.payload_id(job) for job in submitted if writes.arrays.get(job.array or 0, job).ended is not None}
    yield _DROP_CONTEXT, [{"of": id} for id in over]
    kept = {id: payloads.without_secrets(payloads.to_json(payload)) for id, payload in writes.unsuccessful.items()}
    yield from replacing(past_contexts, [{"id": id, "context": context} for id, context in kept.items()])


def _attempts(writes: Writes) -> Statements:
    """Ends come before starts, or a requeued job would have two live attempts for a moment."""

    def progress(attempt: Attempt) -> Columns:
        return records.attempt_progress(attempt, writes.jobs[attempt.job.id])

    yield _DROP_ATTEMPT, [{"of": job, "nth": number} for job, number in writes.erased]
    changed = [attempt for attempt in writes.attempts if attempt not in writes.started]
    yield _UPDATE_ATTEMPT, [progress(attempt) | {"of": attempt.job.id, "nth": attempt.number} for attempt in changed]
    new = [
        records.attempt_constants(attempt) | progress(attempt) | {"gpu_uuids": uuids}
        for attempt, uuids in writes.started.items()
    ]
    yield _INSERT[attempts], new
