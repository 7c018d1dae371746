"""One request's page: its verdicts, feedback and spans."""

from pathlib import Path

import pytest

from monitor import refresh_monitor
from monitor.traces.cells.jsontext import to_json
from monitor.traces.model import Trace
from monitor.traces.spans.span import Span
from monitor.web.pages import detail
from monitor.web.pages.detail import waterfall_of
from tests.helpers import NAME, rows, watch
from tests.web.helpers import BASE, Page, visit

SAMPLES = Path(__file__).parents[1] / "samples"


def test_each_verdict_has_its_rationale_or_why_there_is_none(filled, client):
    failed = visit(client, f"{BASE}/requests/r2").text
    for text in ("Question 2?", "This is made up.", "✓ Relevant Fact 2.", "Root cause: groundedness", "no spans"):
        assert text in failed
    reasons = rows("""select request_id, coalesce(error_message, rationale) from verdicts
        where metric = 'groundedness' and request_id in ('r2', 'r101', 'r102') order by 1""")
    for (request_id, reason), word in zip(reasons, ("! Needs review", "Not applicable", "✕ Failed"), strict=True):
        assert f"Groundedness {word} {reason}" in visit(client, f"{BASE}/requests/{request_id}").text
    assert "no response to judge" in visit(client, f"{BASE}/requests/r100").text
    assert "no request with the id" in visit(client, f"{BASE}/requests/r999", 404).text
    assert client.get(f"{BASE}/requests/r2/json").json()["response/overall_assessment/rating"] == "no"


def test_feedback_is_stored_shown_and_replaced(filled, client):
    def say(**form):
        return client.post(f"{BASE}/requests/r2/feedback", data={"metric": "groundedness"} | form)

    page = Page(say(rating="yes", comment="It is in the FAQ."))
    assert page.values("value", **{"aria-pressed": "true"}) == ["yes"]
    assert "It is in the FAQ." in page.values("value", name="comment")
    say(rating="no")
    assert rows("select request_id, metric, rating, comment from feedback") == [("r2", "groundedness", "no", None)]
    assert "rating must be" in Page(say(rating="maybe"), 400).text


@pytest.mark.parametrize("sample", ["mlflow3_traces.jsonl", "otlp_nat_phoenix.jsonl", "nat_workflow_output.json"])
@pytest.mark.slow
def test_real_traces_have_a_waterfall(client, sample):
    watch(SAMPLES / sample, metrics=[], lookback_days=3650)
    refresh_monitor(NAME)
    page = visit(client, f"{BASE}/requests/{visit(client, f'{BASE}/logs').request_ids[0]}")
    assert page.text.count("Span id") > 1
    assert "Output" in page.text


def span(name, parent, start, end, kind="CHAIN", output="", error=None):
    attributes = {"openinference.span.kind": kind, "output.value": output}
    return Span("t", name, parent, name, 10**18 + start * 10**6, 10**18 + end * 10**6, error, attributes)


def chain(error=None):
    spans = [
        span("top", None, 0, 100, output="Hi.", error=error),
        span("search", "top", 0, 20, "RETRIEVER"),
        span("draft", "top", 20, 50, "LLM", "Hm."),
        span("write", "top", 50, 90, "LLM", "Hi."),
        span("log", "top", 90, 100, "TOOL", error=error),
    ]
    return Trace(response="Hi.", error=error, trace=to_json(spans))


@pytest.mark.parametrize(
    ("trace", "failed", "culprit"),
    [
        (chain(), [], None),
        (chain(), ["groundedness"], "write"),
        (chain(), ["groundedness", "chunk_relevance"], "search"),
        (chain("Timed out"), [], "log"),
    ],
)
def test_the_failing_span(trace, failed, culprit):
    found = waterfall_of(trace, failed).culprit
    assert (found and found.span.name) == culprit


def test_bars_are_to_scale_and_a_long_trace_keeps_its_failing_span(monkeypatch):
    monkeypatch.setattr(detail, "MOST_SPANS", 2)
    found = waterfall_of(chain(), ["safety"])
    assert [(bar.depth, bar.left, bar.width) for bar in found.bars] == [(0, 0, 100), (1, 0, 20), (1, 50, 40)]
    assert found.left_out == 2
