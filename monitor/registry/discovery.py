"""An endpoint that sends traces gets a basic monitor: volume, latency, errors and cost, and no judges."""

from contextlib import suppress

import sqlalchemy as sa

from monitor.common import inbox
from monitor.config.monitoring import MonitorConfig, checked_name
from monitor.errors import ConfigError
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor

MOST_BASIC_MONITORS = 100  # a sender that makes up a new name each time must not fill the registry


def open_registry() -> Registry:
    """The registry, with a monitor for each endpoint that an application has traced into the inbox."""
    registry = Registry()
    adopt_inboxes(registry)
    return registry


def adopt_inboxes(registry: Registry) -> None:
    with registry.read() as db:
        known = set(map(inbox.folder_name, monitors.names(db)))
    for name in inbox.endpoints(registry.home, except_folders=known):
        with suppress(ConfigError):  # its spans stay, for a monitor that is created by hand
            admit(registry, name)


def admit(registry: Registry, endpoint_name: str) -> StoredMonitor:
    """The endpoint's monitor, made if need be. Raises ConfigError with the reason why it gets none."""
    name = checked_name(endpoint_name)
    with registry.read() as db:  # the write lock is taken only for a new monitor
        if monitor := _admitted(db, name):
            return monitor
    with registry.write() as db:
        return _admitted(db, name) or monitors.create(db, name, MonitorConfig(), None, basic=True)


def _admitted(db: sa.Connection, name: str) -> StoredMonitor | None:
    """The monitor of this name, or None if one may be made. Raises ConfigError if none may."""
    monitor = monitors.find(db, name)
    if monitor and monitor.deleted:
        raise ConfigError(f"The monitor {name!r} was deleted; create it again to take its traces.")
    if not monitor and monitors.count_basic(db) >= MOST_BASIC_MONITORS:
        raise ConfigError(
            f"There is no monitor named {name!r}, and {MOST_BASIC_MONITORS} were already made for unknown "
            "endpoints; create it yourself."
        )
    return monitor
