"""What routes take from an HTTP request, and what the headings and forms of several pages need."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request
from starlette.datastructures import QueryParams

from monitor.alerts.overview import RuleStatus, overview
from monitor.alerts.states import State
from monitor.common import links
from monitor.config.base import unknown
from monitor.config.monitoring import checked_name
from monitor.errors import ConfigError
from monitor.registry import alerts, datasets, monitors
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.reader import ALL_TIME, Reader
from monitor.warehouse.views.evaluated import OVERALL
from monitor.web.filters import Filters, filters_of
from monitor.web.series import metrics_of

LARGEST_FORM_BYTES = 2**20


async def _registry(request: Request) -> Registry:
    registry: Registry = request.app.state.registry
    return registry


TheRegistry = Annotated[Registry, Depends(_registry)]


def _monitor(registry: TheRegistry, name: str) -> StoredMonitor:
    with registry.read() as db:
        return monitors.get(db, checked_name(links.name_in(name)))


async def _form(request: Request) -> QueryParams:
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > LARGEST_FORM_BYTES:
            raise HTTPException(413, f"The form is larger than {LARGEST_FORM_BYTES // 2**20} MB.")
    return QueryParams(bytes(body))


TheMonitor = Annotated[StoredMonitor, Depends(_monitor)]
Form = Annotated[QueryParams, Depends(_form)]


def _reader(registry: TheRegistry, monitor: TheMonitor) -> Iterator[Reader]:
    with Reader(registry, monitor) as reader:
        yield reader


TheReader = Annotated[Reader, Depends(_reader)]


def checked_filters(params: QueryParams, reader: Reader) -> Filters:
    """The address's filters. A misspelt metric is refused, since it would look like one that never failed."""
    filters, known = filters_of(params), metrics_of(reader.monitor, [OVERALL])
    if not filters.metric or filters.metric in known:
        return filters
    judged = reader.verdicts(ALL_TIME, "DISTINCT metric")
    known = metrics_of(reader.monitor, [OVERALL, *(row["metric"] for row in judged)])
    if not (metric := next((name for name in known if name.lower() == filters.metric.lower()), None)):
        raise ConfigError(f"Cannot filter by the {unknown('metric', filters.metric, known)}")
    return replace(filters, metric=metric)


def own_page(address: str | None) -> str:
    """The address if it is on this server, and otherwise the first page."""
    return address if address and re.fullmatch(r"/(?![/\\])[!-~]*", address) else "/"


def frame(reader: Reader) -> dict[str, Any]:
    """What the heading of each of a monitor's pages needs."""
    monitor = reader.monitor
    with reader.registry.read() as db:
        firing = sum(rule.state == State.TRIGGERED for rule in alerts.states(db, monitor.id).values())
    base = links.monitor_page("", monitor.endpoint_name)
    return {"monitor": monitor, "base": base, "firing": firing, "has_requests": lambda: bool(reader.days)}


def alarms(registry: Registry, monitors: Sequence[StoredMonitor]) -> list[RuleStatus]:
    """The firing rules, and then those that cannot be checked."""
    rules = [rule for monitor in monitors for rule in overview(registry, monitor)]
    return [rule for state in (State.TRIGGERED, State.ERROR) for rule in rules if rule.state == state]


def dataset_names(registry: Registry) -> list[str]:
    """The choices for "Add to evals", the last used first."""
    with registry.read() as db:
        return [each.name for each in sorted(datasets.all_datasets(db), key=attrgetter("changed_at"), reverse=True)]


def page_number(params: QueryParams, name: str = "page") -> int:
    text = params.get(name) or "1"
    if not re.fullmatch("[1-9][0-9]{0,6}", text):
        raise HTTPException(400, f"{name} must be a number from 1 to 9,999,999, not {text!r:.40}.")
    return int(text)
