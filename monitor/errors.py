"""Every error that the package raises on purpose. Each message is written for the user."""


class MonitorError(Exception):
    """The root of all errors."""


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


class BadRowError(MonitorError):
    """One row cannot be read as a request. The message is the reason for setting it aside."""


class StorageError(MonitorError):
    """The home folder, the registry or a table cannot be used."""


class PublishError(MonitorError):
    """The published table cannot be brought up to date."""


class LeaseLostError(MonitorError):
    """Another run has taken over the monitor, so this one may write nothing more."""
