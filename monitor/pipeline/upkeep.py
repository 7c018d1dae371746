"""Removing what has expired, was forgotten or is no longer needed, and keeping the tables quick to read."""

import shutil
import time
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta

from monitor.common import clock
from monitor.common.inbox import arrival_ns
from monitor.common.shared_storage import all_inboxes
from monitor.errors import PublishError
from monitor.pipeline.context import Run
from monitor.pipeline.publish import failure_as_problem, publish, remove_before, remove_rows
from monitor.pipeline.remapping import finish_move
from monitor.registry import feedback, forgotten, items, pruning, publishing, runs
from monitor.registry.evaluations import recount
from monitor.registry.forgotten import Erasure
from monitor.registry.monitors import StoredMonitor
from monitor.sampling.selection import id_hash
from monitor.sources.inbox import erase_traces, traces_of_sessions
from monitor.traces.merge import names_to_bar
from monitor.warehouse import upkeep as tables
from monitor.warehouse.table import READER_GRACE_HOURS
from monitor.warehouse.writer import namesake_ids, stored_traces

SWEEP_INTERVAL = timedelta(hours=6)
INBOX_OF_A_DELETED_MONITOR = timedelta(days=7)  # long enough to create it again


def expire(run: Run) -> None:
    """Hide the days that are too old by the clock, and show again any that a wrong clock had hidden.

    It comes before anything is judged or published, so that no expired request is.
    """
    finish_move(run)  # for a monitor that was paused after a run was killed in it
    kept_since = run.monitor.config.kept_since(max(run.sure_now, clock.now()))
    first_day = kept_since.date() if kept_since else date.min
    requests, assessments = run.store.requests, run.store.assessments
    # A request is never shown without its verdicts, or it would be judged again.
    if first_day > min(requests.first_day, assessments.first_day):
        shown = len(requests.files)
        for table in (requests, assessments):
            table.start_at(max(first_day, table.first_day), run.lease.renew)
        if len(requests.files) < shown:
            _unpublish_expired(run)
    if first_day < max(requests.first_day, assessments.first_day):
        _bring_back(run, first_day)


def _bring_back(run: Run, first_day: date) -> None:
    requests = run.store.requests
    returning = any(file.day >= first_day for file in requests.expired_files)
    if returning:
        with run.lease.write() as db:
            run.note(db, judged_through=0)  # some may still wait for the judge
            publishing.note(db, run.monitor.id, progress=None)
    for table in (run.store.assessments, requests):
        table.start_at(first_day, run.lease.renew)
    while returning and not run.monitor.active and publish(run) and not run.interrupted():
        pass  # no refresh would do it


def tidy(run: Run) -> None:
    """Merge small files, and every few hours delete what has expired or is no longer needed."""
    for table in run.store.tables:
        tables.compact(table, run.lease.renew)
    if sweep_is_due(run.monitor):
        _prune(run)
        _remove_abandoned_spills(run)
        for table in run.store.tables:
            table.vacuum()
        run.store.ids.update(before=(clock.now() - timedelta(days=1)).date())
        with run.lease.write() as db:
            run.note(db, vacuumed_at=clock.now())


def sweep_is_due(monitor: StoredMonitor) -> bool:
    return abs(clock.now() - (monitor.vacuumed_at or monitor.created_at)) > SWEEP_INTERVAL


def _prune(run: Run) -> None:
    now = run.sure_now - 2 * run.longest_step  # a short jump looks like an ordinary step
    with run.lease.write() as db:
        pruning.prune_history(db, run.monitor.id, now)
    if kept_since := run.monitor.config.kept_since(now):
        _delete_expired(run, kept_since)
        _unpublish_expired(run)
    if run.monitor.deleted:
        _clear_inbox(run, now - INBOX_OF_A_DELETED_MONITOR)


def _delete_expired(run: Run, kept_since: datetime) -> None:
    monitor_id = run.monitor.id
    for table in run.store.tables:
        table.delete_retired_files(before=kept_since.date())  # first, so that a query has until the next sweep
        tables.drop_days_before(table, kept_since.date(), run.lease.renew)
    with run.lease.registry.read() as db:
        rated = {id_hash(request_id): request_id for request_id, _, _ in feedback.ratings(db, monitor_id)}
        failing = runs.failing_rows(db, monitor_id)
    gone, first = tables.missing(run.store, {*rated, *failing}), tables.first_arrival(run.store)
    with run.lease.write() as db:
        pruning.remove_notes_on(db, monitor_id, [rated[hashed] for hashed in gone & rated.keys()], gone)
        pruning.prune_selections(db, monitor_id, first)
        pruning.expire_text(db, monitor_id, kept_since)
    _clear_inbox(run, kept_since)


def _unpublish_expired(run: Run) -> None:
    with failure_as_problem(run, "Expired requests stay in the published table until a run reaches it."):
        remove_before(run.lease, run.monitor, clock.start_of(run.store.requests.first_day))


def _clear_inbox(run: Run, before: datetime) -> None:
    """Delete old files from the inbox of a paused or deleted monitor. An active monitor's runs empty it."""
    if not run.monitor.active:
        inboxes = all_inboxes(run.lease.registry.home, run.monitor.endpoint_name)
        for file in (file for inbox in inboxes for file in inbox.files()):
            if arrival_ns(file) < before.timestamp() * 1e9:
                file.unlink(missing_ok=True)


def _remove_abandoned_spills(run: Run) -> None:
    """Delete the folders into which DuckDB spilled for a query that was killed."""
    for folder in run.lease.registry.home.glob("spill-*"):
        with suppress(FileNotFoundError):
            if time.time() - folder.stat().st_mtime > READER_GRACE_HOURS * 3600:
                shutil.rmtree(folder)


def finish_erasures(run: Run) -> bool:
    """Erase what users asked to forget. True if there was any, which outdates whatever the run had read ahead."""
    with run.lease.registry.read() as db:
        due = forgotten.unfinished(db, run.monitor.id)
    for erasure in due:
        with failure_as_problem(run, "Forgotten requests stay in the published table until a run reaches it."):
            _erase(run, erasure)
    return bool(due)


def _erase(run: Run, erasure: Erasure) -> None:
    if erasure.request_ids or erasure.session_ids:
        erasure = _with_all_requests(run, erasure)
        _erase_from_registry(run, erasure)  # first, since quotes are found by the text in the tables
        tables.erase(run.store, erasure.request_ids, erasure.session_ids, run.lease.renew)
        for inbox in all_inboxes(run.lease.registry.home, run.monitor.endpoint_name):
            erase_traces(inbox, set(erasure.request_ids))
        try:
            remove_rows(run.lease, run.monitor, erasure.request_ids)
        except PublishError:
            pruning.wipe_deleted_rows(run.lease.registry)
            raise
        with run.lease.write() as db:
            forgotten.save(db, replace(erasure, request_ids=[], session_ids=[]))
    pruning.wipe_deleted_rows(run.lease.registry)
    with run.lease.write() as db:
        forgotten.finish(db, erasure)


def _with_all_requests(run: Run, erasure: Erasure) -> Erasure:
    """The erasure with every request of its ids and sessions, saved: once the rows are gone, nothing else says."""
    ids = {*erasure.request_ids, *namesake_ids(run.store, erasure.request_ids)}
    if erasure.session_ids:
        ids.update(tables.stored_ids(run.store, (), erasure.session_ids))
        for inbox in all_inboxes(run.lease.registry.home, run.monitor.endpoint_name):
            ids |= traces_of_sessions(inbox, erasure.session_ids)
    erasure = replace(erasure, request_ids=sorted(ids))
    other_names = [name for trace in stored_traces(run.store, ids).values() for name in names_to_bar(trace)]
    with run.lease.write() as db:
        forgotten.bar(db, run.monitor.id, "request", [*ids, *other_names])
        forgotten.save(db, erasure)
    return erasure


def _erase_from_registry(run: Run, erasure: Erasure) -> None:
    monitor, ids = run.monitor, erasure.request_ids
    with run.lease.registry.read() as db:
        lines = forgotten.quotable_lines(db, monitor.id)
    quoting = forgotten.lines_quoting(lines, tables.stored_texts(run.store, ids))
    with run.lease.write() as db:
        forgotten.blank_quotes(db, monitor.id, quoting)
        pruning.remove_notes_on(db, monitor.id, ids, list(map(id_hash, ids)))
        if items.forget(db, monitor.endpoint_name, ids, erasure.session_ids):
            recount(db)
