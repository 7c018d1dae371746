"""Records what a gen-AI application does, request by request. It runs inside the application, so it is kept light."""

from monitor.tracing.decorator import carry, trace
from monitor.tracing.delivery import flush
from monitor.tracing.kinds import EmbeddingMetadata, LlmMetadata, TraceType
from monitor.tracing.llama import instrument_llama_index
from monitor.tracing.problems import dropped_spans
from monitor.tracing.provider import tracer_provider
from monitor.tracing.settings import configure
from monitor.tracing.tracer import Tracer
from monitor.tracing.tracking import track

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
