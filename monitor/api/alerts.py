"""Replaying, testing and silencing alerts, and accepting a change in the logs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from monitor.alerts import channels, notices, sight
from monitor.alerts.arrivals import arrivals_since_last_check
from monitor.alerts.evaluate import observe_all
from monitor.alerts.own_failures import PARTS
from monitor.alerts.replay import changes_of_state
from monitor.alerts.states import Observation, State
from monitor.common import clock
from monitor.config.alerts import OWN, Alerting, AlertRule, ready_made_sql
from monitor.config.base import parse_duration, parse_moment, unknown
from monitor.config.channels import Channel
from monitor.config.monitoring import checked_name
from monitor.errors import ConfigError
from monitor.pipeline.row_watch import accept_set_aside
from monitor.registry import alerts, monitors, source_state
from monitor.registry.database import Registry
from monitor.registry.discovery import open_registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.store import Store

if TYPE_CHECKING:
    import polars as pl

_TEST = f"{OWN}test"


def replay_alert(
    endpoint_name: str,
    rule: Mapping[str, Any] | str,
    *,
    since: date | str | None = None,
    until: date | str | None = None,
    every: str | None = None,
) -> "pl.DataFrame":
    """When a rule would have changed state on the stored history: `time`, `state` and `value`. Nothing is sent.

    `rule` is written as in `alerts`, or names one of the monitor's rules or a ready-made one. `since` and `until` are
    times, or durations back from now such as "7d". `every` takes the place of the monitor's schedule.
    """
    import polars as pl

    changes = replayed(endpoint_name, rule, since, until, every)
    schema = {"time": pl.Datetime("us", "UTC"), "state": pl.String(), "value": pl.Float64()}
    return pl.DataFrame([(time, seen.state.value, seen.value) for time, seen in changes], schema, orient="row")


def replayed(
    endpoint_name: str,
    rule: Mapping[str, Any] | str,
    since: date | str | None,
    until: date | str | None,
    every: str | None,
) -> list[tuple[datetime, Observation]]:
    registry, monitor = _open_monitor(endpoint_name)
    first = parse_moment("since", since) if since else None
    last = min(parse_moment("until", until), clock.now()) if until else clock.now()
    if first and first > last:
        raise ConfigError("`since` must be before `until`, and in the past.")
    schedule = monitor.config.updated({"schedule": every}).schedule if every else monitor.config.schedule
    return changes_of_state(registry, monitor, _rule_to_replay(monitor, rule), first, last, schedule)


def _rule_to_replay(monitor: StoredMonitor, rule: Mapping[str, Any] | str) -> AlertRule:
    if isinstance(rule, str) and (own := _rule_named(monitor, rule, *ready_made_sql())):
        return own
    named = {"name": "replay", **rule} if isinstance(rule, Mapping) and "sql" in rule else rule
    return Alerting.parse({"alerts": [named]}).alerts[0]


@dataclass(frozen=True, slots=True)
class Trial:
    """A row of `monitor alerts test`: a rule's present state, or whether a channel took the test notice."""

    subject: str
    result: str
    detail: str
    ok: bool


def try_alerts(endpoint_name: str, alert: str | None) -> Iterator[Trial]:
    """Evaluate the rules, and send a test notice to their channels. No state changes."""
    registry, monitor = _open_monitor(endpoint_name)
    rule = _rule_named(monitor, alert) if alert is not None else None
    if rule:
        monitor = replace(monitor, config=monitor.config.model_copy(update={"alerts": [rule]}))
    with registry.read() as db:
        known, base = alerts.states(db, monitor.id), notices.base_url(db)
    arrivals = arrivals_since_last_check(registry, monitor, Store(registry.home, monitor.folder))
    for name, seen in observe_all(registry, monitor, known, arrivals).items():
        yield Trial(f"alert {name}", seen.state.value, seen.full_detail, seen.state is not State.ERROR)
    chosen = monitor.config.channels_of(rule) if rule else monitor.config.channels
    if not chosen:
        yield Trial("channels", "none", "Nobody would hear of an alert; set `notify`.", False)
    for number, channel in enumerate({each.destination: each for each in chosen}.values(), 1):
        failure = _send_test(channel, monitor.endpoint_name, base)
        yield Trial(f"channel {number} ({channel.kind})", "failed" if failure else "sent", failure or "", not failure)


def _send_test(channel: Channel, endpoint_name: str, base: str) -> str | None:
    """Send a test notice, and return why it failed. Its alert name is its own, so it touches no real incident."""
    states = [State.OK, State.TRIGGERED, *([State.OK] if channel.opens_incidents else [])]
    for previous, state in pairwise(states):
        seen = Observation(state, "This is a test of the channel. Nothing is wrong.", facts={"test": True})
        notice = notices.compose(endpoint_name, _TEST, seen, previous.value, clock.now(), base)
        if failure := channels.send(channel, notice | {"title": " ".join(f"{endpoint_name}: a test".split())}):
            return str(failure)
    return None


def silence_alerts(endpoint_name: str, alert: str | None, duration: str | None) -> datetime | None:
    """Silence one alert or all for `duration`; None ends the silence. Returns when the silence ends, if any."""
    registry, monitor = _open_monitor(endpoint_name)
    if alert is not None:
        _rule_named(monitor, alert, *(OWN + part for part in PARTS))
    with registry.write() as db:
        if duration is None:
            alerts.end_silence(db, monitor.id, alert or alerts.ALL)
        else:
            alerts.silence(db, monitor.id, alert or alerts.ALL, clock.now() + _duration(duration))
        return alerts.silenced_until(db, monitor.id, alert or alerts.ALL)


def accept_lost_sight(endpoint_name: str) -> list[str]:
    """Accept the fields and rows that the logs now lack as the new normal. Returns the names of what was accepted."""
    registry, monitor = _open_monitor(endpoint_name)
    with registry.write() as db:
        memory = alerts.check_memory(db, monitor.id)
        memory["sight"], accepted = sight.accept(memory.get("sight", {}))
        alerts.save_check_memory(db, monitor.id, memory)
        if tallies := accept_set_aside(source_state.load_tallies(db, monitor.id)):
            source_state.save_tallies(db, monitor.id, tallies)
            accepted.append("the share of rows that are set aside")
    return accepted


def _open_monitor(endpoint_name: str) -> tuple[Registry, StoredMonitor]:
    registry = open_registry()
    with registry.read() as db:
        return registry, monitors.get(db, checked_name(endpoint_name))


def _rule_named(monitor: StoredMonitor, name: str, *also_allowed: str) -> AlertRule | None:
    rules = {rule.name: rule for rule in monitor.config.alerts}
    if name in rules or name in also_allowed:
        return rules.get(name)
    if not rules and not also_allowed:
        raise ConfigError(f"The monitor {monitor.endpoint_name!r} has no alerts.")
    sentence = unknown("alert", name, dict.fromkeys([*rules, *also_allowed]))
    raise ConfigError(sentence[0].upper() + sentence[1:])


def _duration(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise ConfigError(f"{error}.") from None
