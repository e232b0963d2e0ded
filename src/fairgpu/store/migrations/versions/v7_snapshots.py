"""Where a job with a snapshot keeps its files."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("folder", sa.Text()))
