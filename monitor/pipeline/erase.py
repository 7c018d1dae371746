"""Carrying out `forget`. Each step can be repeated, so whoever next holds the lease finishes what a crash left."""

from dataclasses import replace

from monitor.common.shared_storage import all_inboxes
from monitor.errors import Problem, PublishError
from monitor.pipeline.publish import remove_rows
from monitor.pipeline.run import Run
from monitor.registry import forgotten, items, pruning
from monitor.registry.evaluations import recount
from monitor.registry.forgotten import Erasure
from monitor.sampling.selection import id_hash
from monitor.sources.inbox import erase_traces, traces_of_sessions
from monitor.traces.merge import names_to_bar
from monitor.warehouse import upkeep as tables
from monitor.warehouse.writer import namesake_ids, stored_traces


def finish_erasures(run: Run) -> bool:
    """True if there was one, which makes whatever the run had read ahead out of date."""
    with run.lease.registry.read() as db:
        due = forgotten.unfinished(db, run.monitor.id)
    for erasure in due:
        try:
            _erase(run, erasure)
        except PublishError as error:
            detail = f"{error} Forgotten requests stay in the published table until a run reaches it."
            run.report.add_problem(Problem(error.cause, detail))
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
    """Written down, because once their rows are gone nothing else says which requests an id or a session had."""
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
