"""Alert states and notices."""

import sqlalchemy as sa

from monitor.registry.schema.columns import UtcTime, metadata, of_monitor, required

alert_states = sa.Table(
    "alert_states",
    metadata,
    of_monitor(primary_key=True),
    required("name", sa.Text, primary_key=True),
    required("state", sa.Text),
    required("announced", sa.Text),  # the state that the channels last heard of
    required("since", UtcTime),
    sa.Column("value", sa.Double),
    sa.Column("detail", sa.Text),
)

outbox = sa.Table(
    "outbox",
    metadata,
    required("id", sa.Integer, primary_key=True),
    of_monitor(index=True),
    required("channel", sa.JSON),
    required("notice", sa.JSON),
    required("created_at", UtcTime),
)
