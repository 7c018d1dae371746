"""Every error that the package raises on purpose. Each message is written for the user."""

from monitor.problems import Cause, Problem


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
