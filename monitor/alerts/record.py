"""Storing what was observed. A state, its event and its notices share a transaction, so a crash cannot part them."""

from collections.abc import Mapping
from dataclasses import replace

import sqlalchemy as sa

from monitor.alerts import notices
from monitor.alerts.states import Observation, State, advance
from monitor.common import clock
from monitor.config.channels import Channel
from monitor.registry import alerts, outbox
from monitor.registry.alerts import AlertEvent, AlertState
from monitor.registry.database import storable_text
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


def record(db: sa.Connection, monitor: StoredMonitor, observed: Mapping[str, Observation]) -> None:
    """Store each alert's new state, and queue its notices. An alert that has no rule is kept only until it is OK."""
    known, rules = alerts.states(db, monitor.id), {rule.name: rule for rule in monitor.config.alerts}
    now, endpoint_name = clock.now(), monitor.endpoint_name
    for name, seen in observed.items():
        rule = rules.get(name)
        over = rule is None and seen.state is State.OK
        if over and name not in known:
            continue
        before = known.get(name) or AlertState(name, (State.NO_DATA if rule else State.OK).value, now)
        silenced = alerts.silenced_until(db, monitor.id, name) is not None
        step = advance(before, seen, now, rule, monitor.config.channels_of(rule), silenced)
        behind = _behind_on(db, monitor.id, name) if step.is_reminder else set()
        if recipients := [channel for channel in step.recipients if channel.destination not in behind]:
            base, template = notices.base_url(db), rule.message if rule else None
            notice = notices.compose(
                endpoint_name, name, seen, before.announced, now, base, template=template, is_reminder=step.is_reminder
            )
            for channel in recipients:
                own_copy = notices.with_quotes(notice, seen) if channel.rationales else notice
                outbox.enqueue(db, monitor.id, channel.model_dump(mode="json"), own_copy)
        detail = storable_text(seen.full_detail)
        if recipients or seen.state != before.state:
            event = AlertEvent(now, name, seen.state.value, before.state, seen.value, detail, bool(recipients))
            alerts.add_event(db, monitor.id, event)
        if over:
            alerts.forget_state(db, monitor.id, name)
        else:
            link = notices.link_to("", endpoint_name, seen) if seen.filters else None
            alerts.save_state(db, monitor.id, replace(step.after, detail=detail, link=link))


def _behind_on(db: sa.Connection, monitor_id: int, name: str) -> set[str]:
    """The channels that have yet to take an earlier notice, behind which reminders would only pile up."""
    waiting = outbox.undelivered(db, monitor_id)
    return {Channel.parse(item.channel).destination for item in waiting if item.notice["alert"] == name}


def open_incidents(db: sa.Connection, monitor_id: int) -> list[str]:
    """The alerts that fire or fail, and those that ran out of data before they recovered."""
    calm = (State.OK, State.NO_DATA)
    return [name for name, alert in alerts.states(db, monitor_id).items() if alert.told or alert.state not in calm]


def close_incidents(db: sa.Connection, monitor: StoredMonitor) -> None:
    """Close the incidents of a paused or deleted monitor. A paused rule keeps its memory, and so can fire again."""
    if not monitor.active:
        record(db, monitor, dict.fromkeys(open_incidents(db, monitor.id), _DELETED if monitor.deleted else _PAUSED))
    if monitor.deleted:
        alerts.forget_monitor(db, monitor.id)
