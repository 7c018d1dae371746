"""What the steps of one refresh share."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

import sqlalchemy as sa

from monitor import clock
from monitor.errors import StorageError
from monitor.judges.verdicts import Check, checks_for
from monitor.pipeline.engine import THIS_MACHINE, Engine
from monitor.redact import redactor_for
from monitor.registry import monitors, selections
from monitor.registry.database import Registry
from monitor.registry.leases import Lease
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport
from monitor.warehouse.queue import Queue
from monitor.warehouse.selected import asked_checks
from monitor.warehouse.store import Store

_EDIT_POLL_SECONDS = 1.0
_SUSPICIOUS_GAP, _DOUBTED_FOR = timedelta(days=7), timedelta(days=1)


@dataclass
class Run:
    lease: Lease
    monitor: StoredMonitor
    report: RefreshReport
    stop: threading.Event
    on_progress: Callable[[RefreshReport], None]
    engine: Engine = THIS_MACHINE
    _polled_at: float = field(default_factory=time.monotonic, init=False)
    _edited: bool = field(default=False, init=False)

    @cached_property
    def store(self) -> Store:
        store = Store(self.lease.registry.home, self.monitor.folder)
        if store.requests.version < self.monitor.selected_through:  # going on would skip the rows that it lacks
            raise StorageError(
                f"The table in {store.requests.folder} is missing, or older than the registry. Check "
                "MONITOR_TABLES_URL, or restore the table; to read the source afresh instead, delete the monitor and "
                "create it again."
            )
        return store

    @property
    def checks(self) -> dict[str, Check]:
        return {check.key: check for check in checks_for(self.monitor.config)}

    @property
    def kept_since(self) -> datetime | None:
        config = self.monitor.config
        return config.kept_since(self.believed_now) if config.retention_days else None

    @cached_property
    def believed_now(self) -> datetime:
        """A clock that jumps far ahead must not expire everything, so a long gap counts only once it has lasted."""
        now, believed = clock.now(), self.monitor.clock_believed_at or self.monitor.created_at
        doubted = min(self.monitor.clock_doubted_since or now, now)
        sure = now - believed <= _SUSPICIOUS_GAP or now - doubted >= _DOUBTED_FOR
        believed = now if sure else believed
        with self.lease.write() as db:
            self.note(db, clock_believed_at=believed, clock_doubted_since=None if sure else doubted)
        return believed

    def reload(self) -> None:
        with self.lease.registry.read() as db:
            self.monitor, self._edited = monitors.reload(db, self.monitor.id), False

    def note(self, db: sa.Connection, **columns: Any) -> None:
        """Record progress, without taking up edits that a user made meanwhile."""
        monitors.note_progress(db, self.monitor.id, **columns)
        self.monitor = replace(self.monitor, **columns)

    def interrupted(self) -> bool:
        """Whether to wind the step down: the process is stopping, or the monitor was edited, paused or deleted."""
        if time.monotonic() - self._polled_at > _EDIT_POLL_SECONDS:
            self._polled_at = time.monotonic()
            with self.lease.registry.read() as db:
                self._edited = monitors.reload(db, self.monitor.id).revision != self.monitor.revision
        return self._edited or self.stop.is_set()

    def queue(self) -> Queue:
        return queue_of(self.lease.registry, self.monitor, self.store)


def queue_of(registry: Registry, monitor: StoredMonitor, store: Store) -> Queue:
    with registry.read() as db:
        chosen = selections.load(db, monitor.id)
    done_through = monitor.judged_through if monitor.judged_revision == monitor.revision else 0
    checks = asked_checks(monitor.config, chosen)
    return Queue(store, chosen, checks, done_through, redactor=redactor_for(monitor.config.redact))
