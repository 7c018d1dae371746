"""Work between runs: masking and forwarding inboxes, and the upkeep of monitors that are paused or deleted."""

import logging
import threading
from collections.abc import Callable

import sqlalchemy as sa

from monitor.alerts.record import open_incidents
from monitor.common.inbox import Inbox, endpoints
from monitor.common.shared_storage import open_inbox, shared_inbox
from monitor.errors import MonitorError, StorageError
from monitor.pipeline.context import Run
from monitor.pipeline.supervision import Supervisor, wind_down_if_idle
from monitor.pipeline.upkeep import expire, finish_erasures, sweep_is_due, tidy
from monitor.privacy.redact import Redactor, redactor_for
from monitor.registry import forgotten, leases, monitors, outbox, selections
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport
from monitor.sources.inbox import is_masked, mask_inbox

log = logging.getLogger(__name__)


def tidy_idle_monitors(registry: Registry) -> None:
    with registry.read() as db:
        due = [each for each in monitors.all_monitors(db, with_deleted=True) if not each.active and _has_work(db, each)]
    for monitor in due:
        between_runs(registry, monitor, wind_down_if_idle, prepare_inbox, finish_erasures, _sweep)


def between_runs(registry: Registry, monitor: StoredMonitor, *steps: Callable[[Run], object]) -> None:
    """Take these steps, unless a run has the monitor. One that fails is logged, and stops no other."""
    report = RefreshReport(monitor.endpoint_name)
    try:
        with leases.hold(registry, monitor.id) as lease:
            if lease:
                run = Run(lease, monitor, report, threading.Event(), lambda _: None)
                run.reload()
                for step in steps:
                    Supervisor(run).guard(step, run)
    except MonitorError as error:
        report.add_problem(error.problem)
    for problem in report.problems:
        log.warning("%s: %s", monitor.endpoint_name, problem)


def _sweep(run: Run) -> None:
    if sweep_is_due(run.monitor):
        expire(run)
        tidy(run)


def _has_work(db: sa.Connection, monitor: StoredMonitor) -> bool:
    left_over = (forgotten.unfinished, open_incidents, outbox.undelivered, selections.cancelled)
    return sweep_is_due(monitor) or bool(monitor.config.redact) or any(find(db, monitor.id) for find in left_over)


def prepare_inbox(run: Run) -> None:
    """Mask the inbox and upload it. Not to be called while the run reads the inbox: a masked file is renamed."""
    home, name = run.lease.registry.home, run.monitor.endpoint_name
    redactor = redactor_for(run.monitor.config.redact)
    if redactor:
        mask_inbox(open_inbox(home, name), redactor, run.stop.is_set)
    _forward(run.lease.registry, name, redactor, run.stop.is_set)


def prepare_local_inboxes(registry: Registry, interrupted: Callable[[], bool] = lambda: False) -> None:
    """Mask or upload each inbox on this machine, whatever the state of its monitor. One failure stops no other."""
    failures = []
    for name in endpoints(registry.home, except_folders=set()):
        try:
            _prepare_local_inbox(registry, name, interrupted)
        except (MonitorError, OSError) as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise StorageError(" ".join(failures))


def _prepare_local_inbox(registry: Registry, name: str, interrupted: Callable[[], bool]) -> None:
    local = Inbox(registry.home, name)
    local.remove_abandoned_files()
    with registry.read() as db:
        monitor = monitors.find(db, name)
    redactor = redactor_for(monitor.config.redact) if monitor else None
    if shared_inbox(registry.home, name):
        _forward(registry, name, redactor, interrupted)
    elif monitor and redactor and not all(is_masked(file, redactor) for file in local.files()):
        with leases.hold(registry, monitor.id) as lease:
            if lease:  # otherwise the holder is a run, which masks them itself
                mask_inbox(local, redactor, interrupted)


def _forward(registry: Registry, name: str, redactor: Redactor | None, interrupted: Callable[[], bool]) -> None:
    """Move this machine's inbox to S3, if runs read that. None then reads the local one, so it needs no lease."""
    if shared := shared_inbox(registry.home, name):
        local = Inbox(registry.home, name)
        if redactor:
            mask_inbox(local, redactor, interrupted)
        shared.take_over(file for file in local.files() if not redactor or is_masked(file, redactor))
