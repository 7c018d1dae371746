"""A request's spans, laid out against time."""

from collections.abc import Collection
from dataclasses import dataclass, field

from monitor.traces.model import Trace
from monitor.traces.span import merged
from monitor.traces.spans import Span, SpanView, describe, in_tree_order, spans_of
from monitor.warehouse.evaluated import CHUNKS, OVERALL
from monitor.web.data.series import is_guideline

MOST_SPANS = 300
_THINNEST_BAR = 0.4


@dataclass(slots=True)
class Bar:
    span: Span
    view: SpanView
    depth: int
    start_ms: float | None  # None, like length_ms, if its times were not logged
    length_ms: float | None
    left: float = 0  # in percent of the whole
    width: float = 0
    blamed_for: list[str] = field(default_factory=list)  # failed metrics that judged what this span put out


@dataclass(frozen=True, slots=True)
class Waterfall:
    bars: list[Bar]
    left_out: int
    length_ms: float
    culprit: Bar | None  # where to look first


def waterfall_of(trace: Trace, failed_metrics: Collection[str]) -> Waterfall:
    spans = in_tree_order(merged(spans_of(trace.trace)))
    timed = [span for span, _ in spans if _is_timed(span)]
    start = min((span.start_ns for span in timed), default=0)
    length = max((span.end_ns - start for span in timed), default=0)
    bars = [_bar(span, depth, start, length) for span, depth in spans]
    failed = [metric for metric in failed_metrics if metric != OVERALL and not is_guideline(metric)]
    retrievers = [bar for bar in bars if bar.view.kind == "retriever"] if CHUNKS in failed else []
    for bar in retrievers:
        bar.blamed_for.append(CHUNKS)
    if writer := _writer(bars, trace.response):
        writer.blamed_for += [metric for metric in failed if metric not in (CHUNKS, "trajectory")]
    # An error rises through its span's parents, so the deepest is where it began.
    errors = sorted((bar for bar in bars if bar.span.error), key=lambda bar: -bar.depth)
    blamed = [bar for bar in bars if bar.blamed_for]
    culprit = next(iter(errors + blamed if trace.error else blamed + errors), None)
    shown = bars[:MOST_SPANS] + [bar for bar in bars[MOST_SPANS:] if bar is culprit]
    return Waterfall(shown, len(bars) - len(shown), length / 1e6, culprit)


def _is_timed(span: Span) -> bool:
    return 0 < span.start_ns <= span.end_ns


def _bar(span: Span, depth: int, start_ns: int, length_ns: int) -> Bar:
    if not _is_timed(span):
        return Bar(span, describe(span), depth, None, None)
    offset, length = span.start_ns - start_ns, span.end_ns - span.start_ns
    width = max(_THINNEST_BAR, 100 * length / (length_ns or 1))
    left = min(100 * offset / (length_ns or 1), 100 - width)
    return Bar(span, describe(span), depth, offset / 1e6, length / 1e6, round(left, 2), round(width, 2))


def _writer(bars: list[Bar], response: str | None) -> Bar | None:
    """The span that the response came from: a model call if one wrote it, and otherwise the innermost that did."""
    text = (response or "").strip()
    holding = [bar for bar in bars if text and text in (bar.view.output or "") and bar.view.kind != "retriever"]
    return max(holding, key=lambda bar: (bar.view.kind == "llm", bar.depth, bar.span.end_ns), default=None)
