"""What a monitor remembers of its judge."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "judge_state",
        sa.Column("monitor_id", sa.Integer(), sa.ForeignKey("monitors.id"), primary_key=True),
        sa.Column("halted_runs", sa.Integer(), nullable=False),
        sa.Column("halted_since", sa.DateTime()),
        sa.Column("service", sa.Text()),
        sa.Column("rejections", sa.JSON()),
        sa.Column("rejected_at", sa.DateTime()),
    )
