import json
import re
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from monitor.demo.app import QUESTIONS, answer, write_logs
from monitor.judges.local.judge import LocalRater
from monitor.metrics.verdicts import Check
from monitor.traces.model import Chunk, Trace
from monitor.traces.rows.reader import RowReader
from monitor.traces.spans.stored import describe, spans_of
from monitor.traces.spans.tree import in_tree_order

NOW = datetime(2026, 3, 14, 9, 30, tzinfo=UTC)


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo") / "logs"
    count = write_logs(folder, NOW)
    files = {path.stem: list(map(json.loads, path.read_bytes().splitlines())) for path in sorted(folder.iterdir())}
    return count, files, [row for rows in files.values() for row in rows]


def test_logs_cover_thirty_days_with_a_file_a_day(logs):
    count, files, rows = logs
    times = [datetime.fromisoformat(row["timestamp"]) for row in rows]
    assert 2000 < count == len({row["request_id"] for row in rows}) == len(rows) < 5000
    assert times == sorted(times)
    assert NOW - timedelta(days=30) < times[0] < NOW - timedelta(days=29)
    assert NOW - timedelta(hours=6) < times[-1] <= NOW
    assert all(row["timestamp"].startswith(day) for day, rows in files.items() for row in rows)
    hours = Counter(time.hour for time in times)
    assert hours[15] > 3 * hours[3]


def test_the_new_version_takes_over_for_the_last_days(logs):
    rows = logs[2]
    versions = [row["app_version"] for row in rows]
    assert versions == sorted(versions)
    release = datetime.fromisoformat(rows[versions.index("1.1")]["timestamp"])
    assert timedelta(days=2) < NOW - release < timedelta(days=3)


def test_logs_hold_what_the_app_said_and_a_few_failures(logs):
    rows = logs[2]
    assert 0 < sum(row["status_code"] != 200 for row in rows) < len(rows) / 30
    for row in rows[::40]:
        reply = answer(row["request"]["messages"][-1]["content"], row["app_version"])
        assert [chunk["doc_uri"] for chunk in row["retrieved_context"]] == [doc.doc_uri for doc in reply.documents]
        if row["status_code"] == 200:
            assert row["response"]["choices"][0]["message"]["content"] == reply.text


def test_each_row_has_a_span_tree_that_agrees_with_it(logs):
    rows = logs[2]
    for row in [*rows[::200], next(row for row in rows if row["status_code"] != 200)]:
        trace, bare = RowReader().read(row), RowReader().read({**row, "trace": None})
        tree = in_tree_order(spans_of(trace.trace))
        assert [(describe(span).kind, depth) for span, depth in tree] == [("chain", 0), ("retriever", 1), ("llm", 1)]
        chain, retriever, llm = (span for span, _ in tree)
        assert chain.start_ns < retriever.start_ns < retriever.end_ns < llm.start_ns < llm.end_ns < chain.end_ns
        assert chain.end_ns - chain.start_ns == row["execution_time_ms"] * 10**6
        assert describe(retriever).documents == trace.chunks
        assert (describe(llm).output, describe(llm).output_tokens) == (bare.response, bare.output_tokens)
        assert (trace.response, trace.cost_usd) == (bare.response, bare.cost_usd)
        assert bool(llm.error) == bool(trace.error) == (row["status_code"] != 200)


def test_logs_are_seeded(logs, tmp_path):
    write_logs(tmp_path, NOW)
    assert list(map(json.loads, (tmp_path / "2026-03-13.jsonl").read_bytes().splitlines())) == logs[1]["2026-03-13"]


@pytest.mark.parametrize("question", QUESTIONS, ids=lambda question: question.text)
def test_the_old_version_gives_the_reference_figures_or_admits_ignorance(question):
    text = answer(question.text, "1.0").text
    assert bool(re.search("don't know|couldn't find|don't have any", text)) == (question.reference is None)
    assert set(re.findall(r"\d+", question.reference or "")) <= set(re.findall(r"\d+", text))


def test_the_local_judge_tells_the_versions_apart():
    judge = LocalRater()

    def failures(version):
        replies = [(question.text, answer(question.text, version)) for question in QUESTIONS]
        traces = [Trace(request=q, response=a.text, chunks=[Chunk(d.content) for d in a.documents]) for q, a in replies]
        return sum(judge.assess(trace, [Check("groundedness")])[0].rating == "no" for trace in traces)

    assert failures("1.0") <= 2
    assert failures("1.1") >= len(QUESTIONS) / 3


def test_an_unknown_version_is_refused():
    with pytest.raises(ValueError, match="not '2'"):
        answer("Do you provide helmets?", "2")
