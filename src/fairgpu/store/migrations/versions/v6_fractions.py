"""Jobs that ask for a fraction of one GPU."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("fraction", sa.Integer(), nullable=False, server_default="0"))
