"""The state of each rule, and the notices that are yet to be delivered."""

from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor import clock
from monitor.registry.database import upsert
from monitor.registry.schema.alerting import alert_states, outbox


@dataclass(frozen=True, slots=True)
class AlertState:
    name: str
    state: str
    announced: str
    since: datetime
    value: float | None = None
    detail: str | None = None


@dataclass(frozen=True, slots=True)
class Undelivered:
    id: int
    channel: dict[str, Any]
    notice: dict[str, Any]
    created_at: datetime


def states(db: sa.Connection, monitor_id: int) -> dict[str, AlertState]:
    rows = db.execute(alert_states.select().where(alert_states.c.monitor_id == monitor_id))
    return {row.name: AlertState(*row[1:]) for row in rows}


def save_state(db: sa.Connection, monitor_id: int, state: AlertState) -> None:
    upsert(db, alert_states, [{"monitor_id": monitor_id, **asdict(state)}])


def forget_states(db: sa.Connection, monitor_id: int, names: Collection[str]) -> None:
    db.execute(alert_states.delete().where(alert_states.c.monitor_id == monitor_id, alert_states.c.name.in_(names)))


def forget_monitor(db: sa.Connection, monitor_id: int) -> None:
    for table in (alert_states, outbox):
        db.execute(table.delete().where(table.c.monitor_id == monitor_id))


def enqueue(db: sa.Connection, monitor_id: int, channel: dict[str, Any], notice: dict[str, Any]) -> None:
    db.execute(outbox.insert().values(monitor_id=monitor_id, channel=channel, notice=notice, created_at=clock.now()))


def undelivered(db: sa.Connection, monitor_id: int) -> list[Undelivered]:
    columns = sa.select(outbox.c.id, outbox.c.channel, outbox.c.notice, outbox.c.created_at)
    return [Undelivered(*row) for row in db.execute(columns.where(outbox.c.monitor_id == monitor_id).order_by("id"))]


def remove_notice(db: sa.Connection, notice_id: int) -> None:
    db.execute(outbox.delete().where(outbox.c.id == notice_id))
