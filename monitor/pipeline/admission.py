"""What of a slice may be kept: nothing expired, nothing forgotten, and no text that `redact` masks."""

from dataclasses import replace

from monitor.pipeline.run import Run
from monitor.privacy.redact import Redactor, redactor_for
from monitor.registry import forgotten
from monitor.registry.intake import BadRow
from monitor.sampling.selection import id_hash
from monitor.sources.base import Found, Slice
from monitor.traces.cells.jsontext import to_json
from monitor.traces.merge import other_names
from monitor.traces.model import Trace
from monitor.traces.spans.stored import Span, spans_of


class Admission:
    def __init__(self, run: Run) -> None:
        self._run = run
        with run.lease.registry.read() as db:
            self._forgotten = forgotten.load(db, run.monitor.id)

    @property
    def _redactor(self) -> Redactor | None:
        return redactor_for(self._run.monitor.config.redact)  # an edit counts from the run's next round

    def screen(self, piece: Slice) -> None:
        """Before anything else reads the slice."""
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
            names = (request_id, *other_names(row.trace, dated=row.dated))
            if not self._forgotten.requests.isdisjoint(map(id_hash, names)):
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
