"""Resolving the incidents of a monitor that was paused or deleted, since no run will see them end."""

import sqlalchemy as sa

from monitor.alerts.record import record
from monitor.alerts.states import Observation, State
from monitor.registry import alerts
from monitor.registry.monitors import StoredMonitor

_PAUSED = Observation(
    State.OK,
    "The monitor was paused, so this incident is closed without a recovery. "
    "If it still holds when the monitor is resumed, it is announced again.",
    headline="is closed",
)
_DELETED = Observation(
    State.OK, "The monitor was deleted, so this incident is closed without a recovery.", headline="is closed"
)


def open_incidents(db: sa.Connection, monitor_id: int) -> list[str]:
    """The alerts that fire or fail, and those that ran out of data before they recovered."""
    calm = (State.OK, State.NO_DATA)
    return [name for name, alert in alerts.states(db, monitor_id).items() if alert.told or alert.state not in calm]


def close_incidents(db: sa.Connection, monitor: StoredMonitor) -> None:
    """Queue the notices, unless the monitor is active. A paused rule keeps its memory, and so can fire again."""
    if not monitor.active:
        record(db, monitor, dict.fromkeys(open_incidents(db, monitor.id), _DELETED if monitor.deleted else _PAUSED))
    if monitor.deleted:
        alerts.forget_monitor(db, monitor.id)
