"""Every error that the package raises on purpose, and the problems that a run reports.

An error's message is written for the user. A problem also has a summary that is safe to send to a channel.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

# Each is an alert of its own, named monitor/<part>.
Part = Literal["source", "sight", "judge", "budget", "verdicts", "publish", "storage", "runs", "stale"]


@dataclass(frozen=True, slots=True)
class Cause:
    """A kind of problem. A test checks that every summary is a literal, so that none can hold logged text."""

    part: Part | None  # None where the failure is told another way, or is the telling itself
    summary: str  # with a {field} for each figure, and {metrics} for the metrics


@dataclass(frozen=True, slots=True)
class Problem:
    cause: Cause
    detail: str = ""  # for the page and the command, since it may quote a source or a service
    figures: Mapping[str, float] = field(default_factory=dict)
    metrics: Sequence[str] = ()  # those that it concerns, as the monitor's configuration names them

    @property
    def summary(self) -> str:
        """What channels are sent: our own words, numbers, and the names of metrics."""
        numbers = {name: +figure for name, figure in self.figures.items()}  # the + refuses text
        return self.cause.summary.format(**numbers, metrics=", ".join(self.metrics) or "none")

    def __str__(self) -> str:
        return self.detail or self.summary


class MonitorError(Exception):
    """The root of all errors."""

    cause = Cause(None, "The run failed.")  # what channels are told if it ends a step of a run

    def __init__(self, *message: object, cause: Cause | None = None) -> None:
        super().__init__(*message)
        if cause:
            self.cause = cause

    @property
    def problem(self) -> Problem:
        return Problem(self.cause, str(self))


class ConfigError(MonitorError, ValueError):
    """A configuration is not valid."""


class UnknownNameError(ConfigError, LookupError):
    """No dataset or evaluation has this name."""


class MonitorNotFoundError(MonitorError, LookupError):
    """No monitor has this name."""


class MonitorExistsError(MonitorError):
    """A monitor already has this name."""


class QueryError(MonitorError):
    """A SQL statement failed."""


class SourceError(MonitorError):
    """A source, or one file of it, cannot be read."""

    cause = Cause("source", "The source cannot be read.")


class BadRowError(MonitorError):
    """One row cannot be read as a request. The message is the reason for setting it aside."""


class StorageError(MonitorError):
    """The home folder, the registry or a table cannot be used."""

    cause = Cause("storage", "The monitor's tables or registry cannot be read or written.")


class PublishError(MonitorError):
    """The published table cannot be brought up to date."""

    cause = Cause("publish", "The published table cannot be brought up to date.")


class LeaseLostError(MonitorError):
    """Another run has taken over the monitor, so this one may write nothing more."""
