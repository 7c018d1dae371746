"""When a lease's holder last made progress, and whether a backfill was cancelled."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("leases", sa.Column("progressed_at", sa.DateTime(), nullable=True))
    op.add_column("selections", sa.Column("status", sa.Text(), nullable=False, server_default="open"))
    op.execute(
        "UPDATE selections SET status = 'cancelled' "
        "WHERE is_backfill AND monitor_id IN (SELECT id FROM monitors WHERE deleted)"
    )
