"""Ingesting: reading a source's slices and storing their rows. One thread reads ahead while another commits."""

import time
import zlib
from collections.abc import Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from functools import lru_cache, partial
from itertools import chain, groupby
from typing import Any

from monitor.common import clock, secrets
from monitor.common.process_state import collecting_seldom, result_of
from monitor.common.shared_storage import open_inbox
from monitor.config.source import SourceConfig
from monitor.errors import Cause, Problem
from monitor.pipeline.context import Run
from monitor.pipeline.remapping import follow_remapping, is_forgotten
from monitor.pipeline.row_watch import RowWatch
from monitor.privacy.redact import Redactor, redactor_for
from monitor.registry import forgotten, runs, source_state
from monitor.registry.source_state import BadRow
from monitor.sampling.selection import id_hash
from monitor.sources.base import CLOCK_SKEW, Context, Found, Slice
from monitor.sources.files.cursors import log_name
from monitor.sources.inbox import read_inbox
from monitor.sources.kinds import read_source
from monitor.traces.cells.jsontext import to_json
from monitor.traces.model import Trace
from monitor.traces.spans.span import Span
from monitor.traces.spans.stored import spans_of
from monitor.warehouse.copies import originals
from monitor.warehouse.writer import WriteCounts, add_requests, have_ended, stored_times, traces_logged_as

FIRST_ROUND_SECONDS, ROUND_SECONDS = 5.0, 60.0  # the first is short, so that first verdicts come soon
_NO_ROW_READ = Cause("source", "No row of the source could be read.")


class Ingest:
    """A run's reading of its inbox and source, which each round takes up where the last one stopped."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.has_more = False
        self._seconds = FIRST_ROUND_SECONDS
        self._slices: Iterator[Slice] | None = None
        self._settings: dict[str, Any] | None = None
        self._watch = RowWatch()
        self._from_the_start = self._any_readable = False
        self._table_version = 0  # when this reading began
        self._why_empty: str | None = None
        with run.lease.registry.read() as db:  # a clock that is set back must not put new rows in the future
            self._latest_run_at = runs.latest_start(db, run.monitor.id) or clock.now()
        if run.monitor.first_run_at is None:
            with run.lease.write() as db:
                run.note(db, first_run_at=clock.now())

    def advance(self) -> bool:
        """Store what is new, for one round. True if there is more."""
        run, deadline = self._run, time.monotonic() + self._seconds
        self._seconds, self.has_more = ROUND_SECONDS, False
        if self._slices is None or self._settings != self._source_settings():
            self._slices = self._open()
        with collecting_seldom(), ThreadPoolExecutor(1, "commit") as committer:
            committing: Future[None] | None = None
            has_more = False
            for piece in self._slices:
                if committing:
                    result_of(committing)
                committing = committer.submit(self._commit, piece)
                if has_more := piece.is_full() and (time.monotonic() > deadline or run.interrupted()):
                    break
            if committing:
                result_of(committing)
        if not has_more:
            self._slices = None
            self._report_faulty_shares()
            self._explain_if_nothing_was_read()
        self.has_more = has_more
        return has_more

    def _source_settings(self) -> dict[str, Any]:
        config, earlier = self._run.monitor.config, self._run.monitor.cursors_for or {}
        return {
            # Those of a source that was taken away are kept: they say how the stored rows were read.
            **(config.source.model_dump(mode="json") if config.source else _with_defaults(earlier)),
            "lookback_days": config.lookback_days,
        }

    def _open(self) -> Iterator[Slice]:
        follow_remapping(self._run)
        self._privacy = _PrivacyFilter(self._run)  # only now: a remapping may bar forgotten requests by more names
        run, monitor = self._run, self._run.monitor
        self._settings = self._source_settings()
        if _with_defaults(monitor.cursors_for or {}) != self._settings:
            # Read everything again: rows that were bad or too old may now be good, and ids keep the others single.
            same_place = (monitor.cursors_for or {}).get("url") == self._settings.get("url")
            with run.lease.write() as db:
                source_state.start_over(db, monitor.id, retry_bad_rows=same_place)
                run.note(db, cursors_for=self._settings)
            self._from_the_start = True
        with run.lease.registry.read() as db:
            saved = source_state.load_cursors(db, monitor.id)
        self._watch, self._table_version = RowWatch(), run.store.requests.version
        cursors = {secrets.revealed(key, self._settings.get("url", "")): state for key, state in saved.items()}
        home, earliest = run.lease.registry.home, self._earliest()
        context = Context(
            home,
            cursors,
            monitor.config.prices,
            earliest=max(earliest, run.kept_since or earliest),
            stored=partial(stored_times, run.store),
            logged_as=partial(traces_logged_as, run.store),
            spread=run.engine.spread,
            masked=self._privacy.masked_spans,
            ended=partial(have_ended, run.store),
            lookback=timedelta(days=monitor.config.lookback_days),
        )
        inbox = read_inbox(open_inbox(home, monitor.endpoint_name), context)
        source = read_source(monitor.config.source, context) if monitor.config.source else ()
        return chain(inbox, source, self._held_rows_now_due())

    def _held_rows_now_due(self) -> Iterator[Slice]:
        """Rows that were held as dated in the future. They come last, so that a time corrected in the source wins."""
        run, after = self._run, ""
        while True:
            with run.lease.registry.read() as db:
                due = source_state.held_rows(db, run.monitor.id, after=after, due_by=self._now() + CLOCK_SKEW)
            if not due:
                return
            found = [Found(row.held, row.file, row.line) for row in due.values() if row.held]
            files, after = {row.file for row in found}, max(due)
            yield Slice(found, rows_read=len(found), reread=files, pushed=True, when_stored=partial(self._release, due))

    def _release(self, digests: Collection[str]) -> None:
        with self._run.lease.write() as db:
            source_state.remove_set_aside(db, self._run.monitor.id, digests)

    def _now(self) -> datetime:
        return max(clock.now(), self._latest_run_at)

    def _earliest(self) -> datetime:
        monitor = self._run.monitor
        return min(monitor.first_run_at or clock.now(), clock.now()) - timedelta(days=monitor.config.lookback_days)

    def _commit(self, piece: Slice) -> None:
        run, report, url = self._run, self._run.report, (self._settings or {}).get("url", "")
        if run.monitor.config.redact:  # the originals may have been stored before it was set
            self._give_copies_their_ids(piece)
        self._privacy.screen(piece)
        self._keep_within_time(piece)
        self._give_copies_their_ids(piece)
        stored = add_requests(
            run.store,
            [row.trace for row in piece.found],
            run.lease.renew,
            undated={position for position, row in enumerate(piece.found) if not row.dated},
            logs=[_log_number(row.file) for row in piece.found],
            screen=run.monitor.config.sampling == "risk",
            mask=self._privacy.masked,
        )
        bad_rows = []
        if piece.bad_rows or piece.cursors:
            cursors = {secrets.hidden(key, url): state for key, state in piece.cursors.items()}
            with run.lease.write() as db:
                bad_rows = source_state.put_aside(db, run.monitor.id, self._privacy.bad_rows(piece.bad_rows))
                source_state.save_cursors(db, run.monitor.id, cursors)
        if piece.when_stored:
            piece.when_stored()
        self._watch.count([] if piece.pushed else stored.added, bad_rows, self._now())
        self._report(piece, stored, bad_rows, url)
        run.on_progress(report)

    def _keep_within_time(self, piece: Slice) -> None:
        piece.keep_within(self._earliest(), self._now())
        if untimed := [row for row in piece.found if row.trace.timestamp is None]:
            self._run.report.add_note(
                f"Rows of {untimed[-1].file} have no time, so they are dated by their arrival. "
                "If the column has an unusual name, give it in source.columns."
            )
        now = clock.now()
        for row in untimed:
            row.trace.timestamp = now

    def _give_copies_their_ids(self, piece: Slice) -> None:
        for file, group in groupby(piece.found, lambda row: row.file):
            if file not in piece.reread:
                continue
            rows = list(group)
            undated = {position for position, row in enumerate(rows) if not row.dated}
            copies = originals(self._run.store, [row.trace for row in rows], undated, self._table_version)
            for position, request_id in copies.items():
                rows[position].trace.request_id = request_id

    def _report(self, piece: Slice, stored: WriteCounts, bad_rows: list[BadRow], url: str) -> None:
        report = self._run.report
        if bad_rows and not report.set_aside:
            report.add_note(f"Set aside: {bad_rows[0]}. All such rows are in the table set_aside_rows.")
        report.read += piece.rows_read
        report.ingested += len(stored.added)
        report.replaced += stored.replaced
        report.duplicates += stored.duplicates + len(piece.bad_rows) - len(bad_rows)
        report.too_old += piece.too_old
        report.set_aside += len(bad_rows)
        self._any_readable = self._any_readable or bool(piece.found)
        if stored.renamed:
            report.add_note("Some requests came with the id of another. Each is stored under that id and a ~suffix.")
        if stored.added and not (piece.pushed or any(row.trace.has_reply or row.trace.error for row in piece.found)):
            report.add_note("No new row had a response. If its column has an unusual name, give it in source.columns.")
        self._why_empty = secrets.scrub(piece.why_empty, url) if piece.why_empty else self._why_empty
        for problem in piece.problems:
            report.add_problem(replace(problem, detail=secrets.scrub(problem.detail, url)))
        for note in piece.notes:
            report.add_note(secrets.scrub(note, url))

    def _report_faulty_shares(self) -> None:
        run = self._run
        with run.lease.write() as db:
            tallies = self._watch.conclude(source_state.load_tallies(db, run.monitor.id), clock.now())
            source_state.save_tallies(db, run.monitor.id, tallies)
        for problem in self._watch.problems():
            run.report.add_problem(problem)

    def _explain_if_nothing_was_read(self) -> None:
        run, report = self._run, self._run.report
        empty = not run.store.requests.stored_files
        if self._any_readable:
            return
        if report.too_old:
            if empty:
                limits = {key: getattr(run.monitor.config, key) for key in ("lookback_days", "retention_days")}
                days, key = min((days, key) for key, days in limits.items() if days)
                report.add_note(f"Every row is older than the {days:g} days of {key}; raise it to take them.")
            return
        if empty and self._why_empty:
            report.add_problem(Problem(_NO_ROW_READ, self._why_empty))
        if empty or (report.set_aside and self._from_the_start):
            with run.lease.registry.read() as db:
                if example := source_state.latest_set_aside(db, run.monitor.id):
                    detail = f"No {'' if empty else 'new '}row of the source could be read. {example}."
                    report.add_problem(Problem(_NO_ROW_READ, detail))
        if empty and report.ok and run.monitor.config.source:
            report.add_note("The source has no rows yet.")


class _PrivacyFilter:
    """Keeps expired and forgotten requests out of storage, and masks what `redact` names in the others."""

    def __init__(self, run: Run) -> None:
        self._run = run
        with run.lease.registry.read() as db:
            self._forgotten = forgotten.load(db, run.monitor.id)

    @property
    def _redactor(self) -> Redactor | None:
        return redactor_for(self._run.monitor.config.redact)  # an edit counts from the run's next round

    def screen(self, piece: Slice) -> None:
        """Filter and mask a slice in place, before anything else reads it."""
        if kept_since := self._run.kept_since:
            recent = [row for row in piece.found if (row.trace.timestamp or kept_since) >= kept_since]
            self._run.report.too_old += len(piece.found) - len(recent)
            piece.found = recent
        if redactor := self._redactor:
            piece.found = [row._replace(trace=redactor.trace(row.trace)) for row in piece.found]
            piece.problems = [replace(each, detail=redactor.excerpt(each.detail)) for each in piece.problems]
            piece.notes = list(map(redactor.excerpt, piece.notes))
        if self._forgotten.requests or self._forgotten.sessions:
            piece.found = self._not_forgotten(piece.found)

    def bad_rows(self, rows: list[BadRow]) -> list[BadRow]:
        rows = list(map(self._unless_forgotten, rows))
        if redactor := self._redactor:
            masked = (replace(r, reason=redactor.excerpt(r.reason), excerpt=redactor.excerpt(r.excerpt)) for r in rows)
            rows = list(map(self._unless_forgotten, masked))  # as it was stored is how an excerpt is known
        return rows

    def masked(self, trace: Trace) -> Trace:
        return self._redactor.trace(trace) if self._redactor else trace

    def masked_spans(self, spans: list[Span]) -> list[Span]:
        return spans_of(self._redactor.text(to_json(spans), spans=True)) if self._redactor else spans

    def _unless_forgotten(self, row: BadRow) -> BadRow:
        return forgotten.blanked(row) if self._forgotten.covers(row) else row

    def _not_forgotten(self, found: list[Found]) -> list[Found]:
        kept, of_sessions = [], []
        for row in found:
            request_id, session_id = row.trace.request_id or "", row.trace.session_id
            if is_forgotten(row, self._forgotten.requests):
                continue
            if session_id and id_hash(session_id) in self._forgotten.sessions:
                of_sessions.append(request_id)
            else:
                kept.append(row)
        if of_sessions:  # more of them may come, such as a late span, without the session's id
            self._forgotten.requests.update(map(id_hash, of_sessions))
            with self._run.lease.write() as db:
                forgotten.bar(db, self._run.monitor.id, "request", of_sessions)
        self._run.report.forgotten += len(found) - len(kept)
        return kept


@lru_cache(maxsize=1024)
def _log_number(file: str) -> int:
    """A number that is equal for a log and the files that were rotated from it."""
    return zlib.crc32(f"{file.rpartition('/')[0]}/{log_name(file)}".encode())


def _with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """The settings with all defaults, so that a key added by a release does not have the source read again."""
    return SourceConfig(url=settings["url"]).model_dump(mode="json") | settings if "url" in settings else settings
