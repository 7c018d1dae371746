"""Removing requests for good."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

from monitor.config.monitoring import checked_name
from monitor.errors import ConfigError, StorageError
from monitor.pipeline.context import Run
from monitor.pipeline.upkeep import finish_erasures
from monitor.privacy.redact import pseudonym
from monitor.registry import forgotten, leases, monitors
from monitor.registry.database import Registry, storable_text
from monitor.registry.discovery import open_registry
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport
from monitor.warehouse.store import Store
from monitor.warehouse.upkeep import stored_ids

PATIENCE_SECONDS = 600.0
_POLL_SECONDS = 0.2

Ids = str | int | Iterable[str | int]


@dataclass(frozen=True, slots=True)
class ForgetReport:
    endpoint_name: str
    requests: int  # how many of them were stored
    not_stored: list[str]  # the given ids that the table lacked; these too are refused from now on

    def __str__(self) -> str:
        count = f"{self.endpoint_name}: {self.requests:,} stored request{'s' * (self.requests != 1)}"
        return count + (f"; not in the table: {', '.join(self.not_stored):.500}" if self.not_stored else "")


def forget(endpoint_name: str, request_ids: Ids = (), session_ids: Ids = (), *, dry_run: bool = False) -> ForgetReport:
    """Remove these requests and conversations from everything that the monitor keeps, and never store them again."""
    requests, sessions = _ids(request_ids, "request_ids"), _ids(session_ids, "session_ids")
    if not (requests or sessions):
        raise ConfigError("Name at least one request or session to forget.")
    name, registry = checked_name(endpoint_name), open_registry()
    with registry.read() as db:
        monitor = monitors.find(db, name) or monitors.get(db, name)  # a deleted monitor still has its table
    spellings = [*sessions, *map(pseudonym, sessions)]
    held = stored_ids(Store(registry.home, monitor.folder), requests, spellings)
    held_sessions = set(held.values())
    not_stored = [request for request in requests if request not in held]
    not_stored += [session for session in sessions if not held_sessions & {session, pseudonym(session)}]
    if not dry_run:
        with registry.write() as db:
            erasure_id = forgotten.begin(db, monitor.id, requests, spellings)
        _erase_or_wait(registry, monitor, erasure_id)
    return ForgetReport(name, len(held), not_stored)


def _erase_or_wait(registry: Registry, monitor: StoredMonitor, erasure_id: int) -> None:
    """Carry out the erasure, or wait until the run that holds the monitor's lease has done so."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with leases.hold(registry, monitor.id) as lease:
            if lease:
                run = Run(lease, monitor, RefreshReport(monitor.endpoint_name), threading.Event(), lambda _: None)
                run.reload()
                finish_erasures(run)
                if run.report.problems:
                    raise StorageError(run.report.problems[0])
        with registry.read() as db:
            if all(erasure.id != erasure_id for erasure in forgotten.unfinished(db, monitor.id)):
                return
        time.sleep(_POLL_SECONDS)
    raise StorageError("A run still has the monitor. The request to forget is recorded, and a run will carry it out.")


def _ids(given: Ids, argument: str) -> list[str]:
    ids = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    for one in ids:
        if isinstance(one, bool) or not isinstance(one, str | int) or not str(one).strip():
            raise ConfigError(f"{argument} must be an id or a list of ids, and {one!r:.60} is none.")
    return list(dict.fromkeys(storable_text(str(one).strip()) for one in ids))
