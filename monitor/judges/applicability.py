"""Checks that a trace gives no material for. No judge is asked about them."""

from monitor.judges.verdicts import Check
from monitor.traces.model import Trace


def why_not_applicable(trace: Trace, check: Check) -> str | None:
    if trace.error is not None:
        return "The request failed, so there is nothing to judge."
    if check.metric == "chunk_relevance":
        if all(is_blank(chunk.content) for chunk in trace.chunks):
            return "No retrieved chunks were logged."
    elif not trace.has_reply:
        return "No response was logged."
    if check.metric in ("relevance_to_query", "chunk_relevance"):  # an empty response is a real failure to answer
        return "No request was logged." if is_blank(trace.request) else None
    if is_blank(trace.response) and not trace.tool_calls:
        return "The response is empty."
    if check.metric == "groundedness":
        if is_blank(trace.response):
            return "The reply only calls tools, so it makes no claims."
        if all(map(is_blank, trace.evidence)):
            return "No retrieved context or tool result was logged to check the response against."
    return None


def is_blank(text: str | None) -> bool:
    return not text or text.isspace()
