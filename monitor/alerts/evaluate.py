"""Running a monitor's rules, and queueing a notice for each change that is news."""

import uuid
from datetime import datetime
from typing import Any

from monitor import clock
from monitor.alerts.sql_rule import observe
from monitor.alerts.states import Observation, State, is_news
from monitor.config.alerts import AlertRule
from monitor.errors import ConfigError
from monitor.registry import alerts
from monitor.registry.alerts import AlertState
from monitor.registry.database import Registry
from monitor.registry.leases import Lease
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport


def evaluate_alerts(lease: Lease, monitor: StoredMonitor, report: RefreshReport) -> dict[str, str]:
    with lease.registry.read() as db:
        known = alerts.states(db, monitor.id)
    states = {}
    for rule in monitor.config.alerts:
        now = clock.now()
        seen, before = observe(lease.registry, monitor, rule, now), known.pop(rule.name, None)
        announced = State(before.announced) if before else State.OK
        since = before.since if before and before.state == seen.state else now
        with lease.write() as db:  # together, so that a crash neither loses the notice nor repeats it
            if is_news(announced, seen.state):
                notice = _notice(monitor, rule, seen, announced, now)
                for channel in rule.notify or monitor.config.notify:
                    alerts.enqueue(db, monitor.id, channel.model_dump(mode="json"), notice)
                announced = seen.state
            alerts.save_state(
                db, monitor.id, AlertState(rule.name, seen.state, announced, since, seen.value, seen.detail)
            )
        if seen.state is State.ERROR:
            report.add_problem(f"The alert {rule.name!r} cannot be evaluated: {seen.detail}")
        states[rule.name] = seen.state.value
    if known:
        with lease.write() as db:
            alerts.forget_states(db, monitor.id, list(known))
    return states


def try_rules(registry: Registry, monitor: StoredMonitor) -> None:
    """Run each rule once before it is saved, so that a typo fails now and not on the night that it is needed."""
    for rule in monitor.config.alerts:
        if (seen := observe(registry, monitor, rule, clock.now())).state is State.ERROR:
            raise ConfigError(f"The alert {rule.name!r} does not run: {seen.detail}")


def _notice(monitor: StoredMonitor, rule: AlertRule, seen: Observation, before: State, now: datetime) -> dict[str, Any]:
    if seen.state is State.ERROR:
        what = f"cannot be evaluated: {seen.detail}"
    elif seen.state is State.TRIGGERED:
        what = f"is firing: {seen.value:g} {rule.op} {rule.threshold:g}"
    else:
        what = f"is OK again, at {seen.value:g}"
    return {
        "id": uuid.uuid4().hex,
        "endpoint_name": monitor.endpoint_name,
        "alert": rule.name,
        "state": seen.state.value,
        "previous_state": before.value,
        "value": seen.value,
        "op": rule.op,
        "threshold": rule.threshold,
        "time": now.isoformat(timespec="seconds"),
        "message": f"{monitor.endpoint_name}: {rule.name} {what}",
    }
