"""The types of step, and what an application may say about one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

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
