"""Running a monitor's rules."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache

from monitor import clock
from monitor.alerts import notices, quality_rule, sql_rule
from monitor.alerts.own_failures import STALE, WORKS
from monitor.alerts.record import record
from monitor.alerts.states import Observation, State
from monitor.alerts.verdict_history import recent_verdicts
from monitor.config.alerts import OWN, AlertRule, QualityRule, SqlRule
from monitor.errors import ConfigError, MonitorError
from monitor.problems import Cause, Problem
from monitor.registry import alerts
from monitor.registry.alerts import AlertState
from monitor.registry.database import Registry
from monitor.registry.leases import Lease
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport
from monitor.warehouse.guarded import guarding

_REMOVED = Observation(State.OK, "The rule was removed from the monitor.")
_BROKEN_RULE = Cause(None, "An alert cannot be evaluated.")

log = logging.getLogger(__name__)


def evaluate_alerts(lease: Lease, monitor: StoredMonitor, report: RefreshReport) -> None:
    with lease.registry.read() as db:
        known = alerts.states(db, monitor.id)
    observed = observe_all(lease.registry, monitor, known, clock.now())
    removed = {name: _REMOVED for name in known if name not in observed and not name.startswith(OWN)}
    with lease.write() as db:
        record(db, monitor, observed | removed | {STALE: WORKS})
        alerts.note_check(db, monitor.id)
    report.alerts = {name: seen.state.value for name, seen in observed.items()}
    for name, seen in observed.items():
        if seen.state is State.ERROR:
            report.add_problem(Problem(_BROKEN_RULE, f"The alert {name!r} cannot be evaluated: {seen.full_detail}"))


def observe_all(
    registry: Registry, monitor: StoredMonitor, known: Mapping[str, AlertState], now: datetime
) -> dict[str, Observation]:
    """The rules share their views, and one that fails holds up no other."""
    config, observed = monitor.config, dict[str, Observation]()
    queries = "\n".join(rule.query for rule in config.alerts if isinstance(rule, SqlRule))
    with ExitStack() as stack:
        guard = cache(lambda: stack.enter_context(guarding(registry, [monitor], queries)))
        verdicts = cache(lambda: stack.enter_context(recent_verdicts(registry, monitor, now)))
        for rule in config.alerts:
            with _failure_as_state(observed, rule.name):
                if isinstance(rule, SqlRule):
                    observed[rule.name] = sql_rule.observe(guard(), rule, now)
                else:
                    memory = known[rule.name].memory if rule.name in known else {}
                    quote = any(channel.rationales for channel in config.channels_of(rule))
                    observed[rule.name] = quality_rule.observe(verdicts().of(rule), rule, memory, now, quote=quote)
    return observed


@contextmanager
def _failure_as_state(observed: dict[str, Observation], name: str) -> Iterator[None]:
    try:
        yield
    except MonitorError as error:
        observed[name] = Observation(State.ERROR, str(error))
    except Exception as error:
        log.exception("The alert %r failed", name)
        observed[name] = Observation(State.ERROR, f"It failed with {type(error).__name__}; the log says more.")


def try_rules(registry: Registry, monitor: StoredMonitor) -> None:
    """Run each rule once before it is saved, so that a typo fails now and not on the night that it is needed."""
    for rule in monitor.config.alerts:
        if isinstance(rule, QualityRule):
            quality_rule.check_metric(rule, monitor.config)
    observed = observe_all(registry, monitor, {}, clock.now())
    for rule in monitor.config.alerts:
        seen = observed[rule.name]
        if seen.state is State.ERROR and not seen.columns:  # with columns, it ran and `on_empty` chose the state
            raise ConfigError(f"The alert {rule.name!r} does not run: {seen.full_detail}")
        if mistake := notices.template_mistake(rule.message or "", _fields(rule, seen)):
            raise ConfigError(f"The message of the alert {rule.name!r} is not valid: {mistake}")


def _fields(rule: AlertRule, seen: Observation) -> list[str]:
    own = [*seen.facts, *seen.columns] if isinstance(rule, SqlRule) else quality_rule.FIELDS
    return [*notices.COMMON_FIELDS, *own]
