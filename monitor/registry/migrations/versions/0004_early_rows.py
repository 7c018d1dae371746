"""Rows that are dated ahead of the clock wait for their time."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("set_aside", sa.Column("due_at", sa.DateTime(), nullable=True))
    op.add_column("set_aside", sa.Column("held", sa.LargeBinary(), nullable=True))
    op.create_index("ix_set_aside_due_at", "set_aside", ["due_at"])
