"""Alert states, their history, and notices."""

import sqlalchemy as sa

from monitor.registry.schema.columns import UtcTime, metadata, of_monitor, required, shown_as

alert_states = sa.Table(
    "alert_states",
    metadata,
    of_monitor(primary_key=True),
    required("name", sa.Text, primary_key=True),
    required("state", sa.Text),
    required("since", UtcTime),
    sa.Column("value", sa.Double),
    sa.Column("detail", sa.Text),
    sa.Column("link", sa.Text),
    required("memory", sa.JSON),  # what the rule carries from one run to the next
    required("announced", sa.Text),  # the state that the channels last heard of...
    sa.Column("announced_at", UtcTime),
    required("announced_groups", sa.JSON),
    required("told", sa.JSON),  # ...and which channels, so that each gets its recovery even after an edit
)

alert_events = sa.Table(
    "alert_events",
    metadata,
    required("id", sa.Integer, primary_key=True),
    of_monitor(index=True),
    required("time", UtcTime),
    required("alert", sa.Text),
    required("state", sa.Text),
    required("previous_state", sa.Text),
    sa.Column("value", sa.Double),
    sa.Column("detail", sa.Text),
    required("notified", sa.Boolean),
    info=shown_as("alert_events", "time", "alert", "state", "previous_state", "value", "detail", "notified"),
)

alert_silences = sa.Table(
    "alert_silences",
    metadata,
    of_monitor(primary_key=True),
    required("name", sa.Text, primary_key=True),  # empty for all of the monitor's alerts
    required("until", UtcTime),
)

alert_checks = sa.Table(
    "alert_checks",
    metadata,
    of_monitor(primary_key=True),
    required("checked_at", UtcTime),  # when a run last got as far as the alerts
    sa.Column("memory", sa.JSON),  # what it had seen of the source by then: how late rows come, and what they hold
)

outbox = sa.Table(
    "outbox",
    metadata,
    required("id", sa.Integer, primary_key=True),
    of_monitor(index=True),
    required("channel", sa.JSON),
    required("notice", sa.JSON),
    required("created_at", UtcTime),
    required("failures", sa.Integer, default=0),
    required("retry_at", sa.Double, default=0),  # epoch seconds on the database's clock
    required("claimed_until", sa.Double, default=0),
    required("claimed_by_run", sa.Boolean, default=False),
    sqlite_autoincrement=True,  # or a slow sender could remove a newer notice that was given its id
)
