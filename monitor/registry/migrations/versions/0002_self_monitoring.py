"""What a monitor remembers in order to notice its own failures, and to undo what a wrong clock did."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("alert_checks", sa.Column("memory", sa.JSON(), nullable=True))
    op.add_column("leases", sa.Column("progressed_at", sa.DateTime(), nullable=True))
    op.create_table(
        "judge_state",
        sa.Column("monitor_id", sa.Integer(), sa.ForeignKey("monitors.id"), primary_key=True),
        sa.Column("halted_runs", sa.Integer(), nullable=False),
        sa.Column("halted_since", sa.DateTime()),
        sa.Column("service", sa.Text()),
        sa.Column("rejections", sa.JSON()),
        sa.Column("rejected_at", sa.DateTime()),
    )

    op.add_column("monitors", sa.Column("clock_readings", sa.JSON(), nullable=True))
    op.drop_column("monitors", "clock_believed_at")
    op.drop_column("monitors", "clock_doubted_since")
    op.add_column("set_aside", sa.Column("due_at", sa.DateTime(), nullable=True))
    op.add_column("set_aside", sa.Column("held", sa.LargeBinary(), nullable=True))
    op.create_index("ix_set_aside_due_at", "set_aside", ["due_at"])

    op.add_column("selections", sa.Column("status", sa.Text(), nullable=False, server_default="open"))
    op.execute(
        "UPDATE selections SET status = 'cancelled' "
        "WHERE is_backfill AND monitor_id IN (SELECT id FROM monitors WHERE deleted)"
    )
