"""Arrays, dependencies, holds, several pools, and jobs that change their budget."""

import sqlalchemy as sa
from alembic import op

revision = "5"
down_revision = "4"


def upgrade() -> None:
    for column in (
        sa.Column("pools", sa.Text()),
        sa.Column("array_id", sa.BigInteger()),
        sa.Column("array_index", sa.Integer()),
        sa.Column("after", sa.Text()),
        sa.Column("awaits", sa.Text()),
        sa.Column("letdown", sa.Text()),
        sa.Column("held", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("gated", sa.Boolean(), nullable=False, server_default=sa.false()),
        sa.Column("delay", sa.BigInteger(), nullable=False, server_default="0"),
        sa.Column("wanted_since", sa.BigInteger()),
    ):
        op.add_column("jobs", column)
    op.execute("UPDATE jobs SET wanted_since = submitted WHERE funded")
    op.add_column("attempts", sa.Column("pool", sa.Text()))
    op.add_column("attempts", sa.Column("budget", sa.Text()))
    op.execute("UPDATE attempts SET (pool, budget) = (SELECT pool, budget FROM jobs WHERE jobs.id = attempts.job)")
    op.create_table(
        "arrays",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("indices", sa.Text(), nullable=False),
        sa.Column("size", sa.Integer(), nullable=False),
        sa.Column("at_once", sa.Integer()),
        sa.Column("ends", sa.Text(), nullable=False),
        sa.Column("ended", sa.BigInteger()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "past_demand",
        sa.Column("job", sa.BigInteger(), sa.ForeignKey("jobs.id"), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("pool", sa.Text(), nullable=False),
        sa.Column("budget", sa.Text(), nullable=False),
        sa.Column("started", sa.BigInteger(), nullable=False),
        sa.Column("ended", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("job", "number"),
    )
