"""The registry's tables as they are today. A change here needs a migration, and a test checks that it has one."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

REVISION = "0002"  # of the latest migration
metadata = sa.MetaData()


class UtcTime(sa.TypeDecorator[datetime]):
    """A time in UTC, stored without a zone so that SQLite and PostgreSQL agree whatever their own zone is."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def _required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def _monitor_id(**options: Any) -> sa.Column[int]:
    return sa.Column("monitor_id", sa.Integer, sa.ForeignKey("monitors.id"), nullable=False, **options)


def _keyed_by_monitor(name: str, *columns: sa.Column[Any], **options: Any) -> sa.Table:
    """A table whose primary key starts with `monitor_id`."""
    return sa.Table(name, metadata, _monitor_id(primary_key=True), *columns, **options)


def _numbered(name: str, *columns: sa.Column[Any], **options: Any) -> sa.Table:
    """A table whose primary key is a serial `id`."""
    return sa.Table(name, metadata, _required("id", sa.Integer, primary_key=True), *columns, **options)


def _shown_as(view: str, *columns: str) -> dict[str, Any]:
    """A table's `info`, which lets users' SQL name these columns, after `endpoint_name`, as `view`."""
    return {"view": view, "columns": columns}


monitors = _numbered(
    "monitors",
    _required("endpoint_name", sa.Text, unique=True),
    _required("folder", sa.Text, unique=True),
    _required("view_name", sa.Text, unique=True),
    _required("config", sa.JSON),
    sa.Column("experiment_id", sa.Text),
    _required("revision", sa.Integer, default=0),  # counts edits
    _required("created_at", UtcTime),
    _required("deleted", sa.Boolean, default=False),  # the row stays, to name the table that outlives the monitor
    _required("basic", sa.Boolean, default=False),  # made for an unknown endpoint, and never edited
    sa.Column("first_run_at", UtcTime),
    sa.Column("cursors_for", sa.JSON),  # the source settings that the cursors belong to
    _required("selected_through", sa.Integer, default=0),  # sampling has covered the requests table to this version
    _required("judged_through", sa.Integer, default=0),  # no row changed up to this version is waiting...
    _required("judged_revision", sa.Integer, default=0),  # ...under this revision
    sa.Column("waiting_reason", sa.Text),
    sa.Column("vacuumed_at", UtcTime),
    sa.Column("clock_readings", sa.JSON),  # a clock.Readings
)

leases = _keyed_by_monitor(
    "leases",
    _required("epoch", sa.Integer, default=0),  # rises with each new holder, which fences the earlier ones off
    sa.Column("holder", sa.Text),
    _required("expires_at", sa.Double, default=0),  # epoch seconds on the database's clock
    sa.Column("progressed_at", UtcTime),  # when the holder last stored something
)

schedulers = sa.Table(
    "schedulers",
    metadata,
    _required("id", sa.Text, primary_key=True),
    _required("url", sa.Text),
    _required("seen_at", sa.Double),
)

runs = _numbered(
    "runs",
    _monitor_id(index=True),
    _required("started_at", UtcTime),
    sa.Column("finished_at", UtcTime),
    sa.Column("report", sa.JSON),
    _required("revision", sa.Integer, default=0),  # the monitor's, when the run began
)

cursors = _keyed_by_monitor(
    "cursors",
    _required("key", sa.Text, primary_key=True),
    _required("state", sa.JSON),
)

set_aside = _keyed_by_monitor(
    "set_aside",
    _required("digest", sa.Text, primary_key=True),
    _required("file", sa.Text),
    sa.Column("line", sa.BigInteger),
    _required("reason", sa.Text),
    _required("excerpt", sa.Text),
    _required("set_aside_at", UtcTime),
    sa.Column("due_at", UtcTime, index=True),  # the time of a row that is dated ahead of the clock...
    sa.Column("held", sa.LargeBinary),  # ...and its request, which is stored when that time has come
    info=_shown_as("set_aside_rows", "file", "line", "reason", "excerpt", "set_aside_at"),
)

selections = _numbered(
    "selections",
    _monitor_id(index=True),
    _required("checks", sa.JSON),
    _required("rate", sa.Double),
    _required("wanted_rate", sa.Double),
    _required("first_arrival", sa.Integer),
    _required("last_arrival", sa.Integer),
    sa.Column("since", UtcTime),
    sa.Column("before", UtcTime),
    _required("risk_bands", sa.JSON),
    _required("rubrics", sa.JSON),
    _required("redo_through", sa.Integer),
    _required("is_backfill", sa.Boolean),
    _required("recorded_at", UtcTime),
    _required("status", sa.Text, server_default="open"),
)

spend = _keyed_by_monitor(
    "spend",
    _required("day", sa.Date, primary_key=True),
    _required("spent_usd", sa.Double, default=0),
    _required("reserved_usd", sa.Double, default=0),
    _required("traces", sa.Integer, default=0),
    _required("batch_usd", sa.Double, default=0),
    info=_shown_as("judge_spend", "day", "spent_usd", "reserved_usd", "traces", "batch_usd"),
)

batches = _numbered(
    "batches",
    _monitor_id(index=True),
    _required("intent", sa.JSON),
    _required("id_hashes", sa.JSON),
    _required("reserved_usd", sa.Double),
    _required("sent_at", UtcTime),
    sa.Column("batch_id", sa.Text),
)

attempts = _keyed_by_monitor(
    "attempts",
    _required("id_hash", sa.BigInteger, primary_key=True),
    _required("failures", sa.Integer),
    _required("reason", sa.Text),
)

judge_state = _keyed_by_monitor(
    "judge_state",
    _required("halted_runs", sa.Integer),
    sa.Column("halted_since", UtcTime),
    sa.Column("service", sa.Text),
    sa.Column("rejections", sa.JSON),
    sa.Column("rejected_at", UtcTime),
)

feedback = _keyed_by_monitor(
    "feedback",
    _required("request_id", sa.Text, primary_key=True),
    _required("metric", sa.Text, primary_key=True),
    _required("rating", sa.Text),
    sa.Column("comment", sa.Text),
    _required("given_at", UtcTime),
    info=_shown_as("feedback", "request_id", "metric", "rating", "comment", "given_at"),
)

alert_states = _keyed_by_monitor(
    "alert_states",
    _required("name", sa.Text, primary_key=True),
    _required("state", sa.Text),
    _required("since", UtcTime),
    sa.Column("value", sa.Double),
    sa.Column("detail", sa.Text),
    sa.Column("link", sa.Text),
    _required("memory", sa.JSON),  # what the rule carries from one run to the next
    _required("announced", sa.Text),  # the state that the channels last heard of...
    sa.Column("announced_at", UtcTime),
    _required("announced_groups", sa.JSON),
    _required("told", sa.JSON),  # ...and which channels, so that each gets its recovery even after an edit
)

alert_events = _numbered(
    "alert_events",
    _monitor_id(index=True),
    _required("time", UtcTime),
    _required("alert", sa.Text),
    _required("state", sa.Text),
    _required("previous_state", sa.Text),
    sa.Column("value", sa.Double),
    sa.Column("detail", sa.Text),
    _required("notified", sa.Boolean),
    info=_shown_as("alert_events", "time", "alert", "state", "previous_state", "value", "detail", "notified"),
)

alert_silences = _keyed_by_monitor(
    "alert_silences",
    _required("name", sa.Text, primary_key=True),  # empty for all of the monitor's alerts
    _required("until", UtcTime),
)

alert_checks = _keyed_by_monitor(
    "alert_checks",
    _required("checked_at", UtcTime),  # when a run last got as far as the alerts
    sa.Column("memory", sa.JSON),  # what it had seen of the source by then: how late rows come, and what they hold
)

outbox = _numbered(
    "outbox",
    _monitor_id(index=True),
    _required("channel", sa.JSON),
    _required("notice", sa.JSON),
    _required("created_at", UtcTime),
    _required("failures", sa.Integer, default=0),
    _required("retry_at", sa.Double, default=0),  # epoch seconds on the database's clock
    _required("claimed_until", sa.Double, default=0),
    _required("claimed_by_run", sa.Boolean, default=False),
    sqlite_autoincrement=True,  # or a slow sender could remove a newer notice that was given its id
)


def _items_table(name: str, owner: str, *indexes: sa.Index) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        sa.Column("owner_id", sa.Integer, sa.ForeignKey(owner), primary_key=True),
        _required("id", sa.Text, primary_key=True),
        _required("position", sa.Integer),
        # The request that the item was made from, if any, so that forgetting it reaches every copy.
        sa.Column("endpoint_name", sa.Text),
        sa.Column("request_id", sa.Text),
        sa.Column("session_id", sa.Text),
        sa.Column("answer", sa.Text),  # the reference
        _required("question", sa.Text),
        sa.Column("scores", sa.Text),  # JSON, by metric
        _required("trace", sa.Text),  # JSON: the conversation before the question, and how it was answered
        sa.Column("spans", sa.Text),  # apart, because they are large and seldom read
        *indexes,
    )


datasets = _numbered(
    "datasets",
    _required("name", sa.Text, unique=True),
    _required("changed_at", UtcTime),
)

dataset_items = _items_table(
    "dataset_items", "datasets.id", sa.Index("ix_dataset_items_position", "owner_id", "position")
)

# No text of any item is kept here.
evaluations = _numbered(
    "evaluations",
    sa.Column("alias", sa.Text, index=True),
    sa.Column("experiment_id", sa.Text),
    _required("data", sa.Text),
    sa.Column("app", sa.Text),
    _required("judge_model", sa.Text),
    _required("judge_cost_usd", sa.Double),
    sa.Column("halt", sa.Text),
    _required("item_count", sa.Integer),
    _required("metrics", sa.JSON),
    _required("finished_at", UtcTime),
    sqlite_autoincrement=True,  # a run's number is a name for it, and is never given to another
)

evaluation_items = _items_table("evaluation_items", "evaluations.id")

forgotten = _keyed_by_monitor(
    "forgotten",
    _required("kind", sa.Text, primary_key=True),  # request, session or excerpt
    _required("hash", sa.BigInteger, primary_key=True),  # an id can itself be personal
)

# A row for as long as the work is unfinished, so that another process can finish it.
erasures = _numbered(
    "erasures",
    _monitor_id(),
    _required("request_ids", sa.JSON),
    _required("session_ids", sa.JSON),
    sqlite_autoincrement=True,
)

publications = _keyed_by_monitor(
    "publications",
    sa.Column("progress", sa.JSON),
    # Removals that the published table still has to follow.
    sa.Column("remove_ids", sa.JSON),
    sa.Column("remove_before", UtcTime),
)
