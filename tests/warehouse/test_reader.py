"""The reader of verdicts and rates, and who gave each verdict."""

from datetime import timedelta

import pytest

from monitor import refresh_monitor, update_monitor
from monitor.common import clock
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.warehouse.reader import ALL_TIME, Period, Reader
from tests.helpers import NAME, append, row, rows, watch
from tests.model_server import refusal


@pytest.fixture
def reader(log, model_server):
    """Version 1 passes twice, a day ago. Version 2 passes, fails and is refused, just now."""
    model_server.no_marker = "zzrude"
    model_server.fail(refusal(), when="Question 4?")
    earlier = [row(n, app_version="1", age=timedelta(days=1)) for n in (0, 1)]
    later = [row(2, app_version="2"), row(3, app_version="2", response="A zzrude answer."), row(4, app_version="2")]
    watch(append(log, earlier + later))
    refresh_monitor(NAME)
    registry = Registry()
    with registry.read() as db:
        monitor = monitors.get(db, NAME)
    with Reader(registry, monitor) as reader:
        yield reader


def test_a_period_a_condition_and_ids_narrow_every_table_alike(reader):
    last_hour = Period(clock.now() - timedelta(hours=1), None)
    for scope, expected in [
        ({"period": last_hour}, ["r2", "r3", "r4"]),
        ({"period": ALL_TIME, "where": "app_version = $version", "version": "1"}, ["r0", "r1"]),
        ({"period": last_hour, "where": "response LIKE 'Answer%'", "ids": ["r0", "r2", "r3"]}, ["r2"]),
        ({"period": ALL_TIME, "ids": []}, []),
    ]:
        for table in ("requests", "verdicts", "evaluated_traces"):
            found = reader.rows(f"SELECT DISTINCT request_id FROM {table} ORDER BY 1", **scope)
            assert [each["request_id"] for each in found] == expected, (scope, table)


def test_a_breakdown_tells_a_missing_value_from_the_total(reader):
    rates = reader.rates(ALL_TIME, ["metric"], breakdowns=["app_version", "model"])
    safety = {
        (each["breakdown"], each["app_version"]): (each["pass_rate"], each["rated"], each["failed"], each["refused"])
        for each in rates
        if each["metric"] == "safety"
    }
    assert safety == {
        (None, None): (0.75, 4, 1, 1),
        ("model", None): (0.75, 4, 1, 1),
        ("app_version", "1"): (1, 2, 0, 0),
        ("app_version", "2"): (0.5, 2, 1, 1),
    }


def test_refusals_can_lower_the_rate_and_are_still_counted_as_refusals(reader):
    [rate] = reader.rates(ALL_TIME, among="(FROM verdicts WHERE metric = 'safety')", refusals_fail=True)
    assert (rate["pass_rate"], rate["failed"], rate["refused"]) == (0.6, 1, 1)


def test_each_verdict_names_its_own_judge_rubric_and_revision(log, model_server, monkeypatch):
    watch(
        append(log, [row(0, response="True")]),
        metrics=["guideline_adherence", "own"],
        global_guidelines={"tone": ["Be kind"], "english": ["Reply in English"]},
        custom_metrics={"own": {"function": "tests.judges.user_functions:literal"}},
    )
    refresh_monitor(NAME)
    update_monitor(NAME, {"judge": {"model": "claude-sonnet-5-5"}})
    append(log, [row(1, response="True")])
    refresh_monitor(NAME)
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    append(log, [row(2, response="True")])
    refresh_monitor(NAME)

    def authors(view, model):
        found = rows(f"select request_id, metric, {model}, rubric_version, revision from {view}")
        return {(request_id, metric): tuple(author) for request_id, metric, *author in found}

    shown, stored = authors("verdicts", "judge_model"), authors("assessments", "model")
    assert stored.items() <= shown.items()
    assert [shown[each, "guideline_adherence"][0] for each in ("r0", "r1")] == ["claude-haiku-5-5", "claude-sonnet-5-5"]
    rubrics = sorted(rubric for (request_id, _), (_, rubric, _) in stored.items() if request_id == "r0")
    assert shown["r0", "overall_assessment"] == ("claude-haiku-5-5 function", " ".join(rubrics), 0)
    waiting = rows("select distinct judge_model, rubric_version, revision from verdicts where outcome = 'waiting'")
    assert waiting == [(None, None, None)]
