"""Brings a restored database up to date from the lines of the journal that it lacks.

Only jobs that are unfinished in the database are touched. Lines may be missing, as after a full disk, so the result is
made consistent here and not taken on trust.
"""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable

from sqlalchemy import Connection, bindparam, func, select

from fairgpu.core.model import Outcome, State
from fairgpu.store.payloads import without_secrets
from fairgpu.store.records import Columns
from fairgpu.store.schema import arrays, attempts, contexts, jobs, node_states, past_contexts, server, tokens
from fairgpu.units import WHOLE

_UPDATE_JOB = jobs.update().where(jobs.c.id == bindparam("of"))
_UNFINISHED = select(jobs.c.id, jobs.c.budget).where(jobs.c.ended.is_(None))
_UNKNOWN_END = "The database was restored, and its journal does not say how this attempt ended."


def catch_up(db: Connection, newest_first: Iterable[Columns]) -> int | None:
    """Returns how many jobs changed, or None if the database lacked nothing."""
    newest, last_job, nodes = None, 0, []
    progress: dict[int, Columns] = {}
    runs: defaultdict[int, dict[int, Columns]] = defaultdict(dict)
    expiries: dict[str, int] = {}
    budgets: dict[int, str] = {}
    erased: set[tuple[int, int]] = set()  # Whatever is older about these attempts is void.
    for line in newest_first:
        if newest is None:
            newest = line
            budgets = {job.id: job.budget for job in db.execute(_UNFINISHED)}
        last_job = max(last_job, line.get("last_job", 0))
        for first, last, row in line.get("jobs", ()):
            for id in budgets.keys() & range(first, last + 1):
                progress.setdefault(id, row)
        for row in line.get("attempts", ()):
            if row["job"] in budgets and (row["job"], row["number"]) not in erased:
                runs[row["job"]][row["number"]] = row | runs[row["job"]].get(row["number"], {})
        erased.update((job, number) for job, number in line.get("erased", ()) if job in budgets)
        nodes += reversed(line.get("nodes", ()))
        for digest, expires in line.get("tokens", {}).items():
            expiries.setdefault(digest, expires)
    if newest is None:
        return None

    db.execute(server.update().values(time=newest["time"], commits=newest["commit"]))
    db.execute(server.update().where(server.c.job_ids_above < last_job).values(job_ids_above=last_job))
    for digest, expires in expiries.items():
        db.execute(tokens.update().where(tokens.c.digest == digest).values(expires=expires))
    for node in reversed(nodes):
        db.execute(node_states.insert(), node)
    history = db.execute(select(node_states.c.name, node_states.c.state).order_by(node_states.c.id))
    states = {node.name: node.state for node in history}
    present = {name for name, state in states.items() if state}
    db.execute(jobs.update().where(jobs.c.ended.is_(None)).values(reservation=None))
    for job, number in erased:
        db.execute(attempts.delete().where(attempts.c.job == job, attempts.c.number == number))
    live = set(db.scalars(select(attempts.c.job).where(attempts.c.ended.is_(None))))
    for id, row in progress.items():
        may_run_on = present if row["ended"] is None and row["state"] != State.QUEUED else ()
        has_attempts = id in runs or id in live
        runs_now = has_attempts and _write_attempts(db, id, runs[id], budgets[id], may_run_on, newest["time"])
        if row["ended"] is None and not runs_now:
            ending = {"state": State.CANCELLED.value, "ended": newest["time"]}
            row = row | (ending if row["cancelled"] else {"state": State.QUEUED.value})
        db.execute(_UPDATE_JOB, row | {"of": id})
    _end_the_displaced(db)
    _close_arrays(db)
    _drop_contexts(db)
    return len(progress)


def _write_attempts(
    db: Connection, job: int, news: dict[int, Columns], budget: str, nodes: Container[str], time: int
) -> bool:
    """Write a job's attempts, and return whether the last is live.

    Only the last to start can be live, and only on these `nodes`. Any other attempt without an end is recorded as lost.
    """
    known = {row["number"]: dict(row) for row in db.execute(select(attempts).where(attempts.c.job == job)).mappings()}
    numbers = sorted(known.keys() | news.keys())
    last = max(numbers, key=lambda number: ((known.get(number, {}) | news.get(number, {}))["started"], number))
    live = False
    for number in numbers:
        old = known.get(number, {"gpu_uuids": [], "budget": budget})
        row = old | news.get(number, {}) | {"budget": old["budget"]}
        if row["ended"] is None and not (number == last and all(node in nodes for node in row["slots"])):
            row |= {"ended": news.get(number + 1, {}).get("started", time), "outcome": Outcome.LOST.value}
        if number in known:
            db.execute(attempts.update().where(attempts.c.job == job, attempts.c.number == number), row)
        else:
            db.execute(attempts.insert(), row)
        live |= row["ended"] is None
    return live


def _end_the_displaced(db: Connection) -> None:
    """End each attempt whose GPU has gone to a later one. It may have succeeded, so its job is held for a person."""
    live = select(attempts, jobs.c.fraction, jobs.c.cancelled).join(jobs, jobs.c.id == attempts.c.job)
    live = live.where(~jobs.c.reported)  # The engine will say what became of its own jobs.
    loads: Counter[tuple[str, int]] = Counter()
    taken_at: dict[tuple[str, int], int] = {}
    for row in db.execute(live.where(attempts.c.ended.is_(None)).order_by(attempts.c.started.desc())).all():
        gpus, load = [(node, gpu) for node, held in row.slots.items() for gpu in held], row.fraction or WHOLE
        if ends := [taken_at[gpu] for gpu in gpus if loads[gpu] + load > WHOLE]:
            end = {"ended": min(ends), "outcome": Outcome.LOST.value, "message": _UNKNOWN_END}
            db.execute(attempts.update().where(attempts.c.job == row.job, attempts.c.number == row.number), end)
            cancelled = {"state": State.CANCELLED.value, "ended": min(ends)}
            held = {"state": State.QUEUED.value, "held": True, "gated": True, "wanted_since": None}
            db.execute(_UPDATE_JOB, (cancelled if row.cancelled else held) | {"of": row.job})
        else:
            loads.update(dict.fromkeys(gpus, load))
            taken_at |= dict.fromkeys(gpus, row.started)


def _close_arrays(db: Connection) -> None:
    for id, size in db.execute(select(arrays.c.id, arrays.c.size).where(arrays.c.ended.is_(None))).all():
        ended = select(jobs.c.state, func.count(), func.max(jobs.c.ended)).group_by(jobs.c.state)
        rows = db.execute(ended.where(jobs.c.array_id == id, jobs.c.ended.is_not(None))).all()
        ends = {state: tasks for state, tasks, _ in rows}
        at = max(at for *_, at in rows) if sum(ends.values()) == size else None
        db.execute(arrays.update().where(arrays.c.id == id).values(ends=ends, ended=at))


def _drop_contexts(db: Connection) -> None:
    """Delete the payloads of the jobs that have ended, keeping what `resubmit` needs but no secrets."""
    owners = contexts.join(jobs, jobs.c.id == contexts.c.job).outerjoin(arrays, arrays.c.id == jobs.c.array_id)
    over = (jobs.c.array_id.is_(None) & jobs.c.ended.is_not(None)) | arrays.c.ended.is_not(None)
    query = select(contexts, jobs.c.state, arrays.c.ends).select_from(owners).where(over)
    for id, context, state, ends in db.execute(query).all():
        db.execute(contexts.delete().where(contexts.c.job == id))
        if set(ends or [state]) != {State.SUCCEEDED}:
            db.execute(past_contexts.delete().where(past_contexts.c.id == id))
            db.execute(past_contexts.insert(), {"id": id, "context": without_secrets(context)})
