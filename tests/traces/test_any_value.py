"""No value crashes a reader, and whatever is read fits its column."""

import contextlib
import json
import random
from dataclasses import asdict

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.errors import BadRowError
from monitor.traces.cells.jsontext import decoded, parse_json, to_json
from monitor.traces.rows.columns import COLUMN_NAMES
from monitor.traces.rows.reader import RowReader
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.otlp import decode_logs, decode_spans
from monitor.traces.spans.stored import describe, spans_of
from monitor.traces.spans.tree import has_root
from tests.traces.test_samples import OTLP_FILES, ROW_FILES, SAMPLES, rows_of, spans_by_trace

ODD = [
    None,
    True,
    0,
    -1,
    1.5,
    2**31,
    2**70,
    1e308,
    float("nan"),
    "",
    "\ud800",
    "user",
    "[{",
    [],
    [[]],
    [None],
    [{}],
    {},
]
ODD += [{"type": []}, {"role": {}}, ["user", {}], {"role": "tool"}, {"text": 1}, [{"type": "text"}]]
ROUNDS = 150

text = st.text(st.characters(), max_size=12)
words = st.sampled_from("role content type text messages choices output error usage spans info data user".split())  # noqa: SIM905
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | text | words,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words | text, inner, max_size=3),
    max_leaves=8,
)
database_values = st.datetimes() | st.dates() | st.times() | st.timedeltas() | st.decimals() | st.binary() | st.uuids()


def assert_storable(trace):
    orjson.dumps(asdict(trace))  # refuses lone surrogates
    assert 0 <= (trace.status_code or 0) < 2**31
    for count in (trace.execution_time_ms, trace.input_tokens, trace.output_tokens):
        assert count is None or (type(count) is int and 0 <= count < 2**63)
    texts = [trace.request_id, trace.request, trace.response, trace.error, trace.model, *trace.evidence]
    texts += [turn.content for turn in trace.history] + [call.name for call in trace.tool_calls]
    assert all(value is None or (type(value) is str and value) for value in texts[:5])
    assert all(value is None or type(value) is str for value in texts)
    for span in spans_of(trace.trace):
        describe(span)


def read(row):
    with contextlib.suppress(BadRowError):
        assert_storable(RowReader().read(row))


def damaged(value, rng):
    """A copy in which one value, at any depth and inside JSON text too, is replaced."""
    inner = decoded(value)
    if not inner or not isinstance(inner, dict | list) or rng.random() < 0.08:
        return rng.choice(ODD)
    copy = inner.copy()
    nested = [key for key in (copy if isinstance(copy, dict) else range(len(copy)))]  # noqa: C416
    weights = [5 if isinstance(decoded(copy[key]), dict | list) else 1 for key in nested]
    (key,) = rng.choices(nested, weights)
    copy[key] = damaged(copy[key], rng)
    return json.dumps(copy) if isinstance(value, str) else copy


@given(json_values | database_values)
def test_any_value_in_any_column(value):
    parse_json(to_json(value))
    read(value)
    for column in COLUMN_NAMES:
        read({"request": "q", column: value})
        read({"request": "q", column: to_json(value)})


@given(st.text("0123456789 :/.-+,eTZJanPM", max_size=24))
def test_any_text_as_a_time_or_number(value):
    for column in ("timestamp", "latency_ms", "status", "input_tokens", "cost", "id"):
        read({"request": "q", column: value})


@given(json_values)
def test_what_python_writes_is_read(value):
    written = json.dumps(value)
    without_halves = json.dumps(value, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    expected = json.loads(without_halves, parse_constant=lambda _: None)
    assert parse_json(written) == expected


@pytest.mark.parametrize("name", ROW_FILES)
def test_damaged_rows(name):
    rng, rows = random.Random(name), rows_of(name)
    for _ in range(ROUNDS * 2):
        read(damaged(damaged(rng.choice(rows), rng), rng))


@pytest.mark.parametrize("name", [name for name in OTLP_FILES if ".json" in name])
def test_damaged_spans(name):
    rng, bodies = random.Random(name), rows_of(name)
    stored = [json.loads(to_json(spans)) for spans in spans_by_trace(name).values()]
    for _ in range(ROUNDS):
        read({"trace": damaged(damaged(rng.choice(stored), rng), rng)})
    for _ in range(ROUNDS // 10):
        with contextlib.suppress(BadRowError):
            spans = decode_spans(damaged(rng.choice(bodies), rng))
            has_root(spans)
            if trace := trace_from_spans(spans):
                assert_storable(trace)


def test_damaged_protobuf():
    rng, body = random.Random(0), (SAMPLES / "otlp_genai_openai_v2.pb").read_bytes()
    for _ in range(ROUNDS):
        at = rng.randrange(len(body))
        for decode in (decode_spans, decode_logs):
            with contextlib.suppress(BadRowError):
                if trace := trace_from_spans(decode(body[:at] + rng.randbytes(1) + body[at + 1 :])):
                    assert_storable(trace)


@pytest.mark.parametrize("opening", ["[", '{"input":', '{"messages":[', '{"results":', '{"node":', '{"output":'])
def test_nesting_up_to_the_limit(opening):
    closing = "".join({"[": "]", "{": "}"}.get(char, "") for char in reversed(opening))
    value = parse_json(opening * (1000 // len(closing)) + "1" + closing * (1000 // len(closing)))
    for column in COLUMN_NAMES:
        read({"request": "q", column: value})
