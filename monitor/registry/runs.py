"""Run history, rows that the judge keeps failing on, and which schedulers are alive."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor.common import clock
from monitor.registry.database import database_clock, select_fields, storable_text, upsert
from monitor.registry.schema import attempts, runs, schedulers

SCHEDULER_SILENCE_SECONDS = 30


@dataclass(frozen=True, slots=True)
class StoredRun:
    started_at: datetime
    finished_at: datetime | None  # None while it runs, and if it was killed
    report: dict[str, Any] | None
    revision: int = 0


def start(db: sa.Connection, monitor_id: int, revision: int = 0) -> int:
    insert = runs.insert().values(monitor_id=monitor_id, revision=revision, started_at=clock.now())
    return int(db.execute(insert.returning(runs.c.id)).scalar_one())


def finish(db: sa.Connection, run_id: int, report: dict[str, Any]) -> None:
    db.execute(runs.update().where(runs.c.id == run_id).values(report=report, finished_at=clock.now()))


def latest(db: sa.Connection, monitor_id: int, count: int = 1) -> list[StoredRun]:
    columns = select_fields(runs, StoredRun)
    rows = db.execute(columns.where(runs.c.monitor_id == monitor_id).order_by(runs.c.id.desc()).limit(count))
    return [StoredRun(*row) for row in rows]


def latest_start(db: sa.Connection, monitor_id: int) -> datetime | None:
    """The greatest start time of a run. It is not the last run's if the clock has been set back."""
    return db.execute(sa.select(sa.func.max(runs.c.started_at)).where(runs.c.monitor_id == monitor_id)).scalar()


def failing_rows(db: sa.Connection, monitor_id: int) -> dict[int, tuple[int, str]]:
    """By id hash: the number of runs in which the judge failed on it, and the last reason."""
    rows = db.execute(attempts.select().where(attempts.c.monitor_id == monitor_id))
    return {row.id_hash: (row.failures, row.reason) for row in rows}


def note_failing_rows(
    db: sa.Connection, monitor_id: int, failing: Mapping[int, tuple[int, str]], settled: Collection[int]
) -> None:
    rows = [
        {"monitor_id": monitor_id, "id_hash": id_hash, "failures": failures, "reason": storable_text(reason)}
        for id_hash, (failures, reason) in failing.items()
    ]
    upsert(db, attempts, rows)
    db.execute(attempts.delete().where(attempts.c.monitor_id == monitor_id, attempts.c.id_hash.in_(settled)))


def announce_scheduler(db: sa.Connection, scheduler_id: str, url: str) -> None:
    now = database_clock(db)
    db.execute(schedulers.delete().where(schedulers.c.seen_at < now - SCHEDULER_SILENCE_SECONDS))
    upsert(db, schedulers, [{"id": scheduler_id, "url": url, "seen_at": now}])


def withdraw_scheduler(db: sa.Connection, scheduler_id: str) -> None:
    db.execute(schedulers.delete().where(schedulers.c.id == scheduler_id))


def scheduler_url(db: sa.Connection) -> str | None:
    """The address of a `monitor serve` that is running, if one is."""
    alive = schedulers.c.seen_at >= database_clock(db) - SCHEDULER_SILENCE_SECONDS
    return db.execute(sa.select(schedulers.c.url).where(alive).limit(1)).scalar()
