"""The app under evaluation, as one kind of callable."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.config.base import parse_duration
from monitor.config.evaluation import AppConfig, EvaluationConfig
from monitor.errors import ConfigError


@dataclass(frozen=True, slots=True)
class App:
    name: str
    function: Callable[..., Any]
    takes_history: bool


@dataclass(frozen=True, slots=True)
class Payload:
    """A server's reply, which is no answer in itself even where it is text, as a stream of events is."""

    body: Any


@contextmanager
def open_app(app: AppConfig, config: EvaluationConfig, folders: Sequence[Path]) -> Iterator[App]:
    """`folders` are searched for the module of an import path."""
    if app.url:
        from monitor.evaluation.chat_app import ChatApp

        with ChatApp(app, config.concurrency, parse_duration(config.timeout).total_seconds()) as chat:
            yield App(app.name, chat.ask, takes_history=True)
        return
    # The folders stay on the path while the app runs, since it may import more.
    with _on_the_path(folders if isinstance(app.function, str) else ()):
        function = _imported(app.function) if isinstance(app.function, str) else app.function
        if not callable(function):
            raise ConfigError(f"The app {app.name} is not a function, but of the type {type(function).__name__}.")
        yield App(app.name, function, _takes_history(function, app.name))


@contextmanager
def _on_the_path(folders: Sequence[Path]) -> Iterator[None]:
    """Entries of its own, even for a folder that is there already, since another evaluation may take that one out."""
    sys.path[:0] = entries = list(map(str, folders))
    try:
        yield
    finally:
        for entry in entries:
            with suppress(ValueError):
                sys.path.remove(entry)


def _imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"The app {path} cannot be imported ({type(error).__name__}: {error!s:.300}).") from error


def _takes_history(function: Callable[..., Any], name: str) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in
        return False
    takes_history = "history" in signature.parameters
    # A decorator may fill in parameters of the function that it wraps.
    if not hasattr(function, "__wrapped__"):
        try:
            signature.bind("", **({"history": []} if takes_history else {}))
        except TypeError as error:
            raise ConfigError(f"The app {name} must take the question as its one argument ({error}).") from None
    return takes_history
