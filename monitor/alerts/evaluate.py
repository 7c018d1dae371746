"""Running a monitor's rules."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict
from functools import cache

from monitor.alerts import notices, quality_rule, sight, sql_rule
from monitor.alerts.arrivals import Arrivals, arrivals_since_last_check
from monitor.alerts.own_failures import STALE, WORKS
from monitor.alerts.record import record
from monitor.alerts.states import Observation, State
from monitor.alerts.verdict_history import History, recent_period
from monitor.config.alerts import OWN, QualityRule, SqlRule
from monitor.errors import Cause, ConfigError, MonitorError, Problem, StorageError
from monitor.registry import alerts
from monitor.registry.alerts import AlertState
from monitor.registry.database import Registry
from monitor.registry.leases import Lease
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport
from monitor.warehouse.reader import Reader
from monitor.warehouse.sandbox import guarding
from monitor.warehouse.store import Store

_REMOVED = Observation(State.OK, "The rule was removed from the monitor.")
_BROKEN_RULE = Cause(None, "An alert cannot be evaluated.")

log = logging.getLogger(__name__)


def evaluate_alerts(lease: Lease, monitor: StoredMonitor, report: RefreshReport) -> None:
    """Run the rules, check that new rows still hold what they and the judges read, and store the results."""
    with lease.registry.read() as db:
        known, memory = alerts.states(db, monitor.id), alerts.check_memory(db, monitor.id)
    arrivals, counts = Arrivals.none(), None
    try:
        store = Store(lease.registry.home, monitor.folder)
        arrivals = arrivals_since_last_check(lease.registry, monitor, store)
        counts = sight.count_new_rows(store, memory.get("sight", {}))
    except StorageError as error:  # a rule may need no table
        report.add_problem(error.problem)
    observed = observe_all(lease.registry, monitor, known, arrivals)
    removed = {name: _REMOVED for name in known if name not in observed and not name.startswith(OWN)}
    with lease.write() as db:
        memory, working = alerts.check_memory(db, monitor.id), [STALE]  # someone may have accepted a change meanwhile
        if counts:
            memory["arrivals"] = asdict(arrivals.progress)
            metrics, queries = monitor.config.metrics, _queries(monitor)
            memory["sight"], problems = sight.advance(memory.get("sight", {}), counts, metrics, queries)
            for problem in problems:
                report.add_problem(problem)
            working += [] if any(cause.part == "sight" for cause in report.by_cause) else [sight.ALERT]
        record(db, monitor, observed | removed | dict.fromkeys(working, WORKS))
        alerts.note_check(db, monitor.id, memory)
    report.alerts = {name: seen.state.value for name, seen in observed.items()}
    for name, seen in observed.items():
        if seen.state is State.ERROR:
            report.add_problem(Problem(_BROKEN_RULE, f"The alert {name!r} cannot be evaluated: {seen.full_detail}"))


def observe_all(
    registry: Registry, monitor: StoredMonitor, known: Mapping[str, AlertState], arrivals: Arrivals
) -> dict[str, Observation]:
    """Each rule's observation, by name. The rules share their views, and one that fails holds up no other."""
    config, now, observed = monitor.config, arrivals.now, dict[str, Observation]()
    with ExitStack() as stack:
        guard = cache(lambda: stack.enter_context(guarding(registry, [monitor], _queries(monitor), rewindable=True)))
        reader = stack.enter_context(Reader(registry, monitor))
        for rule in config.alerts:
            memory = known[rule.name].memory if rule.name in known else {}
            try:
                if isinstance(rule, SqlRule):
                    seen = sql_rule.observe(guard(), rule, arrivals, memory)
                else:
                    quote = any(channel.rationales for channel in config.channels_of(rule))
                    history = History(reader, recent_period(reader, now), rule)
                    seen = quality_rule.observe(history, rule, memory, now, quote=quote)
            except MonitorError as error:
                seen = Observation(State.ERROR, "The data that it needs cannot be read.", quotes=[str(error)])
            except Exception as error:
                log.exception("The alert %r failed", rule.name)
                seen = Observation(State.ERROR, f"It failed with {type(error).__name__}; the log says more.")
            observed[rule.name] = seen
    return observed


def _queries(monitor: StoredMonitor) -> str:
    return "\n".join(rule.query for rule in monitor.config.alerts if isinstance(rule, SqlRule))


def try_rules(registry: Registry, monitor: StoredMonitor) -> None:
    """Run each rule once before it is saved, so that a typo fails now and not on the night that it is needed."""
    for rule in monitor.config.alerts:
        if isinstance(rule, QualityRule):
            quality_rule.check_metric(rule, monitor.config)
    observed = observe_all(registry, monitor, {}, Arrivals.none())
    for rule in monitor.config.alerts:
        seen = observed[rule.name]
        if seen.state is State.ERROR and not seen.columns:  # with columns, it ran and `on_empty` chose the state
            raise ConfigError(f"The alert {rule.name!r} does not run: {seen.full_detail}")
        fields = [*seen.facts, *seen.columns] if isinstance(rule, SqlRule) else quality_rule.FIELDS
        if mistake := notices.template_mistake(rule.message or "", [*notices.COMMON_FIELDS, *fields]):
            raise ConfigError(f"The message of the alert {rule.name!r} is not valid: {mistake}")
