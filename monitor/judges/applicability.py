"""Checks that a trace gives no material for. No judge is asked about them."""

from monitor.config.judge import ACCURACY
from monitor.judges.material import steps_of, tool_evidence
from monitor.judges.tasks import Task
from monitor.judges.verdicts import Check


def why_not_applicable(task: Task, check: Check) -> str | None:
    trace = task.trace
    if trace.error is not None:
        return "The request failed, so there is nothing to judge."
    if check.metric == "chunk_relevance":
        if all(is_blank(chunk.content) for chunk in trace.chunks):
            return "No retrieved chunks were logged."
    elif not trace.has_reply:
        return "No response was logged."
    if check.is_function:
        return None
    if check.metric == ACCURACY:
        return "No reference answer was given." if is_blank(task.reference) else None
    if check.metric == "trajectory":
        return None if trace.tool_calls or steps_of(trace) else "No tool calls or steps were logged."
    if check.metric in ("relevance_to_query", "chunk_relevance"):  # an empty response is a real failure to answer
        return "No request was logged." if is_blank(trace.request) else None
    if is_blank(trace.response) and not trace.tool_calls:
        return "The response is empty."
    if check.metric in ("groundedness", "response_groundedness"):
        if is_blank(trace.response):
            return "The reply only calls tools, so it makes no claims."
        if all(is_blank(chunk.content) for chunk in trace.chunks) and all(map(is_blank, tool_evidence(trace))):
            return "No retrieved context or tool result was logged to check the response against."
    return None


def is_blank(text: str | None) -> bool:
    return not text or text.isspace()
