"""A long past, in bulk: one made-up day, copied for every other. It is no valid schedule, but costs as much to read."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict

from sqlalchemy import Connection, Table, func, select

from fairgpu.budgets import tables as budgeting_tables
from fairgpu.core.model import Attempt, Job, NodeState, Outcome, State
from fairgpu.spec import Payload, Request
from fairgpu.store import records, schema
from fairgpu.store.records import Columns, JobRecord, NodeRecord
from fairgpu.units import DAY, HOUR, MINUTE, SECOND
from large.institute import NODE, POOL, Institute, gpu_uuids

# For each 1,024 GPUs, as in the workload institute-1024.
JOBS_A_DAY = 782
STOPS_A_JOB = 1.1
FAULTS_A_DAY = 0.87

TABLES = (schema.jobs, schema.attempts, schema.events, schema.node_states, schema.budget_trees)
_TIMES = {"at", "submitted", "queued_at", "wanted_since", "started", "running_since", "notice", "ended"}


def write(db: Connection, institute: Institute, days: int, until: int) -> None:
    start, jobs = until - days * DAY, JOBS_A_DAY * institute.gpus // 1024
    first_day: defaultdict[Table, list[Columns]] = defaultdict(list)
    requests = institute.requests(jobs, by_claim=True)
    usual = institute.gpus * DAY / sum(request.size for request in requests) / (1 + STOPS_A_JOB)
    for id, request in enumerate(requests, 1):
        for table, row in _life(institute, id, request, start + DAY * id // jobs, usual):
            first_day[table].append(row)
    for table, rows in first_day.items():
        db.execute(table.insert(), rows)
        _repeat(db, table, jobs, days)
    db.execute(schema.node_states.insert(), sorted(_node_states(institute, start, until), key=lambda row: row["at"]))
    tree = records.tree_to_json(institute.tree)
    changes = [{"at": at, "author": "ada", "reason": "the daily review"} for at in range(start, until, DAY)]
    db.execute(schema.budget_trees.insert(), [change | {"budgets": tree} for change in changes])
    logged = {"sentences": [], "paths": [], "edits": [], "standing": tree}
    db.execute(budgeting_tables.changes.insert(), [each | logged | {"version": n} for n, each in enumerate(changes, 1)])


def size(db: Connection) -> str:
    return ", ".join(f"{db.scalar(select(func.count()).select_from(table)):,} {table.name}" for table in TABLES)


def _life(institute: Institute, id: int, request: Request, end: int, usual: float) -> Iterator[tuple[Table, Columns]]:
    """The rows of a job that ended then. `usual` is the mean length of an attempt."""
    dice, lengths = institute.dice, []
    while not lengths or dice.random() < STOPS_A_JOB / (1 + STOPS_A_JOB):
        lengths.append(round(dice.expovariate(1 / usual)) + MINUTE)
    at = end - sum(lengths)
    job = Job(id, request, at, at, State.SUCCEEDED, funded=request.min_runtime > 0, ended=end)
    job.wanted_since = at if job.funded else None
    record = JobRecord(job, "train.py", Payload(("python", "train.py", f"--config=configs/run-{id}.yaml")))

    def event(kind: str, **details: object) -> tuple[Table, Columns]:
        return schema.events, {"at": at, "kind": kind, "job": id, "details": details}

    yield schema.jobs, records.job_constants(record) | records.job_progress(job) | {"idempotency_key": f"{id:032x}"}
    yield event("job submitted", user=request.user, budget=request.budget, gpus=request.size)
    for number, length in enumerate(lengths, 1):
        slots = dict.fromkeys(dice.sample(institute.nodes, request.nodes), tuple(range(request.each.gpus)))
        attempt = Attempt(job, number, slots, at, job.min_runtime, running_since=at, end=at + length, exit_code=0)
        yield event("attempt started", attempt=number, nodes=list(slots))
        at, attempt.outcome = at + length, Outcome.COMPLETED
        if number < len(lengths):
            attempt.outcome = attempt.cause = Outcome.PREEMPTED
            attempt.notice, attempt.displaced_by = at - 10 * SECOND, dice.randint(1, id)
            yield event("notice sent", attempt=number, cause=attempt.cause, for_job=attempt.displaced_by)
        yield event("attempt ended", attempt=number, outcome=attempt.outcome, status=0)
        uuids = [uuid for node in slots for uuid in gpu_uuids(node)[: request.each.gpus]]
        row = records.attempt_constants(attempt) | records.attempt_progress(attempt, record) | {"gpu_uuids": uuids}
        yield schema.attempts, row
    yield event("job finished", state=job.state)


def _repeat(db: Connection, table: Table, jobs: int, days: int) -> None:
    """Copy the first day's rows to each later day, without leaving SQLite."""

    def shifted(name: str) -> str:
        if name in ("id", "job", "displaced_by"):
            return "NULL" if (table, name) == (schema.events, "id") else f"{name} + :day * {jobs}"
        if name == "idempotency_key":
            return "printf('%08x', :day) || substr(idempotency_key, 9)"
        return f"{name} + :day * {DAY}" if name in _TIMES else f'"{name}"'

    names = [column.name for column in table.columns]
    db.exec_driver_sql(f"CREATE TEMP TABLE first_day AS SELECT * FROM {table.name}")
    columns, values = ", ".join(f'"{name}"' for name in names), ", ".join(map(shifted, names))
    for day in range(1, days):
        db.exec_driver_sql(f"INSERT INTO {table.name} ({columns}) SELECT {values} FROM first_day", {"day": day})
    db.exec_driver_sql("DROP TABLE first_day")


def _node_states(institute: Institute, start: int, until: int) -> Iterator[Columns]:
    def row(at: int, node: str, state: NodeState) -> Columns:
        record = NodeRecord(node, POOL, gpu_uuids(node), NODE.millicpus, NODE.memory, state, None)
        return asdict(record) | {"at": at, "state": state.value}

    yield from (row(start, node, NodeState.READY) for node in institute.nodes)
    for _ in range(round(FAULTS_A_DAY * institute.gpus / 1024 * (until - start) / DAY)):
        node, at = institute.dice.choice(institute.nodes), institute.dice.randrange(start + 1, until - 4 * HOUR)
        for hours, state in enumerate((NodeState.CORDONED, NodeState.DRAINING, NodeState.DOWN, NodeState.READY)):
            yield row(at + hours * HOUR, node, state)
