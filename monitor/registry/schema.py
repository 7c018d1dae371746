"""The registry's tables as they are today. A change here needs a migration, and a test checks that it has one."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

REVISION = "0001"


class UtcTime(sa.TypeDecorator[datetime]):
    """Stored without a zone, so that SQLite and PostgreSQL agree whatever their own zone is."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def _monitor(**options: Any) -> sa.Column[int]:
    return sa.Column("monitor_id", sa.Integer, sa.ForeignKey("monitors.id"), nullable=False, **options)


metadata = sa.MetaData()

monitors = sa.Table(
    "monitors",
    metadata,
    _required("id", sa.Integer, primary_key=True),
    _required("endpoint_name", sa.Text, unique=True),
    _required("folder", sa.Text, unique=True),
    _required("view_name", sa.Text, unique=True),
    _required("config", sa.JSON),
    sa.Column("experiment_id", sa.Text),
    _required("revision", sa.Integer, default=0),  # counts edits
    _required("created_at", UtcTime),
    _required("deleted", sa.Boolean, default=False),  # the row stays, to name the table that outlives the monitor
    sa.Column("first_run_at", UtcTime),
    sa.Column("cursors_for", sa.JSON),  # the source settings that the cursors belong to
    _required("selected_through", sa.Integer, default=0),
    _required("judged_through", sa.Integer, default=0),  # no row changed up to this version is waiting...
    _required("judged_revision", sa.Integer, default=0),  # ...under this revision
    sa.Column("waiting_reason", sa.Text),
    sa.Column("vacuumed_at", UtcTime),
)

leases = sa.Table(
    "leases",
    metadata,
    _monitor(primary_key=True),
    _required("epoch", sa.Integer, default=0),
    sa.Column("holder", sa.Text),
    _required("expires_at", sa.Double, default=0),  # epoch seconds on the database's clock
)

schedulers = sa.Table(
    "schedulers",
    metadata,
    _required("id", sa.Text, primary_key=True),
    _required("url", sa.Text),
    _required("seen_at", sa.Double),
)

runs = sa.Table(
    "runs",
    metadata,
    _required("id", sa.Integer, primary_key=True),
    _monitor(index=True),
    _required("started_at", UtcTime),
    sa.Column("finished_at", UtcTime),
    sa.Column("report", sa.JSON),
)

cursors = sa.Table(
    "cursors",
    metadata,
    _monitor(primary_key=True),
    _required("key", sa.Text, primary_key=True),
    _required("state", sa.JSON),
)

set_aside = sa.Table(
    "set_aside",
    metadata,
    _monitor(primary_key=True),
    _required("digest", sa.Text, primary_key=True),
    _required("file", sa.Text),
    sa.Column("line", sa.BigInteger),
    _required("reason", sa.Text),
    _required("excerpt", sa.Text),
    _required("set_aside_at", UtcTime),
)

selections = sa.Table(
    "selections",
    metadata,
    _required("id", sa.Integer, primary_key=True),
    _monitor(index=True),
    _required("checks", sa.JSON),
    _required("rate", sa.Double),
    _required("wanted_rate", sa.Double),
    _required("first_arrival", sa.Integer),
    _required("last_arrival", sa.Integer),
    sa.Column("since", UtcTime),
    sa.Column("before", UtcTime),
    _required("recorded_at", UtcTime),
)

spend = sa.Table(
    "spend",
    metadata,
    _monitor(primary_key=True),
    _required("day", sa.Date, primary_key=True),
    _required("spent_usd", sa.Double, default=0),
    _required("reserved_usd", sa.Double, default=0),
    _required("traces", sa.Integer, default=0),
)

attempts = sa.Table(
    "attempts",
    metadata,
    _monitor(primary_key=True),
    _required("request_id", sa.Text, primary_key=True),
    _required("failures", sa.Integer),
    _required("reason", sa.Text),
)

alert_states = sa.Table(
    "alert_states",
    metadata,
    _monitor(primary_key=True),
    _required("name", sa.Text, primary_key=True),
    _required("state", sa.Text),
    _required("announced", sa.Text),  # the state that the channels last heard of
    _required("since", UtcTime),
    sa.Column("value", sa.Double),
    sa.Column("detail", sa.Text),
)

outbox = sa.Table(
    "outbox",
    metadata,
    _required("id", sa.Integer, primary_key=True),
    _monitor(index=True),
    _required("channel", sa.JSON),
    _required("notice", sa.JSON),
    _required("created_at", UtcTime),
)
