"""Winding up cancelled backfills: their batches are stopped, and their rates become those that they reached.

A backfill works day by day. Left at its full rate, a day that it never came to would weigh too little in every rate.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import groupby
from operator import itemgetter

from monitor.common import clock
from monitor.errors import Cause, Problem
from monitor.judges import batches as service
from monitor.judges.batches import Intent
from monitor.judges.llm.providers import BatchError
from monitor.pipeline.context import Run
from monitor.registry import batches, selections
from monitor.registry.batches import OpenBatch
from monitor.sampling.selection import Selection
from monitor.warehouse.duckdb import literal, scan
from monitor.warehouse.queue import Queue
from monitor.warehouse.schema import ASSESSMENTS, REQUESTS
from monitor.warehouse.store import Store
from monitor.warehouse.views.selected import JUDGEABLE, probability

_NOT_STOPPED = Cause(None, "A batch of a cancelled backfill cannot be stopped yet; the next run tries again.")


def wind_up_backfills(run: Run) -> None:
    """Wind up the cancelled backfills. Each run repeats it until the last batch with their rows is collected."""
    with run.lease.registry.read() as db:
        cancelled = selections.cancelled(db, run.monitor.id)
        sent = batches.open_batches(db, run.monitor.id) if cancelled else []
    if not cancelled:
        return
    queue = run.queue()
    theirs = [batch for batch in sent if _holds_rows(batch, replace(queue, selections=cancelled))]
    reached, others = list[Selection](), [each for each in queue.selections if each.status != "cancelled"]
    for backfill in cancelled:
        reached += _as_reached(run.store, backfill, [*others, *reached])
    with run.lease.write() as db:
        if selections.cancelled(db, run.monitor.id) == cancelled:  # or another was cancelled meanwhile
            pieces = [replace(each, status="cancelled" if theirs else "ended") for each in reached]
            selections.replace_cancelled(db, run.monitor.id, pieces)
    for batch in theirs:
        if batch.batch_id and (run.monitor.deleted or not replace(queue, only=batch.id_hashes).count()):
            try:
                service.cancel(Intent.model_validate(batch.intent), batch.batch_id)
            except BatchError as error:
                run.report.add_problem(Problem(_NOT_STOPPED, f"{_NOT_STOPPED.summary} {error}"))
                return


def _holds_rows(batch: OpenBatch, queue: Queue) -> bool:
    return bool(queue.of_batch(batch.id_hashes, Intent.model_validate(batch.intent).check_sets).count())


def _as_reached(store: Store, backfill: Selection, others: Sequence[Selection]) -> list[Selection]:
    """The backfill in pieces: one for each stretch of days, and each set of checks, that reached one rate."""
    checks_by_stretches = defaultdict(list)
    for check, rubric in zip(backfill.checks, backfill.rubrics, strict=True):
        checks_by_stretches[_stretches(store, backfill, others, check)].append((check, rubric))
    pieces = []
    for stretches, alike in checks_by_stretches.items():
        checks, rubrics = zip(*alike, strict=True)
        edges = [backfill.since, *(start for start, _ in stretches[1:]), backfill.before]
        pieces += [
            replace(backfill, checks=checks, rubrics=rubrics, rate=rate, since=since, before=before)
            for (_, rate), since, before in zip(stretches, edges, edges[1:], strict=False)
        ]
    return pieces


def _stretches(
    store: Store, backfill: Selection, others: Sequence[Selection], check: str
) -> tuple[tuple[datetime | None, float], ...]:
    """Each stretch of days as its start and rate. A day's rate is the one that adds as many rows as were judged."""
    wanted = probability([replace(backfill, rate=backfill.wanted_rate)], check)
    days = store.rows(f"""
        SELECT date, CASE WHEN count(judged) = 0 THEN 0
            ELSE coalesce(list_sort(list(sampling_key))[count(judged) + 1], any_value(wanted)) END AS rate
        FROM (
            SELECT request_id, revision, date, sampling_key, {wanted} AS wanted
            FROM {scan(store.requests.stored_files, REQUESTS)}
            WHERE {JUDGEABLE} AND sampling_key < wanted AND sampling_key >= {probability(others, check)}
        ) LEFT JOIN (
            SELECT DISTINCT request_id, revision, true AS judged
            FROM {scan(store.assessments.stored_files, ASSESSMENTS)} WHERE lower(metric) = lower({literal(check)})
        ) USING (request_id, revision)
        GROUP BY date ORDER BY date""")
    starts = tuple((clock.start_of(next(same)[0]), rate) for rate, same in groupby(days, key=itemgetter(1)))
    return starts or ((None, 0.0),)
