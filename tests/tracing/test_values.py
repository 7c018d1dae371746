import json
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from monitor.traces.cells.jsontext import to_json
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.otlp import decode_spans
from monitor.tracing import LlmMetadata, Tracer, diagnostics, dropped_spans, trace
from monitor.tracing.active import captured
from monitor.tracing.otlp import encoded
from monitor.tracing.values import LONGEST_VALUE
from tests.tracing.helpers import attributes, only


class Hostile:
    def __getattribute__(self, name):
        raise RuntimeError(name)

    def __repr__(self):
        raise RuntimeError


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError


class Colour(Enum):
    RED = "red"


class Account(BaseModel):
    name: str
    pin: SecretStr


@dataclass
class Order:
    day: date
    note: str = field(default="private", repr=False)


def recorded(value):
    with captured() as spans, Tracer() as root:
        root.set_parameters(value)
    return spans[0].attributes["output.value"]


def test_the_usual_objects_are_recorded_as_their_data():
    value = [Colour.RED, Decimal("1.5"), {1: (2,)}, np.arange(2), np.float32(0.5), float("nan"), b"\xff"]
    assert json.loads(recorded([*value, Order(date(2020, 1, 2)), Account(name="a", pin="1234")])) == [
        *("red", "1.5", {"1": [2]}, [0, 1], 0.5, None, "<bytes object of length 1>"),
        *({"day": "2020-01-02"}, {"name": "a", "pin": {}}),
    ]


def test_an_iterator_is_not_consumed():
    numbers = iter([1, 2])
    recorded({"numbers": numbers})
    assert list(numbers) == [1, 2]


def test_an_object_that_fails_at_every_touch_passes_through():
    hostile = Hostile()
    assert trace(name="f")(lambda value: value)(hostile) is hostile
    assert attributes("f")["output.value"] == "<Hostile object>"
    assert only().response is None


def test_an_error_that_cannot_be_printed_still_fails_the_request():
    with pytest.raises(UnprintableError), Tracer():
        raise UnprintableError
    assert only().error == "UnprintableError"


def test_cycles_depth_and_repeats_are_cut():
    cycle, deep, wide = [], [], ["leaf"]
    cycle.append(cycle)
    for _ in range(5000):
        deep = [deep]
    for _ in range(25):
        wide = [wide] * 10
    for value in (cycle, deep, wide, [10**5000]):
        assert "[cut" in recorded(value) and len(recorded(value)) <= LONGEST_VALUE


def test_a_huge_text_keeps_both_ends_and_marks_the_cut():
    text = recorded("start" + "x" * 20_000_000 + "end")
    assert text.startswith("start") and text.endswith("end") and "[cut: 19,000,008 characters]" in text


@pytest.mark.parametrize("written", [lambda value: value, json.dumps])
def test_a_huge_conversation_stays_json_and_keeps_its_latest_question(written):
    messages = [{"role": "user", "content": "x" * 1000}] * 3000 + [{"role": "user", "content": "And now?"}]
    with Tracer(input=written(messages)):
        pass
    assert only().request == "And now?"
    assert len(only().request_raw) < 1.1 * LONGEST_VALUE and "[cut" in only().request_raw


ANY = st.recursive(
    st.none() | st.integers() | st.floats() | st.binary() | st.dates() | st.builds(object) | st.text(st.characters()),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["content", "role", "score", "prompt", "choices", 1, "\ud800"]), inner, max_size=3
        )
    ),
    max_leaves=5,
)


@settings(max_examples=100)
@given(st.sampled_from(["LLM", "RETRIEVER", "RERANKING", "EMBEDDING", "TOOL", "\ud800"]), ANY, ANY)
def test_any_value_anywhere_gives_a_request_that_can_be_stored_and_sent(trace_type, value, other):
    with captured() as spans, Tracer(trace_type, name=other, input=value) as root:
        assert len(list(trace(trace_type)(lambda: (chunk for chunk in (value, other)))())) == 2
        root.set_parameters(value, LlmMetadata(other, value, value, other, value))
        names = ("conversation_id", "distinct_id", "token_usage", "token_cost", "completion_time", "additional_data")
        request_id = root.track(other, value, other, value, value, **dict.fromkeys(names, value))
    assert not dropped_spans() and not [topic for topic in diagnostics.counters.logged_at if "failed" in topic]
    assert trace_from_spans(decode_spans(encoded(spans))).request_id == request_id
    assert len(json.loads(to_json(spans))) == 2
