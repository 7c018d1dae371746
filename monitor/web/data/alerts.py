"""The alerts that need attention now, and when any began to fire."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa

from monitor.alerts.overview import RuleStatus, overview
from monitor.alerts.states import State
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.registry.schema.alerting import alert_events as events
from monitor.web.data.reader import Reader
from monitor.web.data.window import Window


def alarms(registry: Registry, monitors: Sequence[StoredMonitor]) -> list[RuleStatus]:
    """The firing rules, and then those that cannot be checked."""
    rules = [rule for monitor in monitors for rule in overview(registry, monitor)]
    return [rule for state in (State.TRIGGERED, State.ERROR) for rule in rules if rule.state == state]


def firings(reader: Reader, window: Window, most: int) -> list[tuple[datetime, str]]:
    """The latest, each with its rule's name."""
    began = (events.c.state == State.TRIGGERED.value) & (events.c.previous_state != State.TRIGGERED.value)
    within = (events.c.time >= window.since) & (events.c.time < window.until)
    select = sa.select(events.c.time, events.c.alert).where(events.c.monitor_id == reader.monitor.id, began, within)
    with reader.registry.read() as db:
        return [(row.time, row.alert) for row in db.execute(select.order_by(events.c.id.desc()).limit(most))]
