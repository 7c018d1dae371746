"""Keeping the tables quick to read, and everything free of what has expired or is no longer needed."""

import shutil
import time
from contextlib import suppress
from datetime import datetime, timedelta

from monitor import clock
from monitor.errors import PublishError
from monitor.inbox import arrival_ns
from monitor.pipeline.publish import remove_before
from monitor.pipeline.run import Run
from monitor.problems import Problem
from monitor.registry import feedback, pruning, runs
from monitor.registry.monitors import StoredMonitor
from monitor.sampling import id_hash
from monitor.shared_storage import all_inboxes
from monitor.warehouse.table import READER_GRACE_HOURS
from monitor.warehouse.upkeep import compact, drop_days_before, first_arrival, missing

SWEEP_INTERVAL = timedelta(hours=6)
INBOX_OF_A_DELETED_MONITOR = timedelta(days=7)  # long enough to create it again


def expire(run: Run) -> None:
    """Before anything is judged or published, so that no expired request is."""
    if kept_since := run.kept_since:
        tables = (run.store.requests, run.store.assessments)
        if sum(drop_days_before(table, kept_since.date(), run.lease.renew) for table in tables):
            _prune(run)


def tidy(run: Run) -> None:
    tables = (run.store.requests, run.store.assessments)
    for table in tables:
        compact(table, run.lease.renew)
    if sweep_is_due(run.monitor):
        _prune(run)
        _remove_abandoned_spills(run)
        for table in tables:
            table.vacuum()
        run.store.ids.update(before=(clock.now() - timedelta(days=1)).date())
        with run.lease.write() as db:
            run.note(db, vacuumed_at=clock.now())


def sweep_is_due(monitor: StoredMonitor) -> bool:
    return abs(clock.now() - (monitor.vacuumed_at or monitor.created_at)) > SWEEP_INTERVAL


def _prune(run: Run) -> None:
    now = run.believed_now
    with run.lease.write() as db:
        pruning.prune_history(db, run.monitor.id, now)
    if kept_since := run.kept_since:
        _follow_retention(run, kept_since)
    if run.monitor.deleted:
        _clear_inbox(run, now - INBOX_OF_A_DELETED_MONITOR)


def _follow_retention(run: Run, kept_since: datetime) -> None:
    monitor_id = run.monitor.id
    with run.lease.registry.read() as db:
        rated = {id_hash(request_id): request_id for request_id, _, _ in feedback.ratings(db, monitor_id)}
        failing = runs.failing_rows(db, monitor_id)
    gone, first = missing(run.store, {*rated, *failing}), first_arrival(run.store)
    with run.lease.write() as db:
        pruning.remove_notes_on(db, monitor_id, [rated[hashed] for hashed in gone & rated.keys()], gone)
        pruning.prune_selections(db, monitor_id, first)
        pruning.expire_text(db, monitor_id, kept_since)
    _clear_inbox(run, kept_since)
    try:
        remove_before(run.lease, run.monitor, kept_since)
    except PublishError as error:
        detail = f"{error} Expired requests stay in the published table until a run reaches it."
        run.report.add_problem(Problem(error.cause, detail))


def _clear_inbox(run: Run, before: datetime) -> None:
    """An active monitor's runs empty its inbox themselves."""
    if not run.monitor.active:
        inboxes = all_inboxes(run.lease.registry.home, run.monitor.endpoint_name)
        for file in (file for inbox in inboxes for file in inbox.files()):
            if arrival_ns(file) < before.timestamp() * 1e9:
                file.unlink(missing_ok=True)


def _remove_abandoned_spills(run: Run) -> None:
    """A query that is killed leaves what it had moved out of memory."""
    for folder in run.lease.registry.home.glob("spill-*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > READER_GRACE_HOURS * 3600:
                shutil.rmtree(folder)
