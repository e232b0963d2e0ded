"""When jobs save and what stops have destroyed, surcharges, what `resubmit` needs, and waiting webhooks."""

import json

import sqlalchemy as sa
from alembic import op

from fairgpu.text import caseless

revision = "10"
down_revision = "9"


def upgrade() -> None:
    for name in ("saves", "seen_saving", "first_job"):
        op.add_column("jobs", sa.Column(name, sa.BigInteger()))
    for name in ("overruns", "earlier_attempts"):
        op.add_column("jobs", sa.Column(name, sa.Integer(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("behind_at", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("used_lane", sa.Boolean(), nullable=False, server_default=sa.false()))
    for name in ("within_nodes", "including_nodes"):
        op.add_column("jobs", sa.Column(name, sa.Text()))
    resubmitted = sa.text("first_job IS NOT NULL")
    op.create_index("jobs_by_first", "jobs", ["first_job"], sqlite_where=resubmitted, postgresql_where=resubmitted)
    op.execute("UPDATE jobs SET saves = 0 WHERE terminal")
    op.add_column("jobs", sa.Column("reference", sa.Text()))
    op.create_index("jobs_by_submission", "jobs", ["submitted", "id"])
    for name, table, column in (
        ("jobs_by_array", "jobs", "array_id"),
        ("jobs_by_reference", "jobs", "reference"),
        ("attempts_by_displacer", "attempts", "displaced_by"),
    ):
        given = sa.text(f"{column} IS NOT NULL")
        op.create_index(name, table, [column], sqlite_where=given, postgresql_where=given)
    jobless = sa.text("job IS NULL")
    op.create_index("events_of_no_job", "events", ["at"], sqlite_where=jobless, postgresql_where=jobless)
    op.add_column("server", sa.Column("accounts", sa.Text()))
    op.add_column("server", sa.Column("history_until", sa.BigInteger()))
    _copy_indices_into_payloads()
    _add_what_engines_decide()
    _make_history_searchable()

    op.add_column("attempts", sa.Column("saved", sa.BigInteger()))
    op.add_column("attempts", sa.Column("save_stamp", sa.BigInteger()))
    op.add_column("attempts", sa.Column("lost", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("attempts", sa.Column("borrowed", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("attempts", sa.Column("peak_memory", sa.BigInteger()))
    op.add_column("server", sa.Column("governed", sa.Text()))

    op.create_table(
        "surcharges",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("budget", sa.Text(), nullable=False),
        sa.Column("owner", sa.Text(), nullable=False),
        sa.Column("funded", sa.Boolean(), nullable=False),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger(), nullable=False),
        sa.Column("centigpus", sa.BigInteger(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
    )
    op.create_index("surcharges_by_end", "surcharges", ["ended"])
    op.create_table(
        "outside_use",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("node", sa.Text(), nullable=False),
        sa.Column("namespace", sa.Text(), nullable=False),
        sa.Column("gpus", sa.Integer(), nullable=False),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger()),
    )
    op.create_index("outside_use_by_end", "outside_use", ["ended", "node"])
    op.create_table(
        "messages",
        sa.Column("id", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("fields", sa.Text(), nullable=False),
        sa.Column("url", sa.Text()),
    )
    op.create_table(
        "budget_replies",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("reply", sa.Text(), nullable=False),
    )
    op.create_table(
        "past_contexts",
        sa.Column("id", sa.BigInteger(), sa.ForeignKey("jobs.id"), primary_key=True, autoincrement=False),
        sa.Column("context", sa.Text(), nullable=False),
    )


def _add_what_engines_decide() -> None:
    for name in ("reported", "watched"):
        op.add_column("jobs", sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false()))
    for name in ("barred", "refusal"):
        op.add_column("jobs", sa.Column(name, sa.Text()))
    op.add_column("attempts", sa.Column("centigpus", sa.BigInteger()))
    op.add_column("attempts", sa.Column("amounts", sa.Text()))
    op.add_column("attempts", sa.Column("governed_since", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("past_demand", sa.Column("centigpus", sa.BigInteger(), nullable=False, server_default="0"))
    op.execute("UPDATE past_demand SET centigpus = (SELECT nodes * (gpus * 100 + fraction) FROM jobs WHERE id = job)")


def _make_history_searchable() -> None:
    op.add_column("jobs", sa.Column("caseless_name", sa.Text(), nullable=False, server_default=""))
    db, update = op.get_bind(), sa.text("UPDATE jobs SET caseless_name = :name WHERE id = :id")
    names = db.execute(sa.text("SELECT id, name FROM jobs")).all()
    for start in range(0, len(names), 10_000):
        db.execute(update, [{"id": id, "name": caseless(name)} for id, name in names[start : start + 10_000]])
    op.drop_index("jobs_by_end", "jobs")
    for table in ("jobs", "arrays"):
        op.create_index(f"{table}_by_end", table, ["ended", "id"])
    for name, columns, where in (
        ("ended_single_jobs", ["ended", "id"], sa.text("ended IS NOT NULL AND array_id IS NULL")),
        ("ended_jobs_by_owner", ["owner", "ended", "id"], sa.text("ended IS NOT NULL")),
    ):
        op.create_index(name, "jobs", columns, sqlite_where=where, postgresql_where=where)


def _copy_indices_into_payloads() -> None:
    db = op.get_bind()
    unfinished_arrays = sa.text("SELECT job, context, indices FROM contexts JOIN arrays ON job = arrays.id + 1")
    for job, context, indices in db.execute(unfinished_arrays).all():
        text = json.dumps(json.loads(context) | {"indices": indices}, separators=(",", ":"))
        db.execute(sa.text("UPDATE contexts SET context = :text WHERE job = :job"), {"text": text, "job": job})
