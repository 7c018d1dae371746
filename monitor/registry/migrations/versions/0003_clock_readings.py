"""The readings of the clock that deletions go by."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("monitors", sa.Column("clock_readings", sa.JSON(), nullable=True))
    op.drop_column("monitors", "clock_believed_at")
    op.drop_column("monitors", "clock_doubted_since")
