"""The Tracer's settings, from `configure` and the environment: which exporters get spans, under which endpoint name."""

import ast
import inspect
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from textwrap import dedent
from types import CodeType, EllipsisType
from typing import Any
from urllib.parse import unquote, urlsplit

from monitor.common.home import home_path
from monitor.errors import ConfigError
from monitor.traces.cells.jsontext import clean
from monitor.tracing.diagnostics import warn
from monitor.tracing.export import Exporter, InboxExporter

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
_SWITCH = dict.fromkeys(("1", "true", "on", "yes"), True) | dict.fromkeys(("0", "false", "off", "no"), False)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.A)
_HEADER_VALUE = re.compile(r"[ -~]*")

Headers = Mapping[str, str]

_chosen: dict[str, Any] = {}

if os.environ.get(_VARIABLES["url"]):
    import_module("monitor.tracing.otlp")  # at start-up, so that the first request does not wait for the import


class EventNames:
    """Guesses the event name of a request that failed before `track`, so that its error counts under its endpoint.

    A handler is the code that opened a request's outermost step.
    """

    def __init__(self) -> None:
        self._given: dict[CodeType, str | None] = {}  # None for a handler that gives several

    def note(self, handler: CodeType, name: str) -> None:
        if self._given.setdefault(handler, name) != name:
            self._given[handler] = None

    def usual(self, handler: CodeType) -> str | None:
        """The name of the handler's earlier requests or, if all failed as after a bad deploy, the one in its source."""
        return self._given[handler] if handler in self._given else _event_name_in_source(handler)


@lru_cache(maxsize=256)
def _event_name_in_source(handler: CodeType) -> str | None:
    try:
        nodes = ast.walk(ast.parse(dedent(inspect.getsource(handler))))
    except (OSError, SyntaxError):
        return None
    constants = getattr(inspect.getmodule(handler), "__dict__", {})
    names: set[str | None] = set()
    for call in nodes:
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "track":
            for given in [*call.args[:1], *(each.value for each in call.keywords if each.arg == "event_name")]:
                name: object = given.value if isinstance(given, ast.Constant) else None
                if isinstance(given, ast.Name) and given.id in handler.co_names:  # a global, and no local variable
                    name = constants.get(given.id)
                names.add(name if isinstance(name, str) else None)
    return names.pop() if len(names) == 1 else None


@dataclass(frozen=True, slots=True)
class Settings:
    endpoint_name: str | None = None
    app_version: str | None = None
    exporters: tuple[Exporter, ...] = ()  # none when tracing is off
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
    """Set up tracing for later requests. An omitted setting is kept, and None returns it to the environment.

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
    """The environment is read for each request, since applications load their .env file after their imports."""
    return _resolved(*map(os.environ.get, _WATCHED))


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
    exporters = _collectors(given.get("url", ()), given.get("headers"))
    if given.get("inbox", not exporters):
        exporters.append(InboxExporter(home_path()))
    if not exporters:
        raise ConfigError("With the inbox off, traces need a url to go to.")
    return Settings(name, None if version is None else str(version), tuple(exporters))


def _collectors(urls: Any, headers: Any) -> list[Exporter]:
    if not isinstance(urls, Mapping):
        urls = [urls] if not isinstance(urls, list | tuple) else urls
        urls = dict.fromkeys(map(_checked_url, urls))
    if not urls:
        return []
    if headers and len(urls) > 1:
        raise ConfigError("headers would give one collector's key to the others; use url={address: headers, ...}.")
    from monitor.tracing.otlp import OtlpExporter

    return [OtlpExporter(_checked_url(url), _checked_headers(own or headers or {})) for url, own in urls.items()]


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
