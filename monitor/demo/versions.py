"""The demo app's two versions, traced, to evaluate: `monitor eval --app monitor.demo.versions:good`."""

from monitor.demo import app
from monitor.tracing import LlmMetadata, Tracer, TraceType


def good(question: str) -> str:
    """Version 1.0, which answers from its documents."""
    return _traced(question, app.OLD_VERSION)


def bad(question: str) -> str:
    """Version 1.1, which often makes things up."""
    return _traced(question, app.NEW_VERSION)


def _traced(question: str, version: str) -> str:
    with Tracer(TraceType.RETRIEVER, name="search_help_pages", input=question) as search:
        reply = app.answer(question, version)
        search.set_parameters(output=reply.documents)
    with Tracer(TraceType.LLM, name="write_reply", input=question) as model:
        model.set_parameters(reply.text, LlmMetadata(model=app.MODEL, tokenCount=app.usage_of(question, reply)))
    return reply.text
