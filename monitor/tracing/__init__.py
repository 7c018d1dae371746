"""Records what a gen-AI application does, request by request. It runs inside the application, so it is kept light."""

from monitor.tracing.attributes import EmbeddingMetadata, LlmMetadata, TraceType
from monitor.tracing.decorator import carry, trace
from monitor.tracing.diagnostics import dropped_spans
from monitor.tracing.export import flush
from monitor.tracing.provider import instrument_llama_index, tracer_provider
from monitor.tracing.settings import configure
from monitor.tracing.tracer import Tracer, track

__all__ = [
    "EmbeddingMetadata",
    "LlmMetadata",
    "TraceType",
    "Tracer",
    "carry",
    "configure",
    "dropped_spans",
    "flush",
    "instrument_llama_index",
    "trace",
    "tracer_provider",
    "track",
]
