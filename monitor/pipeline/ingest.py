"""From a source's slices to stored rows. One thread reads ahead while another commits."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import chain
from typing import Any

from monitor import clock, secrets
from monitor.collector import collecting_seldom
from monitor.pipeline.admission import Admission
from monitor.pipeline.run import Run
from monitor.problems import Cause, Problem
from monitor.registry import intake, runs
from monitor.shared_storage import forward_inboxes, open_inbox
from monitor.sources.inbox import read_inbox
from monitor.sources.kinds import read_source
from monitor.sources.slices import Context, Found, Slice
from monitor.warehouse.intake import add_requests, have_ended, stored_traces

BAD_ROWS_THAT_MEAN_A_NEW_LAYOUT = 10
_NO_ROW_READ = Cause("source", "No row of the source could be read.")


class Ingest:
    """Reads on from round to round of one run."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._slices: Iterator[Slice] | None = None
        self._settings: dict[str, Any] | None = None
        self._admission = Admission(run)
        self._from_the_start = False
        self._why_empty: str | None = None
        with run.lease.registry.read() as db:  # a clock that is set back must not put new rows in the future
            self._latest_run_at = runs.latest_start(db, run.monitor.id) or clock.now()
        if run.monitor.first_run_at is None:
            with run.lease.write() as db:
                run.note(db, first_run_at=clock.now())

    def advance(self, seconds: float) -> bool:
        """Store what is new, for about this long. True if that was all."""
        run, deadline = self._run, time.monotonic() + seconds
        if self._slices is None or self._settings != self._source_settings():
            self._slices = self._open()
        with collecting_seldom(), ThreadPoolExecutor(1, "commit") as committer:
            committing: Future[None] | None = None
            finished = True
            for piece in self._slices:
                if committing:
                    committing.result()
                committing = committer.submit(self._commit, piece)
                if piece.is_full() and (time.monotonic() > deadline or run.interrupted()):
                    finished = False
                    break
            if committing:
                committing.result()
        if finished:
            self._slices = None
            self._refuse_an_empty_success()
        return finished

    def _source_settings(self) -> dict[str, Any]:
        config = self._run.monitor.config
        return {
            # Those of a source that was taken away are kept: they say how the stored rows were read.
            **(config.source.model_dump(mode="json") if config.source else self._run.monitor.cursors_for or {}),
            "lookback_days": config.lookback_days,
        }

    def _open(self) -> Iterator[Slice]:
        run, monitor = self._run, self._run.monitor
        self._settings = self._source_settings()
        if monitor.cursors_for != self._settings:
            # Read everything again: rows that were bad or too old may now be good, and ids keep the others single.
            same_place = (monitor.cursors_for or {}).get("url") == self._settings.get("url")
            with run.lease.write() as db:
                intake.start_over(db, monitor.id, retry_bad_rows=same_place)
                run.note(db, cursors_for=self._settings)
            self._from_the_start = True
        with run.lease.registry.read() as db:
            saved = intake.load_cursors(db, monitor.id)
        cursors = {secrets.revealed(key, self._settings.get("url", "")): state for key, state in saved.items()}
        home, earliest = run.lease.registry.home, self._earliest()
        context = Context(
            home,
            cursors,
            monitor.config.prices,
            earliest=max(earliest, run.kept_since or earliest),
            stored=partial(stored_traces, run.store),
            spread=run.engine.spread,
            masked=self._admission.masked_spans,
            ended=partial(have_ended, run.store),
            lookback=timedelta(days=monitor.config.lookback_days),
        )
        forward_inboxes(home)
        inbox = read_inbox(open_inbox(home, monitor.endpoint_name), context)
        return chain(inbox, read_source(monitor.config.source, context)) if monitor.config.source else inbox

    def _earliest(self) -> datetime:
        monitor = self._run.monitor
        return min(monitor.first_run_at or clock.now(), clock.now()) - timedelta(days=monitor.config.lookback_days)

    def _commit(self, piece: Slice) -> None:
        run, report = self._run, self._run.report
        self._admission.screen(piece)
        found = self._within_time(piece)
        screen = run.monitor.config.sampling == "risk"
        traces = [row.trace for row in found]
        stored = add_requests(run.store, traces, run.lease.renew, screen=screen, mask=self._admission.masked)
        for position, reason in stored.refused.items():
            row = found[position]
            piece.set_aside(row.file, row.line, reason, row.excerpt)
        url = run.monitor.config.source.url if run.monitor.config.source else ""
        if piece.bad_rows or piece.cursors:
            cursors = {secrets.hidden(key, url): state for key, state in piece.cursors.items()}
            with run.lease.write() as db:
                bad_rows = intake.put_aside(db, run.monitor.id, self._admission.bad_rows(piece.bad_rows))
                intake.save_cursors(db, run.monitor.id, cursors)
            if bad_rows and not report.set_aside:
                report.add_note(f"Set aside: {bad_rows[0]}. All such rows are in the table set_aside_rows.")
            report.set_aside += len(bad_rows)
        if piece.when_stored:
            piece.when_stored()
        report.ingested += stored.added
        report.replaced += stored.replaced
        report.duplicates += stored.duplicates
        report.too_old += piece.too_old
        if stored.added and not piece.pushed and not any(row.trace.has_reply or row.trace.error for row in found):
            report.add_note("No new row had a response. If its column has an unusual name, give it in source.columns.")
        self._why_empty = secrets.scrub(piece.why_empty, url) if piece.why_empty else self._why_empty
        for problem in piece.problems:
            report.add_problem(replace(problem, detail=secrets.scrub(problem.detail, url)))
        for note in piece.notes:
            report.add_note(secrets.scrub(note, url))
        run.on_progress(report)

    def _within_time(self, piece: Slice) -> list[Found]:
        now = clock.now()
        piece.keep_within(self._earliest(), max(now, self._latest_run_at))
        if untimed := [row for row in piece.found if row.trace.timestamp is None]:
            self._run.report.add_note(
                f"Rows of {untimed[-1].file} have no time, so they are dated by their arrival. "
                "If the column has an unusual name, give it in source.columns of a monitor with a new name."
            )
        for row in untimed:
            row.trace.timestamp = now
        return piece.found

    def _refuse_an_empty_success(self) -> None:
        run, report = self._run, self._run.report
        empty = not run.store.requests.files
        if report.ingested or report.replaced or report.duplicates:
            return
        if report.too_old:
            if empty:
                limits = {key: getattr(run.monitor.config, key) for key in ("lookback_days", "retention_days")}
                days, key = min((days, key) for key, days in limits.items() if days)
                report.add_note(f"Every row is older than the {days:g} days of {key}; raise it to take them.")
            return
        if empty and self._why_empty:
            report.add_problem(Problem(_NO_ROW_READ, self._why_empty))
        if empty or report.set_aside >= (1 if self._from_the_start else BAD_ROWS_THAT_MEAN_A_NEW_LAYOUT):
            with run.lease.registry.read() as db:
                if example := intake.latest_set_aside(db, run.monitor.id):
                    detail = f"No {'' if empty else 'new '}row of the source could be read. {example}."
                    report.add_problem(Problem(_NO_ROW_READ, detail))
        if empty and report.ok and run.monitor.config.source:
            report.add_note("The source has no rows yet.")
