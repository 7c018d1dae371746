"""The state of each alert, the history of its changes, and silences."""

from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor.common import clock
from monitor.registry.database import select_fields, upsert
from monitor.registry.schema import alert_checks, alert_events, alert_silences, alert_states, monitors

ALL = ""  # the name of a silence that covers all of a monitor's alerts


@dataclass(frozen=True, slots=True)
class AlertState:
    """A row of alert_states."""

    name: str
    state: str
    since: datetime
    value: float | None = None
    detail: str | None = None
    link: str | None = None
    memory: dict[str, Any] = field(default_factory=dict)
    announced: str = "OK"
    announced_at: datetime | None = None
    announced_groups: list[str] = field(default_factory=list)
    told: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class AlertEvent:
    time: datetime
    alert: str
    state: str
    previous_state: str
    value: float | None
    detail: str | None
    notified: bool


def states(db: sa.Connection, monitor_id: int) -> dict[str, AlertState]:
    rows = db.execute(alert_states.select().where(alert_states.c.monitor_id == monitor_id).order_by("name"))
    return {row.name: AlertState(*row[1:]) for row in rows}


def in_error(db: sa.Connection, prefix: str) -> dict[str, list[str]]:
    """By endpoint name, the alerts in ERROR whose names start with `prefix`."""
    names = sa.select(monitors.c.endpoint_name, alert_states.c.name).join_from(alert_states, monitors)
    found: dict[str, list[str]] = {}
    for row in db.execute(names.where(alert_states.c.state == "ERROR", alert_states.c.name.startswith(prefix))):
        found.setdefault(row.endpoint_name, []).append(row.name)
    return found


def save_state(db: sa.Connection, monitor_id: int, state: AlertState) -> None:
    upsert(db, alert_states, [{"monitor_id": monitor_id, **asdict(state)}])


def forget_state(db: sa.Connection, monitor_id: int, name: str) -> None:
    db.execute(alert_states.delete().where(alert_states.c.monitor_id == monitor_id, alert_states.c.name == name))


def forget_monitor(db: sa.Connection, monitor_id: int) -> None:
    """Drop a deleted monitor's states and silences. Its history and its undelivered notices stay."""
    for table in (alert_states, alert_silences, alert_checks):
        db.execute(table.delete().where(table.c.monitor_id == monitor_id))


def add_event(db: sa.Connection, monitor_id: int, event: AlertEvent) -> None:
    db.execute(alert_events.insert().values(monitor_id=monitor_id, **asdict(event)))


def events(db: sa.Connection, monitor_id: int, most: int = 100) -> list[AlertEvent]:
    """The latest changes of the monitor's alerts, newest first."""
    columns = select_fields(alert_events, AlertEvent)
    latest = columns.where(alert_events.c.monitor_id == monitor_id).order_by(alert_events.c.id.desc()).limit(most)
    return [AlertEvent(*row) for row in db.execute(latest)]


def silence(db: sa.Connection, monitor_id: int, name: str, until: datetime) -> None:
    upsert(db, alert_silences, [{"monitor_id": monitor_id, "name": name, "until": until}])


def end_silence(db: sa.Connection, monitor_id: int, name: str) -> None:
    which = sa.true() if name == ALL else alert_silences.c.name == name
    db.execute(alert_silences.delete().where(alert_silences.c.monitor_id == monitor_id, which))


def silenced_until(db: sa.Connection, monitor_id: int, name: str) -> datetime | None:
    covering = alert_silences.c.monitor_id == monitor_id, alert_silences.c.name.in_([ALL, name])
    until: datetime | None = db.scalar(sa.select(sa.func.max(alert_silences.c.until)).where(*covering))
    return until if until and until > clock.now() else None


def note_check(db: sa.Connection, monitor_id: int, memory: dict[str, Any]) -> None:
    upsert(db, alert_checks, [{"monitor_id": monitor_id, "checked_at": clock.now(), "memory": memory}])


def check_memory(db: sa.Connection, monitor_id: int) -> dict[str, Any]:
    return db.scalar(sa.select(alert_checks.c.memory).where(alert_checks.c.monitor_id == monitor_id)) or {}


def save_check_memory(db: sa.Connection, monitor_id: int, memory: dict[str, Any]) -> None:
    db.execute(alert_checks.update().where(alert_checks.c.monitor_id == monitor_id).values(memory=memory))


def checks(db: sa.Connection) -> dict[int, datetime]:
    """By monitor id, when its alerts were last evaluated."""
    return {row.monitor_id: row.checked_at for row in db.execute(alert_checks.select())}
