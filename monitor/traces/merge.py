"""What happens when a request id is seen again: is it the same request, and what does the new row add to it?"""

import re
from dataclasses import fields, replace
from datetime import time, timedelta
from hashlib import sha256
from zlib import crc32

from monitor.traces.model import Trace
from monitor.traces.spans.stored import spans_of
from monitor.traces.spans.tree import ONE_REQUEST, separate_traces

MADE_ID = re.compile(r"(?P<row>[0-9a-f]{24})-\d+")  # for a row that has none: its digest, and its occurrence
DERIVED_SUFFIX = re.compile(r"~[0-9a-f]{12}$")  # after the id of a request that shares it with another
_MASK = re.compile(r"\[[A-Z0-9_-]+\]")
_OUTCOME_FIELDS = ("error", "status_code")


def checksum(trace: Trace) -> int:
    """A digest by which a plain resend is known without reading the stored row. It leaves the time out on purpose."""
    sizes = (len(trace.chunks), len(trace.tool_calls), len(trace.tool_results), len(trace.trace or ""))
    outcome = (trace.status_code, trace.execution_time_ms, trace.output_tokens)
    blank = [c is None for c in (trace.app_version, trace.session_id, trace.model, trace.input_tokens, trace.cost_usd)]
    return crc32(f"{trace.request}\0{trace.response}\0{trace.error}\0{sizes}{outcome}{blank}".encode())


def same_request(known: Trace, again: Trace, logged_over: timedelta = timedelta(), *, one_log: bool = True) -> bool:
    """Whether a row is a resend, a retry or another part of the request that has its id.

    The rows that made up `known` have times from its own to `logged_over` later. `one_log` is False if the two are
    known to come from different logs, as those of two replicas do.
    """
    if known.span_count and again.span_count:
        return len(separate_traces(spans_of(known.trace) + spans_of(again.trace))) == 1
    later_by = _later_by(known, again)
    near = later_by is None or -ONE_REQUEST <= later_by <= logged_over + ONE_REQUEST
    if near and (known.span_count or again.span_count):  # a log and a trace word one request differently
        return True
    if _differ(known.request, again.request):
        return False
    if later_by == timedelta():  # with a fraction of a second or a duration, that is proof whatever was edited since
        took_as_long = known.execution_time_ms is not None and known.execution_time_ms == again.execution_time_ms
        return (
            bool(known.timestamp and known.timestamp.microsecond) or took_as_long or not _answers_differ(known, again)
        )
    if known.session_id and again.session_id and known.session_id != again.session_id:
        return False
    if not _has_ended(again):
        return near or not again.request
    if not _has_ended(known):
        return True
    if known.response and again.response:
        if near:
            return not _answers_differ(known, again)
        durations = {known.execution_time_ms, again.execution_time_ms} - {None}
        return len(durations) < 2 and not _differ(known.response, again.response)
    if later_by is not None and timedelta() < later_by <= logged_over:
        return True
    if not (known.request and again.request):  # then nothing but the id speaks for it
        if again.has_reply and not known.error:
            return near
        return later_by is None and (known.error, known.status_code) == (again.error, again.status_code)
    fails_after_success = again.error and known.has_reply and not known.error and later_by and later_by > logged_over
    return near and one_log and not fails_after_success


def derived_ids(trace: Trace, *, dated: bool = True) -> tuple[str, ...]:
    """The ids to try for a request whose own is taken. They follow from the row, so a second reading finds them."""
    whole = f"{dated and trace.timestamp}\0{trace.request}\0{trace.response}\0{trace.error}\0{trace.session_id}"
    contents = (trace.response, whole) if trace.response else (whole,)
    return tuple(f"{trace.request_id}~{sha256(content.encode()).hexdigest()[:12]}" for content in contents)


def other_names(trace: Trace, *, dated: bool) -> list[str]:
    """What a forgotten request is barred by besides its id: the ids that could be derived for it, then its content."""
    logged = replace(trace, request_id=DERIVED_SUFFIX.sub("", trace.request_id or ""))
    second = dated and trace.timestamp and trace.timestamp.replace(microsecond=0)
    return [*derived_ids(logged, dated=dated), f"{second}\0{trace.request}\0{trace.response}"]


def names_to_bar(stored: Trace) -> list[str]:
    """What else to bar for a forgotten request whose id was made or derived, since a rereading may give it another."""
    names = [other_names(stored, dated=dated) for dated in (True, False)]
    if MADE_ID.fullmatch(stored.request_id or ""):
        return [content for *_, content in names]
    return [name for *ids, _ in names for name in ids] if DERIVED_SUFFIX.search(stored.request_id or "") else []


def _later_by(known: Trace, again: Trace) -> timedelta | None:
    """How much later `again` is. None where the times say nothing: one is missing, or both are the same bare date."""
    if not (known.timestamp and again.timestamp):
        return None
    is_one_date = known.timestamp == again.timestamp and known.timestamp.time() == time()
    return None if is_one_date else again.timestamp - known.timestamp


def _has_ended(trace: Trace) -> bool:
    """Whether the request has a reply or an error. A log that keeps no text shows its end by the status alone."""
    return trace.has_reply or trace.error is not None or (not trace.request and trace.status_code is not None)


def _differ(stored: str | None, logged: str | None) -> bool:
    """Whether two texts differ. A mask in the stored one matches anything, since `redact` may have been lifted."""
    if not stored or not logged or stored == logged:
        return False
    first, *rest = _MASK.split(" ".join(stored.split()))
    text = " ".join(logged.split())
    if not rest or not text.startswith(first):
        return text != first
    at = len(first)
    for piece in rest[:-1]:
        if (at := text.find(piece, at)) < 0:
            return True
        at += len(piece)
    return not text[at:].endswith(rest[-1])


def _answers_differ(known: Trace, again: Trace) -> bool:
    """Whether neither response continues the other. A streamed reply may be logged while it grows."""
    one, other = known.response or "", again.response or ""
    return _differ(one, other) and not (one.startswith(other) or other.startswith(one))


def merged(known: Trace, again: Trace) -> Trace:
    """The request with whatever `again` adds to it. It keeps its id, its first time and its first whole reply."""
    winner, other = (again, known) if _goes_further(again, known) else (known, again)
    # A failed attempt must not lend its error to the retry that worked, nor the reverse.
    same_attempt = not (winner.error or other.error)
    blanks = {
        field.name: getattr(other, field.name)
        for field in fields(Trace)
        if getattr(winner, field.name) in (None, []) and (same_attempt or field.name not in _OUTCOME_FIELDS)
    }
    return replace(replace(winner, **blanks), request_id=known.request_id, timestamp=known.timestamp)


def _goes_further(again: Trace, known: Trace) -> bool:
    if _spans_held(again) != _spans_held(known):
        return _spans_held(again) > _spans_held(known)
    if _progress(again) != _progress(known):
        return _progress(again) > _progress(known)
    earlier, later = known.response or "", again.response or ""
    return bool(earlier) and later != earlier and later.startswith(earlier)


def _spans_held(trace: Trace) -> tuple[int, ...]:
    """A rank for a trace's copies. A corrected span ends later, and may be shorter; log records add only text."""
    if not trace.span_count:
        return ()
    return trace.span_count, sum(span.end_ns for span in spans_of(trace.trace)), len(trace.trace or "")


def _progress(trace: Trace) -> tuple[bool, bool, bool]:
    return trace.has_reply and not trace.error, trace.error is not None, trace.response is not None
