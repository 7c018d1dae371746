"""A monitor's last run, backlog, spend and problems, for `monitor status` and the pages."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from monitor.api.readiness import gaps
from monitor.common import clock
from monitor.config.alerts import OWN
from monitor.config.schedule import trigger_for
from monitor.errors import StorageError
from monitor.pipeline.context import queue_of
from monitor.registry import alerts, leases, runs, source_state, spend
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.registry.runs import StoredRun
from monitor.warehouse.store import Store

_GRACE = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class Status:
    endpoint_name: str
    state: str  # paused, running, problems, new or ok
    last_run_at: datetime | None
    last_run: dict[str, Any] | None
    requests: int | None  # None where the tables cannot be read
    backlog: int | None
    set_aside: int
    spend_today_usd: float
    daily_budget_usd: float | None
    alerts: dict[str, str]
    problems: list[str]


def status_of(registry: Registry, monitor: StoredMonitor) -> Status:
    now = clock.now()
    with registry.read() as db:
        running = leases.is_held(registry, db, monitor.id)
        history = runs.latest(db, monitor.id, 2)
        today = spend.spend_on(db, monitor.id, now.date())
        rules = alerts.states(db, monitor.id)
        set_aside = source_state.count_set_aside(db, monitor.id)
    last = next((run for run in history if run.report), None)
    problems = list(last.report["problems"]) if last and last.report else gaps(registry, monitor)
    if history and not running and not monitor.config.paused:
        problems += _lapses(monitor, history[0], now)
    # An alert on the monitor's own failure may be in no report, if it arose over several runs or outside the last.
    failures = [state.detail or name for name, state in rules.items() if name.startswith(OWN)]
    problems += [failure for failure in failures if not any(problem in failure for problem in problems)]
    requests = backlog = None
    try:
        store = Store(registry.home, monitor.folder)
        requests, backlog = sum(file.rows for file in store.requests.files), queue_of(registry, monitor, store).count()
    except StorageError as error:
        problems += [] if str(error) in problems else [str(error)]
    holds = {"paused": monitor.config.paused, "running": running, "problems": problems, "new": not history, "ok": True}
    return Status(
        monitor.endpoint_name,
        next(state for state, true in holds.items() if true),
        history[0].started_at if history else None,
        last.report if last else None,
        requests,
        backlog,
        set_aside,
        today.committed_usd,
        monitor.config.judge.daily_budget_usd,
        {name: rule.state for name, rule in rules.items()},
        problems,
    )


def _lapses(monitor: StoredMonitor, latest: StoredRun, now: datetime) -> list[str]:
    found = [] if latest.finished_at else ["The last run did not finish; the next one takes up where it stopped."]
    ended, trigger = latest.finished_at or latest.started_at, trigger_for(monitor.config.schedule)
    due = trigger.get_next_fire_time(ended, ended)
    if due and now > due + _GRACE:
        found.append(f"A run was due at {due:%Y-%m-%d %H:%M} UTC. Is `monitor serve`, or cron, running?")
    return found
