"""Monitors, and who runs them."""

import sqlalchemy as sa

from monitor.registry.schema.columns import UtcTime, metadata, of_monitor, required

monitors = sa.Table(
    "monitors",
    metadata,
    required("id", sa.Integer, primary_key=True),
    required("endpoint_name", sa.Text, unique=True),
    required("folder", sa.Text, unique=True),
    required("view_name", sa.Text, unique=True),
    required("config", sa.JSON),
    sa.Column("experiment_id", sa.Text),
    required("revision", sa.Integer, default=0),  # counts edits
    required("created_at", UtcTime),
    required("deleted", sa.Boolean, default=False),  # the row stays, to name the table that outlives the monitor
    required("basic", sa.Boolean, default=False),  # made for an unknown endpoint, and never edited
    sa.Column("first_run_at", UtcTime),
    sa.Column("cursors_for", sa.JSON),  # the source settings that the cursors belong to
    required("selected_through", sa.Integer, default=0),
    required("judged_through", sa.Integer, default=0),  # no row changed up to this version is waiting...
    required("judged_revision", sa.Integer, default=0),  # ...under this revision
    sa.Column("waiting_reason", sa.Text),
    sa.Column("vacuumed_at", UtcTime),
    sa.Column("clock_readings", sa.JSON),  # a clock.Readings
)

leases = sa.Table(
    "leases",
    metadata,
    of_monitor(primary_key=True),
    required("epoch", sa.Integer, default=0),
    sa.Column("holder", sa.Text),
    required("expires_at", sa.Double, default=0),  # epoch seconds on the database's clock
    sa.Column("progressed_at", UtcTime),  # when the holder last stored something
)

schedulers = sa.Table(
    "schedulers",
    metadata,
    required("id", sa.Text, primary_key=True),
    required("url", sa.Text),
    required("seen_at", sa.Double),
)

runs = sa.Table(
    "runs",
    metadata,
    required("id", sa.Integer, primary_key=True),
    of_monitor(index=True),
    required("started_at", UtcTime),
    sa.Column("finished_at", UtcTime),
    sa.Column("report", sa.JSON),
    required("revision", sa.Integer, default=0),  # the monitor's, when the run began
)
