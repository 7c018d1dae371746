"""A place that takes spans, and the default one: the inbox."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from monitor.errors import StorageError
from monitor.inbox import Inbox
from monitor.traces.jsontext import to_json
from monitor.traces.span import Span
from monitor.tracing.problems import drop

PROJECT = "openinference.project.name"


class TryLaterError(Exception):
    """The destination may take the same spans later."""

    def __init__(self, reason: str, after_seconds: float = 0.0) -> None:
        super().__init__(reason)
        self.after_seconds = after_seconds  # the wait that it asked for


class Destination(Protocol):
    def send(self, spans: list[Span]) -> None:
        """The spans have one resource. Those that will never be taken are counted as dropped."""


@dataclass(frozen=True)
class InboxDestination:
    home: Path

    def send(self, spans: list[Span]) -> None:
        try:
            Inbox(self.home, spans[0].resource[PROJECT]).put(to_json(spans).encode(), "json")
        except (StorageError, OSError) as error:
            drop(len(spans), "the inbox cannot take them", error)
