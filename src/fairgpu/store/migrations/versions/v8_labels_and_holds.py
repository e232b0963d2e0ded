"""A job's output file, an administrator's hold, and the label of the job that displaced an attempt."""

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("output", sa.Text()))
    op.add_column("jobs", sa.Column("held_by", sa.Text()))
    op.add_column("attempts", sa.Column("displaced_by_label", sa.Text()))
    op.execute(
        "UPDATE attempts SET displaced_by_label = ("
        "SELECT coalesce(CAST(array_id AS TEXT) || '_' || CAST(array_index AS TEXT), CAST(id AS TEXT)) "
        "FROM jobs WHERE id = attempts.displaced_by) WHERE displaced_by IS NOT NULL"
    )
