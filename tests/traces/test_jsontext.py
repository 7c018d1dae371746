import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest

from monitor.errors import BadRowError
from monitor.traces.cells.jsontext import parse_json, to_json


def test_reads_what_python_writes():
    written = json.dumps({"a": float("nan"), "b": [float("-inf")], "c": "cut \ud83d", "d": 10**400, "e": "🐕"})
    assert parse_json(written.encode()) == {"a": None, "b": [None], "c": "cut \ufffd", "d": 10**400, "e": "🐕"}


def test_a_long_integer_id_keeps_every_digit():
    assert parse_json(json.dumps({"id": 2**127 + 1})) == {"id": 2**127 + 1}


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b'{"a": ', "not valid JSON"),
        (b"", "not valid JSON"),
        ('{"a": "é"}'.encode("cp1252"), "another encoding"),
        (b"[" * 100_000, "1,024 levels"),
        (b"[NaN," + b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_says_why_it_cannot_parse(data, reason):
    with pytest.raises(BadRowError, match=reason):
        parse_json(data)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (datetime(2027, 1, 2, tzinfo=UTC), "2027-01-02T00:00:00+00:00"),
        (time(1, 2, tzinfo=UTC), "01:02:00+00:00"),
        (timedelta(seconds=2), "0:00:02"),
        ([b"text", b"\xff", memoryview(b"a")], ["text", "/w==", "a"]),
        ([Decimal("1.50"), Decimal("NaN"), 2**70], [1.5, None, 2**70]),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        ({1: "\ud800", date(2027, 1, 2): (1, {2})}, {"1": "\ufffd", "2027-01-02": [1, [2]]}),
    ],
)
def test_writes_whatever_a_database_yields(value, expected):
    assert json.loads(to_json(value)) == expected


def test_a_value_too_deep_to_write_stays_valid_json_and_marks_the_cut():
    assert "[cut: nested too deeply]" in str(json.loads(to_json(parse_json("[" * 1000 + "]" * 1000))))
