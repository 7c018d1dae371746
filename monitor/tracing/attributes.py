"""The types of step, and the OpenInference span attributes for a step's input, output and metadata."""

import traceback
from collections.abc import Mapping, Sequence, Sized
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from monitor.traces.cells.jsontext import as_dict, as_list, as_text, dicts_in, to_json
from monitor.traces.cells.pyrepr import is_repr
from monitor.traces.cells.values import read_count
from monitor.traces.payloads.documents import read_documents
from monitor.traces.spans.span import event_of
from monitor.traces.usage import Usage, read_usage
from monitor.tracing.diagnostics import warn
from monitor.tracing.values import LONGEST_VALUE, plain, shortened, text_of

Attributes = dict[str, Any]

RETRIEVED = "retrieval.documents"
OUTPUT_MESSAGES = "llm.output_messages"
DOCUMENTS_OF = {"RETRIEVER": RETRIEVED, "RERANKER": "reranker.output_documents"}
_ROOM_FOR_DOCUMENTS = 4_000_000  # an answer judged against half of its context would seem ungrounded
_LONGEST_LABEL = 1_000
_LONGEST_ERROR = 10_000
_MOST_FRAMES = 30
_COUNT_NAMES = {
    **dict.fromkeys(("prompt", "input", "prompttokens", "inputtokens"), "prompt_tokens"),
    **dict.fromkeys(("completion", "output", "completiontokens", "outputtokens"), "completion_tokens"),
    **dict.fromkeys(("total", "totaltokens"), "total_tokens"),
}
KIND = "openinference.span.kind"


class TraceType(StrEnum):
    AGENT = "AGENT"
    CHAIN = "CHAIN"
    CHUNKING = "CHUNKING"
    EMBEDDING = "EMBEDDING"
    LLM = "LLM"
    NODE_PARSING = "NODE_PARSING"
    QUERY = "QUERY"
    RERANKING = "RERANKING"
    RETRIEVER = "RETRIEVER"
    SYNTHESIZE = "SYNTHESIZE"
    TOOL = "TOOL"


@dataclass
class LlmMetadata:
    model: str | None = None
    tokenCount: Mapping[str, int] | None = None
    outputMessages: Mapping[str, str] | Sequence[Mapping[str, str]] | None = None
    llmPromptTemplate: Any = None
    llmPromptTemplateVariables: Any = None


@dataclass
class EmbeddingMetadata:
    model: str | None = None


# OpenInference's kinds of step that serve a request, and are never the answer to one.
SUPPORTING = frozenset(("RETRIEVER", "RERANKER", "EMBEDDING", "TOOL", "GUARDRAIL", "EVALUATOR"))
_KINDS = {kind: kind for kind in (*SUPPORTING, "AGENT", "LLM")} | {"RERANKING": "RERANKER"}


def kind_of(trace_type: str) -> str:
    """OpenInference has a fixed list of kinds, and calls every other step a chain."""
    return _KINDS.get(trace_type.upper(), "CHAIN")


def label(value: Any) -> str:
    return (value if type(value) is str else text_of(value))[:_LONGEST_LABEL]


def of_value(side: str, value: Any, *, open_objects: bool = True) -> Attributes:
    """`side` is "input" or "output"."""
    if value is None:
        return {}
    if type(value) is str and len(value) <= LONGEST_VALUE:
        return {f"{side}.value": value}
    copied = plain(value, open_objects=open_objects)
    if type(copied) is str:
        return {f"{side}.value": copied}
    return {f"{side}.value": to_json(copied), f"{side}.mime_type": "application/json"}


def of_output(kind: str, output: Any) -> Attributes:
    if kind in DOCUMENTS_OF and (documents := of_documents(DOCUMENTS_OF[kind], output)):
        return documents
    if kind == "EMBEDDING" and (shape := _shape(output)):
        return {"output.value": f"[{' × '.join(map(str, shape))} numbers]"}  # they are large, and tell a reader nothing
    return of_value("output", output)


def _shape(vectors: Any) -> list[int]:
    if type(vectors).__module__ == "numpy":
        return list(vectors.shape)
    shape: list[int] = []
    while isinstance(vectors, list | tuple) and vectors and len(shape) < 3:
        shape.append(len(vectors))
        vectors = vectors[0]
    return [] if isinstance(vectors, Sized) or not hasattr(vectors, "__float__") else shape


def of_documents(prefix: str, documents: Any) -> Attributes:
    items = plain(documents, room=_ROOM_FOR_DOCUMENTS)
    chunks = [chunk for chunk in read_documents(items) if not is_repr(chunk.content)]
    scored = dicts_in(items)
    attributes: Attributes = {}
    for number, chunk in enumerate(chunks):
        attributes[f"{prefix}.{number}.document.content"] = chunk.content
        if chunk.doc_uri:
            attributes[f"{prefix}.{number}.document.id"] = chunk.doc_uri
        if len(scored) == len(chunks) and isinstance(score := scored[number].get("score"), int | float):
            attributes[f"{prefix}.{number}.document.score"] = float(score)
    return attributes


def of_metadata(metadata: Any) -> Attributes:
    if isinstance(metadata, EmbeddingMetadata):
        return {"embedding.model_name": label(metadata.model)} if metadata.model else {}
    if not isinstance(metadata, LlmMetadata):
        return {} if metadata is None else {"metadata": text_of(metadata)}
    attributes = of_token_counts(metadata.tokenCount)
    if metadata.model:
        attributes["llm.model_name"] = label(metadata.model)
    if metadata.llmPromptTemplate is not None:
        attributes["llm.prompt_template.template"] = text_of(metadata.llmPromptTemplate)
    if metadata.llmPromptTemplateVariables is not None:
        attributes["llm.prompt_template.variables"] = text_of(metadata.llmPromptTemplateVariables)
    if metadata.outputMessages is not None:
        for number, message in enumerate(_messages(plain(metadata.outputMessages))):
            attributes[f"{OUTPUT_MESSAGES}.{number}.message.role"] = as_text(message.get("role")) or "assistant"
            attributes[f"{OUTPUT_MESSAGES}.{number}.message.content"] = as_text(message.get("content"))
    return attributes


def _messages(given: Any) -> list[dict[str, Any]]:
    """From a message, a list of them, or a mapping of role to text."""
    if isinstance(given, dict) and not given.keys() & {"role", "content"}:
        return [{"role": role, "content": text} for role, text in given.items()]
    return [item if isinstance(item, dict) else {"content": item} for item in as_list(given) or [given] if item]


def of_token_counts(counts: Any) -> Attributes:
    """From a total, a mapping, or the `usage` object of a provider's SDK."""
    if counts is None:
        return {}
    counts = plain(counts)
    named = {_COUNT_NAMES.get(name.lower(), name): count for name, count in as_dict(counts).items()}
    attributes = of_usage(read_usage(named))
    if (total := read_count(named.get("total_tokens", counts))) is not None:
        attributes["llm.token_count.total"] = total
    if counts and not attributes:
        warn("Token counts were left out: give a total, or a mapping with the keys 'prompt' and 'completion'.")
    return attributes


def of_usage(usage: Usage | None) -> Attributes:
    if usage is None:
        return {}
    counts = {
        "llm.token_count.prompt": usage.input_tokens,
        "llm.token_count.completion": usage.output_tokens,
        "llm.token_count.total": (usage.input_tokens or 0) + (usage.output_tokens or 0),
        "llm.token_count.prompt_details.cache_read": usage.cache_read_tokens or None,
        "llm.token_count.prompt_details.cache_write": usage.cache_write_tokens or None,
    }
    return {name: count for name, count in counts.items() if count is not None}


def failure(error: BaseException, time_ns: int) -> tuple[str, dict[str, Any]]:
    """The span's error, and OpenTelemetry's event for it."""
    name = type(error).__name__
    try:
        message = shortened(str(error), _LONGEST_ERROR)
    except Exception:
        message = ""
    details = {"exception.type": name, "exception.message": message}
    try:
        stack = "".join(traceback.format_exception(error, limit=-_MOST_FRAMES))
    except Exception:
        stack = ""
    details["exception.stacktrace"] = shortened(stack, 2 * _LONGEST_ERROR)
    return f"{name}: {message}" if message else name, event_of("exception", time_ns, details)
