import pytest
from opentelemetry import context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from monitor.tracing import configure, diagnostics, export, step
from tests.tracing.collector import Collector


@pytest.fixture(autouse=True)
def fresh_process(home, monkeypatch):
    """Tracing as a process that has just started finds it."""
    diagnostics.counters.reset()
    step.last_ended.set(None)
    token = context.attach(context.Context())
    yield
    context.detach(token)
    for queue in export._process.queues.values():
        queue.abandon()
    export._process.reset()
    diagnostics.counters.reset()
    monkeypatch.delenv("MONITOR_TRACING_URL", raising=False)  # it may be a wrong one
    configure(None, None, url=None, headers=None, inbox=None, enabled=None)


@pytest.fixture
def collectors():
    """Starts a loopback OTLP collector at each call."""
    started = []
    yield lambda: started.append(Collector()) or started[-1]
    for collector in started:
        collector.close()


@pytest.fixture
def app_provider(monkeypatch):
    """Sets a global provider, as an application would, and returns its tracer and what it exports."""

    def install(sampler=None):
        provider, exporter = TracerProvider(sampler, shutdown_on_exit=False), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public way works once in a process
        return provider.get_tracer("app"), exporter

    return install
