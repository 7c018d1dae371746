"""From the `publish` setting to its target."""

from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256

from monitor.common import databases, secrets
from monitor.config.locations import is_database
from monitor.config.publish import PublishConfig, why_unfit
from monitor.errors import Cause, ConfigError, MonitorError, PublishError
from monitor.publishing.database import open_database
from monitor.publishing.delta import open_delta
from monitor.publishing.target import Target, Unusable
from monitor.registry.leases import Lease

DEFAULT_TABLE = "evaluated_traces"


@contextmanager
def open_target(config: PublishConfig, lease: Lease, endpoint_name: str) -> Iterator[Target]:
    try:
        location = secrets.expand(config.url)
        if reason := why_unfit(location):
            raise Unusable(f"{reason}.")
        if is_database(location):
            opened = open_database(config.url, config.table or DEFAULT_TABLE, lease, endpoint_name)
        else:
            opened = open_delta(f"{location.rstrip('/')}/{config.table or ''}".rstrip("/"), lease, endpoint_name)
        with opened as target:
            yield target
    except Unusable as error:
        raise _failure(config, str(error), error.cause) from None
    except ConfigError as error:
        raise _failure(config, str(error)) from None
    except MonitorError:
        raise
    except Exception as error:  # a driver may raise anything, and the rest of the run must go on
        raise _failure(config, f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}.") from None


def _failure(config: PublishConfig, reason: str, cause: Cause | None = None) -> PublishError:
    return PublishError(f"Cannot publish to {described(config)}: {secrets.scrub(reason, config.url)}", cause=cause)


def described(config: PublishConfig) -> str:
    place = databases.shown(config.url)
    return f"{config.table} in {place}" if config.table else place


def identity(config: PublishConfig) -> str:
    """Equal for the same table, also after its password has changed."""
    return sha256(f"{secrets.scrub(secrets.expand(config.url))}\0{config.table}".encode()).hexdigest()
