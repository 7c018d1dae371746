"""What happens when a request id is seen again."""

from dataclasses import fields, replace
from zlib import crc32

from monitor.errors import BadRowError
from monitor.traces.model import Trace
from monitor.traces.spans import spans_of

_OUTCOME_FIELDS = ("error", "status_code")


def checksum(trace: Trace) -> int:
    """Equal for a plain resend, which then costs no reading of the stored row. The time is left out on purpose."""
    sizes = (len(trace.chunks), len(trace.tool_calls), len(trace.tool_results), len(trace.trace or ""))
    outcome = (trace.status_code, trace.execution_time_ms, trace.output_tokens)
    blank = [c is None for c in (trace.app_version, trace.session_id, trace.model, trace.input_tokens, trace.cost_usd)]
    return crc32(f"{trace.request}\0{trace.response}\0{trace.error}\0{sizes}{outcome}{blank}".encode())


def merged(known: Trace, again: Trace) -> Trace:
    """The request with whatever `again` adds to it. It keeps its first time and its first whole reply."""
    if (
        known.request
        and again.request
        and known.request != again.request
        and not (known.span_count or again.span_count)
    ):
        raise BadRowError(
            f"the id {known.request_id!r:.80} already belongs to a different request; if the column is not unique, "
            "name another in source.columns.request_id, or set that to null to have ids made"
        )
    winner, other = (again, known) if _goes_further(again, known) else (known, again)
    # A failed attempt must not lend its error to the retry that worked, nor the reverse.
    same_attempt = not (winner.error or other.error)
    blanks = {
        field.name: getattr(other, field.name)
        for field in fields(Trace)
        if getattr(winner, field.name) in (None, []) and (same_attempt or field.name not in _OUTCOME_FIELDS)
    }
    return replace(replace(winner, **blanks), timestamp=known.timestamp)


def _goes_further(again: Trace, known: Trace) -> bool:
    if _spans_held(again) != _spans_held(known):
        return _spans_held(again) > _spans_held(known)
    if _progress(again) != _progress(known):
        return _progress(again) > _progress(known)
    return bool(
        known.response
        and again.response
        and again.response != known.response
        and again.response.startswith(known.response)
    )


def _spans_held(trace: Trace) -> tuple[int, ...]:
    """A corrected span ends later, and may be shorter. Log records add to a trace without adding a span."""
    if not trace.span_count:
        return ()
    return trace.span_count, sum(span.end_ns for span in spans_of(trace.trace)), len(trace.trace or "")


def _progress(trace: Trace) -> tuple[bool, bool, bool]:
    return trace.has_reply and not trace.error, trace.error is not None, trace.response is not None


def judges_see_a_change(before: Trace, after: Trace) -> bool:
    read = ("request", "response", "history", "tool_calls", "chunks", "tool_results", "error")
    return any(getattr(before, name) != getattr(after, name) for name in read)
