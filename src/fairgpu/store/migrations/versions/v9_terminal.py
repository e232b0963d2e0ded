"""Whether a job runs on a terminal. Only the context said so before, so jobs that had ended count as having none."""

import sqlalchemy as sa
from alembic import op

revision = "9"
down_revision = "8"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("terminal", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.execute(
        sa.text(
            "UPDATE jobs SET terminal = true WHERE ended IS NULL "
            "AND coalesce(array_id + 1, id) IN (SELECT job FROM contexts WHERE context LIKE :pattern)"
        ).bindparams(pattern='%"terminal":true%')
    )
