"""Where traces go and under which name: what `configure` was told, and otherwise the environment."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from types import EllipsisType
from typing import Any
from urllib.parse import unquote, urlsplit

from monitor.errors import ConfigError
from monitor.home import home_path
from monitor.traces.jsontext import clean
from monitor.tracing.destinations import Destination, InboxDestination
from monitor.tracing.event_names import EventNames
from monitor.tracing.problems import warn

DEFAULT_ENDPOINT = "default"
LONGEST_NAME = 256
MOST_EVENT_NAMES = 100
_VARIABLES = {
    "endpoint_name": "MONITOR_ENDPOINT_NAME",
    "app_version": "MONITOR_APP_VERSION",
    "url": "MONITOR_TRACING_URL",
    "headers": "MONITOR_TRACING_HEADERS",
    "inbox": "MONITOR_TRACING_INBOX",
    "enabled": "MONITOR_TRACING",
}
_WATCHED = (*_VARIABLES.values(), "MONITOR_HOME", "OTEL_SDK_DISABLED")
_RAW_WATCHED = tuple(map(os.fsencode, _WATCHED)) if os.name == "posix" else _WATCHED
_SWITCH = dict.fromkeys(("1", "true", "on", "yes"), True) | dict.fromkeys(("0", "false", "off", "no"), False)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A)
_HEADER_VALUE = re.compile(r"[ -~]*")

Headers = Mapping[str, str]

_chosen: dict[str, Any] = {}

if os.environ.get(_VARIABLES["url"]):
    import_module("monitor.tracing.collector")  # or the first request would wait for it


@dataclass(frozen=True, slots=True)
class Settings:
    endpoint_name: str | None = None
    app_version: str | None = None
    destinations: tuple[Destination, ...] = ()  # none when tracing is off
    handlers: EventNames = field(default_factory=EventNames)
    _event_names: set[str] = field(default_factory=set)

    @property
    def names_by_event(self) -> bool:
        return bool(self._event_names)

    def endpoint_for(self, event_name: str | None) -> str:
        if self.endpoint_name or not event_name:
            return self.endpoint_name or DEFAULT_ENDPOINT
        if len(self._event_names) < MOST_EVENT_NAMES:
            self._event_names.add(event_name)
        if event_name in self._event_names:
            return event_name
        # Each name would take a folder and a monitor.
        warn(f"There are over {MOST_EVENT_NAMES} event names, so new ones go to the endpoint {DEFAULT_ENDPOINT!r}.")
        return DEFAULT_ENDPOINT


def configure(
    endpoint_name: str | EllipsisType | None = ...,
    app_version: str | EllipsisType | None = ...,
    *,
    url: str | Sequence[str] | Mapping[str, Headers | None] | EllipsisType | None = ...,
    headers: Headers | EllipsisType | None = ...,
    inbox: bool | EllipsisType | None = ...,
    enabled: bool | EllipsisType | None = ...,
) -> None:
    """Applies to requests that start afterwards. What is not named stays; None hands it back to the environment.

    `url` is an OTLP/HTTP collector, several, or a mapping from each to its headers. With one, the inbox is used only
    if `inbox` is true.
    """
    global _chosen
    given = zip(_VARIABLES, (endpoint_name, app_version, url, headers, inbox, enabled), strict=True)
    merged = _chosen | {name: value for name, value in given if value is not ...}
    chosen = {name: value for name, value in merged.items() if value is not None}
    _settings(_from_environment() | chosen)
    _chosen = chosen
    _resolved.cache_clear()


def current() -> Settings:
    """Looked up for each request: applications load their .env file after their imports."""
    if (raw := getattr(os.environ, "_data", None)) is None:  # a test has put a dict in its place
        return _resolved(*map(os.environ.get, _WATCHED))
    return _resolved(*map(raw.get, _RAW_WATCHED))  # os.environ.get raises and catches for each unset name


def usable_name(name: str) -> str:
    return clean(name).replace("\0", "").strip()[:LONGEST_NAME].strip()


@lru_cache(maxsize=1)
def _resolved(*_environment: str | None) -> Settings:
    given = _from_environment() | _chosen
    if _SWITCH.get(os.environ.get("OTEL_SDK_DISABLED", "").strip().lower()) and "enabled" not in given:
        warn("Tracing is off because OTEL_SDK_DISABLED is set. Set MONITOR_TRACING=on to trace all the same.")
        return Settings()
    try:
        return _settings(given)
    except ConfigError as error:
        raise ConfigError(f"{error} Check the MONITOR_ variables.") from None


def _from_environment() -> dict[str, Any]:
    given: dict[str, Any] = {
        name: text for name, variable in _VARIABLES.items() if (text := os.environ.get(variable, "").strip())
    }
    for name in given.keys() & {"inbox", "enabled"}:
        given[name] = _SWITCH.get(given[name].lower(), given[name])
    if "url" in given:
        given["url"] = given["url"].replace(",", " ").split()
    if "headers" in given:
        pairs = (pair.partition("=") for pair in given["headers"].split(",") if pair.strip())
        given["headers"] = {name.strip(): unquote(value) for name, _, value in pairs}
    return given


def _settings(given: dict[str, Any]) -> Settings:
    name, version = given.get("endpoint_name"), given.get("app_version")
    if name is not None and not (isinstance(name, str) and name and usable_name(name) == name):
        raise ConfigError(
            f"endpoint_name must be text of 1 to {LONGEST_NAME} characters with no space around it, not {name!r:.60}."
        )
    for switch in ("inbox", "enabled"):
        if not isinstance(given.get(switch, True), bool):
            raise ConfigError(f"{switch} must be true or false, not {given[switch]!r:.60}.")
    if not given.get("enabled", True):
        return Settings()
    destinations = _collectors(given.get("url", ()), given.get("headers"))
    if given.get("inbox", not destinations):
        destinations.append(InboxDestination(home_path()))
    if not destinations:
        raise ConfigError("With the inbox off, traces need a url to go to.")
    return Settings(name, None if version is None else str(version), tuple(destinations))


def _collectors(urls: Any, headers: Any) -> list[Destination]:
    if not isinstance(urls, Mapping):
        urls = [urls] if not isinstance(urls, list | tuple) else urls
        urls = dict.fromkeys(map(_checked_url, urls))
    if not urls:
        return []
    if headers and len(urls) > 1:
        raise ConfigError("headers would give one collector's key to the others; use url={address: headers, ...}.")
    from monitor.tracing.collector import Collector

    return [Collector(_checked_url(url), _checked_headers(own or headers or {})) for url, own in urls.items()]


def _checked_url(url: Any) -> str:
    """Messages leave the URL out, as it may hold a key."""
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return str(parts._replace(path=parts.path if parts.path.strip("/") else "/v1/traces").geturl())
    except (AttributeError, ValueError):
        pass
    raise ConfigError("url must be an address that starts with http:// or https://, such as http://localhost:4318.")


def _checked_headers(headers: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(headers, Mapping):
        raise ConfigError("headers must be a mapping of names to values.")
    for name, value in headers.items():
        if not (isinstance(name, str) and _HEADER_NAME.fullmatch(name)):
            raise ConfigError("A header's name is not valid; in the environment, write Name=value.")
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value.strip())):
            raise ConfigError(f"The header {name} must be one line of ASCII text.")
    return tuple((name, value.strip()) for name, value in headers.items())
