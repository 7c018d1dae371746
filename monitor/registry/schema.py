"""The registry's tables as they are today. A change here needs a migration, and a test checks that it has one."""

from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()


REVISION = "0002"


class UtcTime(sa.TypeDecorator[datetime]):
    """Stored without a zone, so that SQLite and PostgreSQL agree whatever their own zone is."""

    impl = sa.DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


def required(name: str, kind: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False, **options)


def of_monitor(**options: Any) -> sa.Column[int]:
    return sa.Column("monitor_id", sa.Integer, sa.ForeignKey("monitors.id"), nullable=False, **options)


def shown_as(view: str, *columns: str) -> dict[str, Any]:
    """A table's `info`, which lets users' SQL name these columns, after `endpoint_name`, as `view`."""
    return {"view": view, "columns": columns}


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


cursors = sa.Table(
    "cursors",
    metadata,
    of_monitor(primary_key=True),
    required("key", sa.Text, primary_key=True),
    required("state", sa.JSON),
)

set_aside = sa.Table(
    "set_aside",
    metadata,
    of_monitor(primary_key=True),
    required("digest", sa.Text, primary_key=True),
    required("file", sa.Text),
    sa.Column("line", sa.BigInteger),
    required("reason", sa.Text),
    required("excerpt", sa.Text),
    required("set_aside_at", UtcTime),
    sa.Column("due_at", UtcTime, index=True),  # the time of a row that is dated ahead of the clock...
    sa.Column("held", sa.LargeBinary),  # ...and its request, which is stored when that time has come
    info=shown_as("set_aside_rows", "file", "line", "reason", "excerpt", "set_aside_at"),
)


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


def _item_columns() -> list[sa.Column[Any]]:
    return [
        required("id", sa.Text, primary_key=True),
        required("position", sa.Integer),
        # The request that the item was made from, if any, so that forgetting it reaches every copy.
        sa.Column("endpoint_name", sa.Text),
        sa.Column("request_id", sa.Text),
        sa.Column("session_id", sa.Text),
        sa.Column("answer", sa.Text),  # the reference
        required("question", sa.Text),
        sa.Column("scores", sa.Text),  # JSON, by metric
        required("trace", sa.Text),  # JSON: the conversation before the question, and how it was answered
        sa.Column("spans", sa.Text),  # apart, because they are large and seldom read
    ]


datasets = sa.Table(
    "datasets",
    metadata,
    required("id", sa.Integer, primary_key=True),
    required("name", sa.Text, unique=True),
    required("changed_at", UtcTime),
)

dataset_items = sa.Table(
    "dataset_items",
    metadata,
    sa.Column("owner_id", sa.Integer, sa.ForeignKey("datasets.id"), primary_key=True),
    *_item_columns(),
    sa.Index("ix_dataset_items_position", "owner_id", "position"),
)

# No text of any item is kept here.
evaluations = sa.Table(
    "evaluations",
    metadata,
    required("id", sa.Integer, primary_key=True),
    sa.Column("alias", sa.Text, index=True),
    sa.Column("experiment_id", sa.Text),
    required("data", sa.Text),
    sa.Column("app", sa.Text),
    required("judge_model", sa.Text),
    required("judge_cost_usd", sa.Double),
    sa.Column("halt", sa.Text),
    required("item_count", sa.Integer),
    required("metrics", sa.JSON),
    required("finished_at", UtcTime),
    sqlite_autoincrement=True,  # a run's number is a name for it, and is never given to another
)

evaluation_items = sa.Table(
    "evaluation_items",
    metadata,
    sa.Column("owner_id", sa.Integer, sa.ForeignKey("evaluations.id"), primary_key=True),
    *_item_columns(),
)

forgotten = sa.Table(
    "forgotten",
    metadata,
    of_monitor(primary_key=True),
    required("kind", sa.Text, primary_key=True),  # request, session or excerpt
    required("hash", sa.BigInteger, primary_key=True),  # an id can itself be personal
)

# A row for as long as the work is unfinished, so that another process can finish it.
erasures = sa.Table(
    "erasures",
    metadata,
    required("id", sa.Integer, primary_key=True),
    of_monitor(),
    required("request_ids", sa.JSON),
    required("session_ids", sa.JSON),
    sqlite_autoincrement=True,
)


publications = sa.Table(
    "publications",
    metadata,
    of_monitor(primary_key=True),
    sa.Column("progress", sa.JSON),
    # Removals that the published table still has to follow.
    sa.Column("remove_ids", sa.JSON),
    sa.Column("remove_before", UtcTime),
)
