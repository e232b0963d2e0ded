"""Gives an ended job or array a new id, with all its history, because Slurm has given its number to another."""

from sqlalchemy import BigInteger, bindparam, cast, select

from fairgpu.store.records import Writes
from fairgpu.store.schema import arrays, attempt_activity, attempts, jobs, past_contexts, past_demand
from fairgpu.store.sql import Statements

_OLD, _NEW = bindparam("was", type_=BigInteger), cast(bindparam("becomes"), BigInteger)
_KEPT = [column for column in jobs.c if column.name not in ("id", "idempotency_key")]
_OF_A_JOB = attempts.c.job, attempts.c.displaced_by, past_demand.c.job, attempt_activity.c.job, past_contexts.c.id
# Other tables refer to the job's row, so it is copied before they change, and deleted after.
_MOVE_JOB = [
    jobs.insert().from_select([jobs.c.id, *_KEPT], select(_NEW, *_KEPT).where(jobs.c.id == _OLD)),
    *(column.table.update().where(column == _OLD).values({column: _NEW}) for column in _OF_A_JOB),
    jobs.delete().where(jobs.c.id == _OLD),
]
_MOVE_ARRAY = [
    column.table.update().where(column == _OLD).values({column: _NEW}) for column in (arrays.c.id, jobs.c.array_id)
]


def statements(writes: Writes) -> Statements:
    for steps, moves in (_MOVE_JOB, writes.moved_jobs), (_MOVE_ARRAY, writes.moved_arrays):
        if rows := [{"was": old, "becomes": new} for old, new in moves.items()]:
            yield from ((statement, rows) for statement in steps)
