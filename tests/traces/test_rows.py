import json
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from monitor.config.judge import Price
from monitor.errors import BadRowError
from monitor.traces.model import Chunk
from monitor.traces.rows.columns import COLUMN_NAMES
from monitor.traces.rows.reader import RowReader


def read(**cells):
    return RowReader().read({"request": "q", "response": "a"} | cells)


def test_recognises_our_names_in_any_spelling():
    for spell in (str, str.upper, lambda n: f" {n.replace('_', ' ').title()} ", lambda n: n.title().replace("_", "")):
        assert RowReader().recognise(map(spell, COLUMN_NAMES)) == {name: spell(name) for name in COLUMN_NAMES}


def test_the_manual_lists_every_recognised_name_in_order():
    manual = (Path(__file__).parents[2] / "docs" / "formats.md").read_text(encoding="utf-8")
    for ours, names in COLUMN_NAMES.items():
        if ours != "execution_time_ms":
            assert f"| `{ours}` | {', '.join(names[1:])} |" in manual


def test_precedence_does_not_depend_on_column_order():
    names = ["trace_id", "id", "date", "createdAt", "prompt", "question", "answer", "generated_answer", "colour"]
    expected = {"request_id": "id", "timestamp": "createdAt", "request": "question", "response": "generated_answer"}
    assert RowReader().recognise(names) == RowReader().recognise(reversed(names)) == expected


def test_a_mapping_wins_and_reaches_into_objects_json_text_and_lists():
    reader = RowReader({"request": "Body.turns.-1.said", "response": "out.text", "session_id": "id"})
    trace = reader.read({"id": 7, "request": "no", "body": '{"turns": [{}, {"said": "q"}]}', "out.text": "a"})
    assert (trace.request, trace.response, trace.session_id, trace.request_id) == ("q", "a", "7", None)


def test_a_name_mapped_to_none_has_no_column():
    reader = RowReader({"request_id": None, "status_code": None, "error": None, "app_version": None})
    reply = {"id": "chatcmpl-1", "choices": [{"message": {"content": "a"}}]}
    row = {"databricks_request_id": "r", "request_metadata": {"model_version": "3"}, "request": "q", "response": reply}
    row |= {"id": 7, "status": "cancelled", "success": False}
    trace = reader.read(row)
    assert (trace.request_id, trace.error, trace.app_version, trace.response) == (None, None, None, "a")
    assert reader.recognise(row) == {"request": "request", "response": "response"}


@pytest.mark.parametrize(
    ("columns", "row", "reason"),
    [
        ({}, [1], "must be an object"),
        ({}, {"foo": 1, "status": 500}, "among: foo, status; name yours"),
        ({}, {"request": "", "response": None, "id": 1}, "the columns are: request, response, id"),
        ({"request": "utterance"}, {"request": "q"}, "names 'utterance', which this row lacks"),
    ],
)
def test_bad_rows(columns, row, reason):
    with pytest.raises(BadRowError, match=reason):
        RowReader(columns).read(row)


def test_half_a_row_is_valid():
    unfinished = read(response="")
    assert (unfinished.request, unfinished.has_reply, unfinished.error) == ("q", False, None)
    assert read(request=None).response == "a"
    assert read(request="", response="", status=502).error == "status 502"


def test_ids():
    assert {read(id=value).request_id for value in (1, 1.0, "1", " 1 ", "1.0", Decimal("1.00"))} == {"1"}
    assert [read(id=value).request_id for value in ("007", "1.10", "", float("nan"), 0)] == [
        "007",
        "1.10",
        None,
        None,
        "0",
    ]


def test_an_empty_cell_is_null():
    assert read(**dict.fromkeys(list(COLUMN_NAMES)[4:], "")) == read(**dict.fromkeys(list(COLUMN_NAMES)[4:])) == read()


@pytest.mark.parametrize(
    ("column", "value", "expected"),
    [
        *(("latency_ms", value, 120) for value in (120, 120.4, "120", "120 ms", "0.12s", "1.2e2", "120,25")),
        *(("latency_ms", value, None) for value in ("N/A", "1,234", -1, 10**30, True, "12 parsecs", float("inf"))),
        ("latency_ms", "1,234.0", 1234),
        ("latency_ms", "1.234.567", 1234567),
        ("durationSeconds", "12,5", 12500),
        ("latency", 2, None),
        ("latency", "2 s", 2000),
        ("duration", timedelta(seconds=2), 2000),
    ],
)
def test_latency(column, value, expected):
    assert read(**{column: value}).execution_time_ms == expected


def test_counts():
    values = ("1,234", "1.234", "1 234", "1234.0", 1234.0, "12,5", 2**63)
    assert [read(prompt_tokens=value).input_tokens for value in values] == [1234] * 5 + [None] * 2


@pytest.mark.parametrize(
    ("cells", "error"),
    [
        *(({"status": value}, None) for value in (200, "200 OK", "ok", "completed", "no_error", "", 302.0)),
        *(({"error": value}, None) for value in (False, "False", 0, "null", "{}", {"message": None}, float("nan"))),
        ({"status": "503 Service Unavailable"}, "status 503"),
        ({"status": "ERROR"}, "status ERROR"),
        ({"status_code": 200, "status": "timed out"}, "status timed out"),
        ({"success": False}, "the request failed"),
        ({"success": "0"}, "the request failed"),
        ({"error": True}, "the request failed"),
        ({"error": '{"type": "Timeout", "message": "too slow"}', "status": 500}, "Timeout: too slow"),
        ({"response": {"error": "out of quota"}}, "out of quota"),
    ],
)
def test_errors(cells, error):
    assert read(**cells).error == error


@pytest.mark.parametrize(
    "text",
    [
        *("42", "null", '"quoted"', "[1] see the manual", "[1, 2]", '["a", "b"]', "data: is plural", "{'a': 1}"),
        *('{"answer": "yes"}', '{"label": "spam", "text": "buy"}', '{"choices": ["a", "b"]}', '{"cut": "sho'),
        *('{"role": "engineer", "content": "x"}', '[{"role": "user", "name": "Ada"}]', '{"error": null, "n": 1}'),
        '{"predictions": [0.3]}',
    ],
)
def test_a_response_that_only_looks_like_a_payload_stays_as_it_was(text):
    trace = read(response=text)
    assert (trace.response, trace.error) == (text, None)


@pytest.mark.parametrize(("value", "text"), [(42, "42"), (False, "false"), (["a", 1], '["a",1]'), (b"a", "a")])
def test_any_value_is_accepted(value, text):
    trace = read(request=value, response=value)
    assert trace.request == trace.response == text


@pytest.mark.parametrize(
    "context",
    [
        ["one", "", None, "two"],
        '["one", "two"]',
        "['one', 'two']",
        "['one'\n 'two']",
        [{"page_content": "one"}, {"content": None, "text": "two"}],
        [{"node": {"text": "one"}, "score": 1}, {"id": "7", "metadata": {"text": "two"}}],
        [{"absatz": "one", "score": 0.5}, {"absatz": "two"}],
        "[Document(metadata={'at': datetime.date(2027, 1, 1)}, page_content='one'), Document(page_content='two')]",
        {"documents": [["one", "two"]]},
        [[{"text": "one"}, 0.9], [{"text": "two"}, 0.8]],
        [[("text", "one")], [("text", "two")]],
    ],
)
def test_context_shapes(context):
    assert [chunk.content for chunk in read(contexts=context).chunks] == ["one", "two"]


def test_context_edges():
    assert read(context="[1] one text").chunks == [Chunk("[1] one text")]
    assert read(chunks=[{"text": "t", "metadata": {"source": "a.md"}}]).chunks == [Chunk("t", "a.md")]
    assert json.loads(read(chunks=[{"q": "Open?", "a": "At 9"}]).chunks[0].content) == {"q": "Open?", "a": "At 9"}
    for nothing in ("[]", "null", [{"content": ""}], [{"id": "d1", "score": 0.4}], {"user": "u1", "locale": "nb"}):
        assert read(context=nothing).chunks == []


def test_cost():
    tokens = {"request": "q", "input_tokens": 1_000_000, "output_tokens": 500_000}
    priced = RowReader(prices={"ours": Price(input=1, output=4)})
    assert priced.read(tokens | {"model": "ours"}).cost_usd == 3
    assert priced.read(tokens | {"model": "theirs"}).cost_usd is None
    assert priced.read(tokens | {"model": "theirs", "cost": "$0.25"}).cost_usd == 0.25
    assert priced.read(tokens | {"model": "ours", "cost": "$0.25"}).cost_usd == 3
    assert read(cost=0.25).cost_usd == 0.25
    assert read(model="gpt-4o-mini", usage={"prompt_tokens": 10, "completion_tokens": 2}).cost_usd > 0


def test_a_trace_column_that_holds_no_trace_is_kept():
    assert (read(trace="Traceback …").trace, read(trace="Traceback …").span_count) == ("Traceback …", None)


def test_unity_gateway_columns():
    row = {"request_id": "r", "event_time": "2027-01-02T10:00:00Z", "latency_ms": 31, "status_code": 200}
    trace = read(**row, time_to_first_byte_ms=4, request='{"messages": [{"role": "user", "content": "q"}]}')
    assert (trace.request_id, trace.timestamp.hour, trace.execution_time_ms, trace.request) == ("r", 10, 31, "q")
