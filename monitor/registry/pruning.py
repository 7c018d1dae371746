"""Keeping the registry from growing without end."""

from collections.abc import Collection
from datetime import datetime, timedelta

import sqlalchemy as sa

from monitor.errors import StorageError
from monitor.registry.database import Registry
from monitor.registry.schema import alert_events, attempts, feedback, metadata, runs, selections, set_aside, spend

RUN_HISTORY = timedelta(days=30)
RUNS_ALWAYS_KEPT = 20
LONG_HISTORY = timedelta(days=400)  # so that a month can be compared with the same month of the year before
MOST_SET_ASIDE = 100_000
# The tables that may quote a request, and so follow the requests' retention.
DATED_BY = {set_aside: set_aside.c.set_aside_at, runs: runs.c.finished_at, alert_events: alert_events.c.time}


def prune_history(db: sa.Connection, monitor_id: int, now: datetime) -> None:
    own_runs = runs.c.monitor_id == monitor_id
    latest = sa.select(runs.c.id).where(own_runs).order_by(runs.c.id.desc()).limit(RUNS_ALWAYS_KEPT)
    db.execute(runs.delete().where(own_runs, runs.c.started_at < now - RUN_HISTORY, runs.c.id.not_in(latest)))
    db.execute(spend.delete().where(spend.c.monitor_id == monitor_id, spend.c.day < (now - LONG_HISTORY).date()))
    own_events = alert_events.c.monitor_id == monitor_id
    db.execute(alert_events.delete().where(own_events, alert_events.c.time < now - LONG_HISTORY))
    own_rows = (set_aside.c.monitor_id == monitor_id) & set_aside.c.due_at.is_(None)  # the others will yet be stored
    newest_first = sa.select(set_aside.c.digest).where(own_rows).order_by(set_aside.c.set_aside_at.desc())
    db.execute(set_aside.delete().where(own_rows, set_aside.c.digest.in_(newest_first.offset(MOST_SET_ASIDE))))


def expire_text(db: sa.Connection, monitor_id: int, before: datetime) -> None:
    for table, time in DATED_BY.items():
        db.execute(table.delete().where(table.c.monitor_id == monitor_id, time < before))


def prune_selections(db: sa.Connection, monitor_id: int, first_arrival: int) -> None:
    """Delete the selections that cover no stored request. The last one stays, for the next run to extend."""
    own = selections.c.monitor_id == monitor_id
    last = sa.select(sa.func.max(selections.c.id)).where(own, ~selections.c.is_backfill).scalar_subquery()
    db.execute(selections.delete().where(own, selections.c.last_arrival < first_arrival, selections.c.id != last))


def remove_notes_on(db: sa.Connection, monitor_id: int, request_ids: Collection[str], hashes: Collection[int]) -> None:
    """Delete people's feedback on `request_ids`, and the judge's failures on the requests with these `hashes`."""
    for column, values in ((feedback.c.request_id, request_ids), (attempts.c.id_hash, hashes)):
        if values:
            chosen = (column.table.c.monitor_id == monitor_id) & (column == sa.bindparam("gone"))
            db.execute(sa.delete(column.table).where(chosen), [{"gone": value} for value in values])


def wipe_deleted_rows(registry: Registry) -> None:
    """Have the database rewrite its files, in which it otherwise keeps the bytes of deleted rows."""
    with registry.read() as db:
        if db.dialect.name == "sqlite":
            db.exec_driver_sql("VACUUM")
            if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                raise StorageError(f"A reader keeps deleted rows in the log of the registry in {registry.place}.")
            return
        db = db.execution_options(isolation_level="AUTOCOMMIT")
        db.exec_driver_sql("SET lock_timeout = '20s'")  # everyone else waits behind it
        for table in metadata.tables:
            db.exec_driver_sql(f"VACUUM FULL {table}")
        db.exec_driver_sql("RESET lock_timeout")
