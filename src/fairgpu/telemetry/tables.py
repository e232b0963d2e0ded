"""Stores what attempts did with their GPUs, and hourly sums for each budget. Changing a table needs a migration."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import BigInteger, Column, Connection, Double, Table, Text, bindparam, case, cast, func, select, text

from fairgpu.store.activity import Activity, Sum, Sums, added
from fairgpu.store.records import Columns
from fairgpu.store.schema import Json, metadata
from fairgpu.store.sql import Statements
from fairgpu.units import HOUR


class Charge(NamedTuple):
    """What an attempt adds to its budget's sums, between two times."""

    pool: str
    budget: str
    since: int
    until: int
    sums: Sums


@dataclass(slots=True)
class ActivityWrites:
    attempts: dict[tuple[int, int], Activity] = field(default_factory=dict)  # The keys are job and attempt numbers.
    charges: list[Charge] = field(default_factory=list)
    expire_before: int | None = None


# This table grows with the number of budgets, not of attempts. A row covers the time from `since` to `until`.
budget_activity = Table(
    "budget_activity",
    metadata,
    Column("hour", BigInteger, primary_key=True),  # This is the start of the hour that holds `until`.
    Column("pool", Text, primary_key=True),
    Column("budget", Text, primary_key=True),
    Column("measure", Text, primary_key=True),
    Column("since", BigInteger, nullable=False),
    Column("until", BigInteger, nullable=False),
    Column("total", Double, nullable=False),
    Column("gpu_time", Double, nullable=False),
)

# SQLite and PostgreSQL agree on this SQL, but SQLAlchemy builds it for only one at a time.
_SAVE = text("""
    INSERT INTO attempt_activity (job, number, saved, sums, idleness) VALUES (:job, :number, :saved, :sums, :idleness)
    ON CONFLICT (job, number) DO UPDATE SET saved = excluded.saved, sums = excluded.sums, idleness = excluded.idleness
""").bindparams(*(bindparam(name, type_=Json) for name in ("sums", "idleness")))
_ADD = text("""
    INSERT INTO budget_activity AS had (hour, pool, budget, measure, since, until, total, gpu_time)
    VALUES (:hour, :pool, :budget, :measure, :since, :until, :total, :gpu_time)
    ON CONFLICT (hour, pool, budget, measure) DO UPDATE SET
        since = CASE WHEN had.since < excluded.since THEN had.since ELSE excluded.since END,
        until = CASE WHEN had.until > excluded.until THEN had.until ELSE excluded.until END,
        total = had.total + excluded.total,
        gpu_time = had.gpu_time + excluded.gpu_time
""")
_EXPIRE = (
    text("""
        DELETE FROM attempt_activity
        WHERE saved < :before AND NOT EXISTS (SELECT 1 FROM jobs WHERE id = job AND ended IS NULL)
    """),
    text("DELETE FROM budget_activity WHERE hour < :before AND until < :before"),
)
_IDLENESS = ("idle_for", "idle_seen", "told", "stopped")


def statements(writes: ActivityWrites) -> Statements:
    yield _SAVE, [_attempt_row(job, number, activity) for (job, number), activity in writes.attempts.items()]
    yield _ADD, list(_budget_rows(writes.charges))
    if writes.expire_before is not None:
        for statement in _EXPIRE:
            yield statement, [{"before": writes.expire_before}]


def _attempt_row(job: int, number: int, activity: Activity) -> Columns:
    idleness = {name: getattr(activity, name) for name in _IDLENESS}
    return {"job": job, "number": number, "saved": activity.saved, "sums": activity.sums, "idleness": idleness}


def _budget_rows(charges: list[Charge]) -> Iterator[Columns]:
    groups: dict[tuple[int, str, str], list[Charge]] = {}
    for charge in charges:
        groups.setdefault((charge.until // HOUR * HOUR, charge.pool, charge.budget), []).append(charge)
    for (hour, pool, budget), group in groups.items():
        for measure, amount in added(charge.sums for charge in group).items():
            until = max(charge.until for charge in group if measure in charge.sums)
            since = min(until - 1, *(charge.since for charge in group if measure in charge.sums))
            key = {"hour": hour, "pool": pool, "budget": budget, "measure": measure}
            yield key | {"since": since, "until": until} | amount._asdict()


def by_budget(db: Connection, since: int, until: int) -> dict[tuple[str, str], Sums]:
    """The sums by pool and leaf budget. An hour's sums are prorated where the period cuts through them."""
    rows = budget_activity.c
    inside = case((rows.until < until, rows.until), else_=until) - case((rows.since > since, rows.since), else_=since)
    part = cast(inside, Double) / cast(rows.until - rows.since, Double)
    query = (
        select(rows.pool, rows.budget, rows.measure, func.sum(rows.total * part), func.sum(rows.gpu_time * part))
        .where(rows.hour > since - HOUR, rows.until > since, rows.since < until)
        .group_by(rows.pool, rows.budget, rows.measure)
    )
    found: dict[tuple[str, str], Sums] = {}
    for pool, budget, measure, total, gpu_time in db.execute(query):
        found.setdefault((pool, budget), {})[measure] = Sum(total, gpu_time)
    return found
