"""A home in which every name and text is markup."""

from datetime import timedelta

from monitor import add_feedback, evaluate, refresh_monitor
from monitor.common import links
from monitor.evaluation.datasets import add_requests, set_reference
from monitor.registry.database import Registry
from monitor.traces.cells.jsontext import to_json
from monitor.traces.spans.span import Span
from tests.helpers import append, row, watch
from tests.web.helpers import HOSTILE


def hostile_pages(log, model_server):
    """The address of each page that shows some of it."""
    model_server.rate = lambda call, name: "no"
    name, request_id = f"../{HOSTILE}", f"a/../?#%{HOSTILE}"
    attributes = {"openinference.span.kind": "LLM", "input.value": HOSTILE, "output.value": HOSTILE, HOSTILE: HOSTILE}
    spans = to_json([Span("t", "s", None, HOSTILE, 1, 2, None, attributes)])
    cells = dict.fromkeys(("request", "response", "app_version", "session_id", "model"), HOSTILE)
    rows = [
        row(
            1, request_id=request_id, retrieved_context=[{"content": HOSTILE, "doc_uri": HOSTILE}], trace=spans, **cells
        ),
        row(2, status_code=500, error=HOSTILE, app_version="old", age=timedelta(hours=5)),
    ]
    log.write_text(HOSTILE + "\n")
    watch(append(log, rows), name, alerts=[{"name": HOSTILE, "sql": "select 1", "threshold": 0}])
    refresh_monitor(name)
    add_feedback(name, request_id, "safety", "no", HOSTILE)
    add_requests(Registry(), "cases", name, [request_id])
    set_reference(Registry(), "cases", request_id, f"</textarea>{HOSTILE}")
    for alias in ("first", HOSTILE):
        evaluate("cases", metrics=["safety"], alias=alias)
    base = links.monitor_page("", name)
    return [
        "/",
        *(base + page for page in ("", "/logs", "/alerts", "/runs", "/versions")),
        links.logs_page("", name, q=HOSTILE, version=HOSTILE, session=HOSTILE),
        links.request_page("", name, request_id),
        links.with_query("/sql", sql="select request, '</textarea><script>' from evaluated_traces"),
        "/datasets/cases",
        "/evaluations",
        "/evaluations/run-2",
        "/compare?a=run-1&b=run-2",
    ]
