"""What a gen-AI span says, whichever convention names its attributes."""

from dataclasses import dataclass
from typing import Any

from monitor.traces.cells.values import read_cost, read_count
from monitor.traces.model import Chunk
from monitor.traces.payloads.messages import Message
from monitor.traces.usage import Usage


@dataclass(slots=True)
class GenAiStep:
    kind: str  # llm, agent, chain, retriever, reranker, embedding, tool, guardrail, evaluator, or the app's own word
    input: Any = None  # as logged
    output: Any = None
    prompt: list[Message] | None = None  # where the convention spells the messages out
    completion: list[Message] | None = None
    documents: list[Chunk] | None = None
    model: str | None = None
    usage: Usage | None = None
    tool: str | None = None
    unrooted_error: str | None = None  # what it means if this span's trace has no root


def indexed(attributes: dict[Any, Any], prefix: str) -> list[dict[str, Any]]:
    """The attributes named `<prefix>N.<key>`, as one dict for each N, in numeric order."""
    items: dict[int, dict[str, Any]] = {}
    for name, value in attributes.items():
        if type(name) is str and name.startswith(prefix):
            index, _, key = name[len(prefix) :].partition(".")
            if index.isdecimal() and len(index) < 10:
                items.setdefault(int(index), {})[key] = value
    return [items[index] for index in sorted(items)]


def usage_of(tokens_in: Any, tokens_out: Any, cache_read: Any, cache_write: Any, cost: Any) -> Usage | None:
    """A span's token counts and cost, or None if nothing was used: some libraries write zeros on every span."""
    if not (tokens_in or tokens_out or cost):
        return None
    counts = read_count(tokens_in), read_count(tokens_out), read_count(cache_read) or 0, read_count(cache_write) or 0
    return Usage(*counts, cost_usd=read_cost(cost) if cost else None)
