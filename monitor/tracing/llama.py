"""LlamaIndex, traced by OpenInference's instrumentation."""

from monitor.errors import ConfigError
from monitor.tracing.problems import warn
from monitor.tracing.provider import tracer_provider

_instrumented = False


def instrument_llama_index() -> None:
    """Record LlamaIndex's steps, within Tracer blocks or as requests of their own. Calling it again does nothing."""
    global _instrumented
    try:
        import llama_index.core  # noqa: F401
        from openinference.instrumentation import TraceConfig
        from openinference.instrumentation.llama_index import LlamaIndexInstrumentor
    except ImportError as error:
        raise ConfigError(
            "Tracing LlamaIndex needs more packages: pip install llama-index-core 'agent-monitor[llama-index]'."
        ) from error
    instrumentor = LlamaIndexInstrumentor()  # type: ignore[no-untyped-call]
    if not instrumentor.is_instrumented_by_opentelemetry:
        instrumentor.instrument(tracer_provider=tracer_provider(), config=TraceConfig(hide_embeddings_vectors=True))
        _instrumented = True
    elif not _instrumented:
        warn("LlamaIndex is already instrumented. If that is on the global provider, Tracer blocks get its spans.")
