"""What was selected for judging, and what judging it has cost."""

import sqlalchemy as sa

from monitor.registry.schema.columns import UtcTime, metadata, of_monitor, required, shown_as

selections = sa.Table(
    "selections",
    metadata,
    required("id", sa.Integer, primary_key=True),
    of_monitor(index=True),
    required("checks", sa.JSON),
    required("rate", sa.Double),
    required("wanted_rate", sa.Double),
    required("first_arrival", sa.Integer),
    required("last_arrival", sa.Integer),
    sa.Column("since", UtcTime),
    sa.Column("before", UtcTime),
    required("risk_bands", sa.JSON),
    required("rubrics", sa.JSON),
    required("redo_through", sa.Integer),
    required("is_backfill", sa.Boolean),
    required("recorded_at", UtcTime),
    required("status", sa.Text, server_default="open"),
)

spend = sa.Table(
    "spend",
    metadata,
    of_monitor(primary_key=True),
    required("day", sa.Date, primary_key=True),
    required("spent_usd", sa.Double, default=0),
    required("reserved_usd", sa.Double, default=0),
    required("traces", sa.Integer, default=0),
    required("batch_usd", sa.Double, default=0),
    info=shown_as("judge_spend", "day", "spent_usd", "reserved_usd", "traces", "batch_usd"),
)

batches = sa.Table(
    "batches",
    metadata,
    required("id", sa.Integer, primary_key=True),
    of_monitor(index=True),
    required("intent", sa.JSON),
    required("id_hashes", sa.JSON),
    required("reserved_usd", sa.Double),
    required("sent_at", UtcTime),
    sa.Column("batch_id", sa.Text),
)

attempts = sa.Table(
    "attempts",
    metadata,
    of_monitor(primary_key=True),
    required("id_hash", sa.BigInteger, primary_key=True),
    required("failures", sa.Integer),
    required("reason", sa.Text),
)

judge_state = sa.Table(
    "judge_state",
    metadata,
    of_monitor(primary_key=True),
    required("halted_runs", sa.Integer),
    sa.Column("halted_since", UtcTime),
    sa.Column("service", sa.Text),
    sa.Column("rejections", sa.JSON),
    sa.Column("rejected_at", UtcTime),
)

feedback = sa.Table(
    "feedback",
    metadata,
    of_monitor(primary_key=True),
    required("request_id", sa.Text, primary_key=True),
    required("metric", sa.Text, primary_key=True),
    required("rating", sa.Text),
    sa.Column("comment", sa.Text),
    required("given_at", UtcTime),
    info=shown_as("feedback", "request_id", "metric", "rating", "comment", "given_at"),
)
