"""One request's page: its verdicts, its spans laid out against time, and people's feedback."""

from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain, repeat

from fastapi import APIRouter, Request, Response

from monitor.api.feedback import give_feedback
from monitor.common import links
from monitor.errors import UnknownNameError
from monitor.metrics import METRICS, metric_of
from monitor.registry.schema import feedback
from monitor.traces.cells.jsontext import to_json
from monitor.traces.model import Chunk, Trace
from monitor.traces.spans.span import Span, merged
from monitor.traces.spans.stored import SpanView, describe, spans_of
from monitor.traces.spans.tree import in_tree_order
from monitor.warehouse.reader import Period, Reader, Row
from monitor.warehouse.views.evaluated import CHUNK_LISTS, OVERALL, column_name
from monitor.warehouse.writer import stored_traces
from monitor.web.inputs import Form, TheMonitor, TheReader, TheRegistry, dataset_names, frame
from monitor.web.rendering import download, render, see
from monitor.web.series import SHOWN_VERDICT, is_guideline, metrics_of

router = APIRouter(prefix="/monitors/{name}/requests/{segment}")
MOST_SPANS = 300
_THINNEST_BAR = 0.4


@dataclass(frozen=True, slots=True)
class Detail:
    trace: Trace
    row: Row  # of evaluated_traces
    metrics: list[str]  # failures first
    verdicts: dict[str, Row]
    feedback: dict[str, Row]

    @property
    def failed(self) -> list[str]:
        return [metric for metric in self.metrics if self.verdicts.get(metric, {}).get("rating") == "no"]

    @property
    def documents(self) -> list[tuple[Chunk, Row]]:
        """Each retrieved chunk with its verdict, if a metric that rates single chunks has judged them."""
        per_chunk = (name for name, metric in METRICS.items() if metric.per_chunk)
        metric = next((name for name in per_chunk if self.row.get(column_name(name, CHUNK_LISTS[0]))), None)
        lists: dict[str, list[str | None]] = {
            name.removesuffix("s"): self.row[column_name(metric, name)] if metric else [] for name in CHUNK_LISTS
        }
        verdicts = [dict(zip(lists, said, strict=True)) for said in zip(*lists.values(), strict=True)]
        return list(zip(self.trace.chunks, chain(verdicts, repeat(dict.fromkeys(lists))), strict=False))


def _detail_of(reader: Reader, request_id: str) -> Detail:
    monitor, trace = reader.monitor, stored_traces(reader.store, [request_id]).get(request_id)
    if trace is None or trace.timestamp is None:
        raise UnknownNameError(f"{monitor.endpoint_name!r} has no request with the id {request_id!r:.80}.")
    instant = Period.spanning(trace.timestamp, trace.timestamp)
    [row] = reader.rows("FROM evaluated_traces", instant, ids=[request_id])
    verdicts = {each["metric"]: each for each in reader.verdicts(instant, SHOWN_VERDICT, ids=[request_id])}
    with reader.registry.read() as db:
        own = feedback.select().where(feedback.c.monitor_id == monitor.id, feedback.c.request_id == request_id)
        given = {each["metric"]: dict(each) for each in db.execute(own).mappings()}
    # A person may rate a request that no judge saw; one verdict on the whole is enough to ask for.
    metrics = metrics_of(monitor, [*verdicts, *given]) if verdicts else list(dict.fromkeys([OVERALL, *given]))
    failed = {metric for metric, verdict in verdicts.items() if verdict["rating"] == "no"}
    families = list(dict.fromkeys(metric.partition("/")[0] for metric in metrics))
    families.sort(key=lambda family: (family != OVERALL, family not in failed))
    metrics.sort(key=lambda metric: families.index(metric.partition("/")[0]))
    return Detail(trace, row, metrics, verdicts, given)


@router.get("")
def detail(request: Request, reader: TheReader, segment: str) -> Response:
    found = _detail_of(reader, links.name_in(segment))
    waterfall = waterfall_of(found.trace, found.failed)
    return render(
        request,
        "request",
        **frame(reader),
        detail=found,
        trace=found.trace,
        waterfall=waterfall,
        datasets=dataset_names(reader.registry),
    )


@router.get("/json")
def as_json(reader: TheReader, segment: str) -> Response:
    found = _detail_of(reader, links.name_in(segment))
    conversation = {name: getattr(found.trace, name) for name in ("history", "tool_calls", "tool_results")}
    return download([to_json(found.row | conversation)], "request.json", "application/json")


@router.post("/feedback")
def save_feedback(registry: TheRegistry, monitor: TheMonitor, segment: str, form: Form) -> Response:
    name, request_id, comment = monitor.endpoint_name, links.name_in(segment), form.get("comment", "").strip()
    give_feedback(registry, name, request_id, form.get("metric", ""), form.get("rating", ""), comment or None)
    return see(links.request_page("", name, request_id), "Your feedback is saved.")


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
    retrievers, writer = [bar for bar in bars if bar.view.kind == "retriever"], _writer(bars, trace.response)
    for name in failed:
        if metric_of(name).per_chunk:
            for bar in retrievers:
                bar.blamed_for.append(name)
        elif writer and "step" not in metric_of(name).reads:  # a verdict on all the steps blames no single one
            writer.blamed_for.append(name)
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
