"""Where each of a monitor's alerts stands."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from monitor.alerts.states import State
from monitor.config.alerts import OWN
from monitor.registry import alerts, outbox
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor

_URGENT_FIRST = (State.TRIGGERED, State.ERROR, State.NO_DATA, State.OK)


@dataclass(frozen=True, slots=True)
class RuleStatus:
    endpoint_name: str
    alert: str
    condition: str
    state: str
    since: datetime | None
    value: float | None
    detail: str | None
    link: str | None  # the path of the failing rows' page
    channels: list[str]
    silenced_until: datetime | None
    undelivered: int


def overview(registry: Registry, monitor: StoredMonitor) -> list[RuleStatus]:
    """The status of each rule and of each failing part of the monitor, the most urgent first."""
    rules, found = {rule.name: rule for rule in monitor.config.alerts}, []
    with registry.read() as db:
        known = alerts.states(db, monitor.id)
        queued = Counter(item.notice["alert"] for item in outbox.undelivered(db, monitor.id))
        for name in [*rules, *(name for name in known if name.startswith(OWN))]:
            rule, last = rules.get(name), known.get(name)
            status = RuleStatus(
                monitor.endpoint_name,
                name,
                rule.condition if rule else "the monitor's own failure",
                last.state if last else State.NO_DATA.value,
                last.since if last else None,
                last.value if last else None,
                last.detail if last else "It is first evaluated in the next run.",
                last.link if last else None,
                [channel.kind for channel in monitor.config.channels_of(rule)],
                alerts.silenced_until(db, monitor.id, name),
                queued[name],
            )
            found.append(status)
    return sorted(found, key=lambda status: _URGENT_FIRST.index(State(status.state)))
