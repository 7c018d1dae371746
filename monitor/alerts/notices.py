"""Composing a notice: the fields, title, message and link that channels are sent when an alert changes."""

import os
import re
import uuid
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from monitor.alerts.states import Observation, State
from monitor.common import links
from monitor.config.alerts import OWN
from monitor.config.base import unknown
from monitor.registry import runs
from monitor.registry.database import storable_text

Notice = dict[str, Any]

URL_VARIABLE = "MONITOR_PUBLIC_URL"
COMMON_FIELDS = ("endpoint_name", "alert", "state", "value", "time", "detail", "link")
_LONGEST_VALUE, _LONGEST_MESSAGE = 500, 2500
_FIELD = re.compile(r"\{(\{)?\s*(\w+)(?::([^{}]*?))?\s*\}(?(1)\})")
_NUMBER_FORMAT = re.compile(r",?(\.\d)?[f%g]?")
_WHERE_THE_DETAIL_IS = "For the details, run `monitor status` or open the monitor's page."
_HEADLINES = {State.TRIGGERED: "is firing", State.ERROR: "cannot be evaluated", State.OK: "is OK again"}


def base_url(db: sa.Connection) -> str:
    return (os.environ.get(URL_VARIABLE, "").strip() or runs.scheduler_url(db) or links.DEFAULT_URL).rstrip("/")


def link_to(base: str, endpoint_name: str, seen: Observation) -> str:
    if seen.filters:
        return links.logs_page(base, endpoint_name, **seen.filters)
    return links.monitor_page(base, endpoint_name)


def compose(
    endpoint_name: str,
    alert: str,
    seen: Observation,
    previous: str,
    now: datetime,
    base: str,
    *,
    template: str | None = None,
    is_reminder: bool = False,
) -> Notice:
    headline = "is failing" if alert.startswith(OWN) and seen.state is State.ERROR else _HEADLINES[seen.state]
    notice = {
        "id": uuid.uuid4().hex,
        "endpoint_name": endpoint_name,
        "alert": alert,
        "state": seen.state.value,
        "previous_state": previous,
        "value": seen.value,
        **seen.facts,
        "time": now.isoformat(timespec="seconds"),
        "reminder": is_reminder,
        "title": " ".join(f"{endpoint_name}: {alert} {seen.headline or headline}{' (still)' * is_reminder}".split()),
        "link": link_to(base, endpoint_name, seen),
    }
    message = f"{seen.detail} {_WHERE_THE_DETAIL_IS}" if seen.state is State.ERROR else seen.detail
    if template and seen.state is State.TRIGGERED:
        common = {name: notice.get(name) for name in COMMON_FIELDS} | {"detail": seen.detail}
        message = filled_in(template, seen.columns | seen.facts | common)
    return notice | {"message": storable_text(message[:_LONGEST_MESSAGE])}


def with_quotes(notice: Notice, seen: Observation) -> Notice:
    return notice | {"rationales": [storable_text(quote[:_LONGEST_VALUE]) for quote in seen.quotes]}


def body_of(notice: Notice) -> str:
    """The message, and the rationales if the channel asked for them."""
    return "\n".join([notice["message"], *(f"- {' '.join(text.split())}" for text in notice.get("rationales", []))])


def filled_in(template: str, values: Mapping[str, Any]) -> str:
    """The template with its {fields} filled, in one pass and with no attribute syntax, so values stay text."""

    def text(field: re.Match[str]) -> str:
        if (value := values.get(field[2])) is None:
            return "no value"
        if isinstance(value, int | float) and not isinstance(value, bool):
            if field[3]:
                return format(float(value), field[3])
            return str(round(value)) if abs(value) >= 1e9 else f"{value:.10g}"  # a count or an id keeps every digit
        return str(value)[:_LONGEST_VALUE]

    return _FIELD.sub(text, template)


def template_mistake(template: str, fields: list[str]) -> str | None:
    for field in _FIELD.finditer(template):
        if field[2] not in fields:
            return unknown("field", field[2], fields)
        if not _NUMBER_FORMAT.fullmatch(field[3] or ""):
            return f"{field[3]!r} is not a format such as .2f, .1% or ,.0f."
    return None
