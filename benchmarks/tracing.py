"""What tracing costs an application, beside a bare OpenTelemetry span: `python -m benchmarks.tracing`."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from statistics import median

from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.trace import set_tracer_provider

import monitor
from monitor.tracing import LlmMetadata, Tracer, configure, dropped_spans, flush, trace

TARGET = 1.5
SPANS = 5  # in a trace
ROUNDS, TRACES_A_ROUND = 21, 100
BURST = 10_000
HEAVY = ("duckdb", "polars", "deltalake", "sqlalchemy", "anthropic")
STEPS = ("CHAIN", "TOOL", "RETRIEVER", "LLM")
MODEL, TOKENS = "gpt-4o-mini", {"prompt": 900, "completion": 250, "total": 1150}

App = Callable[[str], object]


class Discard(SpanExporter):
    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return SpanExportResult.SUCCESS


provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(Discard()))
bare_tracer = provider.get_tracer("bare")


def bare(text: str) -> None:
    with bare_tracer.start_as_current_span("AGENT") as root:
        root.set_attribute("input.value", text)
        for kind in STEPS:
            with bare_tracer.start_as_current_span(kind) as span:
                span.set_attribute("input.value", text)
                span.set_attribute("output.value", text)
        root.set_attribute("output.value", text)


def bare_in_full(text: str) -> None:
    """The attributes that `tracked` records."""
    with bare_tracer.start_as_current_span("AGENT") as root:
        for kind in STEPS:
            with bare_tracer.start_as_current_span(kind) as span:
                span.set_attribute("input.value", text)
                if kind == "RETRIEVER":
                    for number, passage in enumerate(passages_of(text)):
                        span.set_attribute(f"retrieval.documents.{number}.document.content", passage)
                else:
                    span.set_attribute("output.value", text)
                if kind == "LLM":
                    span.set_attribute("llm.model_name", MODEL)
                    span.set_attributes({f"llm.token_count.{name}": count for name, count in TOKENS.items()})
        root.set_attributes({"input.value": text, "output.value": text, "llm.model_name": MODEL, "session.id": "c1"})


def passages_of(text: str) -> list[str]:
    return [text[: len(text) // 5]] * 5


def blocks(text: str) -> None:
    with Tracer("AGENT", input=text) as root:
        for kind in STEPS:
            with Tracer(kind, input=text) as step:
                step.set_parameters(text)
        root.set_parameters(text)


def tracked(text: str) -> None:
    with Tracer("AGENT") as root:
        for kind in STEPS:
            with Tracer(kind, input=text) as step:
                metadata = LlmMetadata(MODEL, TOKENS) if kind == "LLM" else None
                step.set_parameters(passages_of(text) if kind == "RETRIEVER" else text, metadata)
        root.track("bot", MODEL, text, text, conversation_id="c1")


traced_steps: list[App] = [trace(kind, name=kind)(lambda text: text) for kind in STEPS]


@trace("AGENT")
def decorated(text: str) -> str:
    for step in traced_steps:
        step(text)
    return text


PAIRS: dict[str, tuple[App, App]] = {
    "Tracer blocks": (blocks, bare),
    "@trace": (decorated, bare),
    "blocks with passages, metadata and track": (tracked, bare_in_full),
}


def microseconds(app: App, text: str) -> tuple[float, float]:
    """CPU time a span: the calling thread's, and the whole process's until the spans are delivered."""
    thread_start, process_start = time.thread_time(), time.process_time()
    for _ in range(TRACES_A_ROUND):
        app(text)
    caller = time.thread_time() - thread_start
    provider.force_flush()
    flush()
    scale = 1e6 / (TRACES_A_ROUND * SPANS)
    return caller * scale, (time.process_time() - process_start) * scale


def cost(characters: int, setting: str = "") -> None:
    """Ours and the baseline take turns, so that a change in the machine's load touches both."""
    text = ("Refunds take five days. " * characters)[:characters]
    print(f"The caller's CPU a span, with {characters:,} characters in and out{setting}:")
    for name, (app, baseline) in PAIRS.items():
        rounds = [(*microseconds(app, text), microseconds(baseline, text)[0]) for _ in range(ROUNDS)]
        ours, in_all, theirs = map(median, zip(*rounds, strict=True))
        print(
            f"  {name}: {ours:.0f} µs, bare {theirs:.0f} µs ({ours / theirs:.2f}x, target {TARGET}x); "
            f"{in_all:.0f} µs with delivery to the inbox"
        )


def cost_beside_a_provider() -> None:
    set_tracer_provider(provider)
    cost(1_000, ", when each block is also a span of the application's own provider")


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def burst() -> None:
    configure(endpoint_name="burst")
    tracing = seconds(lambda: [decorated(f"{number:<1000}") for number in range(BURST)])
    flushing, ingesting = seconds(flush), seconds(partial(monitor.refresh_monitor, "burst"))
    table = monitor.get_monitor("burst").evaluated_traces_table
    requests, spans = monitor.query(f"select count(*), sum(json_array_length(trace))::int from {table}").row(0)
    print(f"Burst: {requests:,} of {BURST:,} traces stored, {BURST * SPANS - spans:,} spans lost (target 0)")
    print(f"  {tracing:.1f} s to trace, {flushing:.1f} s more to flush, {ingesting:.1f} s to ingest")


def importing(module: str) -> tuple[float, set[str]]:
    """CPU milliseconds in a new process, and what is loaded by then."""
    code = f"import sys, time; t = time.process_time(); import {module}; print(time.process_time() - t, *sys.modules)"
    runs = [subprocess.check_output([sys.executable, "-c", code], text=True).split() for _ in range(3)]
    return min(float(words[0]) for words in runs) * 1000, set(runs[0][1:])


def main() -> None:
    (ours, loaded), (sdk, _) = importing("monitor.tracing"), importing("opentelemetry.sdk.trace")
    heavy = ", ".join(sorted(loaded.intersection(HEAVY))) or "none"
    print(
        f"Import: {ours:.0f} ms, the OpenTelemetry SDK alone {sdk:.0f} ms ({ours / sdk:.2f}x); heavy modules: {heavy}"
    )
    for name in [name for name in os.environ if name.startswith(("MONITOR_", "OTEL_"))]:
        del os.environ[name]
    for measure in (partial(cost, 1_000), partial(cost, 20_000), burst, cost_beside_a_provider):
        with tempfile.TemporaryDirectory() as home:
            os.environ["MONITOR_HOME"] = home
            measure()
    if dropped := dropped_spans():
        sys.exit(f"Spans were dropped: {dropped}")


if __name__ == "__main__":
    main()
