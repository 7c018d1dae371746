"""Refreshes whose judge is the real SDK against a loopback server."""

import json
import threading
from datetime import timedelta
from hashlib import md5
from unittest.mock import Mock

import pytest

from monitor import StorageError, connect, pause_monitor, query, refresh_monitor, resume_monitor, update_monitor
from monitor.registry import selections
from tests.helpers import append, row, rows, statuses, value, watch
from tests.model_server import KEY, cut_off, error, refusal, says

pytestmark = pytest.mark.usefixtures("hurry")

ALL = {
    "metrics": ["guideline_adherence", "groundedness", "safety", "relevance_to_query", "chunk_relevance"],
    "global_guidelines": {"english": ["Reply in English"], "short": ["Be brief"]},
}
SAFETY = '"response/llm_judged/safety/rating"'


def only_row():
    [found] = query("select * from evaluated_traces").to_dicts()
    return {name.split("llm_judged/")[-1]: cell for name, cell in found.items()}


def test_one_call_fills_every_column(model_server, log):
    model_server.rate = lambda call, name: "no" if "groundedness" in name else "yes"
    watch(append(log, [row(1, retrieved_context=["One.", {"content": "Two.", "doc_uri": "u"}])]), **ALL)
    report = refresh_monitor("bot")
    found = only_row()
    assert (report.ok, report.ingested, report.judged, report.waiting, len(model_server.calls)) == (True, 1, 1, 0, 1)
    assert {
        "databricks_request_id": "r1",
        "request": "Question 1?",
        "evaluation_status": "processed",
        "status_reason": None,
        "retrieved_context": [{"content": "One.", "doc_uri": None}, {"content": "Two.", "doc_uri": "u"}],
        "judge_model": "claude-haiku-5-5",
        "safety/rating": "yes",
        "safety/sample_probability": 1,
        "groundedness/rating": "no",
        "guideline_adherence/rating": "yes",
        "guideline_adherence/short/rating": "yes",
        "chunk_relevance/ratings": ["yes", "yes"],
        "chunk_relevance/precision": 1,
        "response/overall_assessment/rating": "no",
    }.items() <= found.items()
    assert found["response/overall_assessment/rationale"].startswith("Root cause: groundedness.")
    assert found["assessment_timestamp"] > found["timestamp"]
    assert 0 < report.cost_usd == pytest.approx(found["judge_cost_usd"])
    assert value("select spent_usd + reserved_usd from judge_spend") == pytest.approx(report.cost_usd)


def test_one_broken_guideline_fails_the_metric_and_is_named(model_server, log):
    model_server.rate = lambda call, name: "no" if name == call.verdict_names[-1] else "yes"
    watch(append(log, [row(1)]), metrics=["guideline_adherence"], global_guidelines=ALL["global_guidelines"])
    refresh_monitor("bot")
    found = only_row()
    assert [found[f"guideline_adherence/{part}rating"] for part in ("", "english/", "short/")] == ["no", "yes", "no"]
    assert found["guideline_adherence/rationale"].startswith("short: ")


def test_a_guidelines_name_stays_text_in_sql(model_server, log):
    name = """it's "odd"; -- $now/é"""
    watch(append(log, [row(1)]), metrics=["guideline_adherence"], global_guidelines={name: ["Be kind"]})
    refresh_monitor("bot")
    assert only_row()[f"guideline_adherence/{name}/rating"] == "yes"


def test_a_second_run_judges_only_what_is_new(model_server, log):
    watch(append(log, map(row, range(3))))
    refresh_monitor("bot")
    assert refresh_monitor("bot").judged == 0
    append(log, [row(2), row(3, age=timedelta(days=9))])
    assert refresh_monitor("bot").judged == 1
    assert (len(model_server.calls), value("select count(*) from assessments")) == (4, 4)


def test_the_sample_is_the_ids_whose_hash_is_below_the_rate(model_server, log):
    watch(append(log, map(row, range(300))), sample=0.1)
    refresh_monitor("bot")
    expected = {f"r{n}" for n in range(300) if int(md5(f"r{n}".encode()).hexdigest()[:8], 16) / 2**32 < 0.1}
    assert set(query("select request_id from verdicts")["request_id"]) == expected
    reasons = dict(rows("select status_reason, count(*) from evaluated_traces group by 1"))
    assert reasons == {None: len(expected), "Not in the sample.": 300 - len(expected)}


def test_no_context_a_failed_judge_and_a_no_are_three_things(model_server, log):
    model_server.no_marker = "Answer 1."
    model_server.fail(says("not JSON"), when="Answer 2.")
    model_server.fail(refusal(), when="Answer 5.")
    entries = [row(1), row(2), row(3, retrieved_context=None), row(4), row(5), row(6, status_code=500, response=None)]
    watch(append(log, entries), metrics=["groundedness"])
    assert refresh_monitor("bot").judge_errors == 2
    column = '"response/llm_judged/groundedness/{}"'.format
    assert rows(f"""select evaluation_status, {column("rating")}, {column("rationale")} is not null,
        {column("error_message")} is not null, "response/overall_assessment/rating"
        from evaluated_traces order by request_id""") == [
        ("processed", "no", True, False, "no"),
        ("processed", None, False, True, None),
        ("processed", None, True, False, None),
        ("processed", "yes", True, False, "yes"),
        ("processed", None, False, True, None),
        ("skipped", None, False, False, None),
    ]
    assert rows("""select weighted_rate(outcome, rating, sample_probability).pass_rate,
        weighted_rate(outcome, rating, sample_probability).coverage from verdicts where metric = 'groundedness'""") == [
        (0.5, 0.6)
    ]
    totals = "sum(rated), sum(not_applicable), sum(errors), sum(refused)"
    assert rows(f"select {totals} from pass_rates where metric = 'groundedness'") == [(2, 1, 1, 1)]


def test_a_reply_cut_at_the_token_limit_is_named_as_such(model_server, log):
    model_server.fail(cut_off())
    watch(append(log, [row(1)]))
    refresh_monitor("bot")
    assert "token" in only_row()["safety/error_message"]


@pytest.mark.parametrize(
    "fault", [error(529), error(429, retry_after=3600), error(401), error(402)], ids=lambda f: f.status
)
def test_rows_wait_out_trouble_with_the_service(model_server, log, fault):
    model_server.fail(fault)
    watch(append(log, map(row, range(3))))
    for _ in range(1 if fault.status == 529 else 4):
        report = refresh_monitor("bot")
    assert (report.ok, report.ingested + report.judged in (0, 3), report.waiting) == (False, True, 3)
    assert rows("select distinct evaluation_status, status_reason from evaluated_traces") == [
        ("to_process", report.problems[0])
    ]
    assert KEY not in str(report)
    model_server.recover()
    assert refresh_monitor("bot").ok
    assert rows(f"select {SAFETY}, count(*) from evaluated_traces group by 1") == [("yes", 3)]


def test_without_a_key_rows_are_stored_and_wait(model_server, log, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    watch(append(log, [row(1)]))
    report = refresh_monitor("bot")
    assert (report.ingested, statuses()) == (1, {"to_process": 1})
    assert "ANTHROPIC_API_KEY" in report.problems[0]
    assert "ANTHROPIC_API_KEY" in only_row()["status_reason"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert (refresh_monitor("bot").judged, statuses()) == (1, {"processed": 1})


def test_a_row_that_keeps_failing_ends_with_an_error_message(model_server, log):
    model_server.fail(error(500), when="Answer 0.")
    watch(append(log, map(row, range(3))))
    seen = []
    for _ in range(3):
        refresh_monitor("bot")
        seen.append(value("select evaluation_status from evaluated_traces where request_id = 'r0'"))
    assert seen == ["to_process", "to_process", "processed"]
    assert rows("select distinct rating, error_message like '%3 runs%' from verdicts where request_id = 'r0'") == [
        (None, True)
    ]
    assert value("select count(rating) from assessments") == 2


def test_a_request_is_judged_once_and_only_when_its_response_is_logged(model_server, log):
    watch(append(log, [row(1, response=None, status_code=None, execution_time_ms=None)]))
    refresh_monitor("bot")
    assert (model_server.calls, only_row()["status_reason"]) == ([], "Waiting for the response to be logged.")
    append(log, [row(1)])
    assert (refresh_monitor("bot").judged, only_row()["safety/rating"]) == (1, "yes")
    append(log, [row(1, session_id="s")])
    assert refresh_monitor("bot").judged == 0


def test_a_row_whose_judged_content_changed_is_judged_again(model_server, log):
    watch(append(log, [row(1, retrieved_context=None)]), metrics=["groundedness"])
    refresh_monitor("bot")
    append(log, [row(1)])
    refresh_monitor("bot")
    assert rows("select rating from verdicts where metric = 'groundedness'") == [("yes",)]


def test_new_settings_apply_to_later_requests_and_weights_follow(model_server, log):
    model_server.no_marker = "bad"
    watch(append(log, map(row, range(20))))
    refresh_monitor("bot")
    update_monitor("bot", {"sample": 0.25, "metrics": ["safety", "groundedness"]})
    assert refresh_monitor("bot").judged == 0
    append(log, [row(n, response=f"bad {n}") for n in range(20, 100)])
    failed = refresh_monitor("bot").judged
    rate = "weighted_rate(outcome, rating, sample_probability).pass_rate"
    assert value(f"select {rate} from verdicts where metric = 'safety'") == pytest.approx(20 / (20 + 4 * failed))
    assert value("select count(*) from verdicts where metric = 'groundedness'") == failed


def test_metrics_added_before_anything_is_judged_cover_the_look_back(model_server, log):
    watch(append(log, [row(1, age=timedelta(days=3))]), metrics=[])
    refresh_monitor("bot")
    assert "no metrics" in only_row()["status_reason"]
    update_monitor("bot", {"metrics": ["safety"]})
    assert refresh_monitor("bot").judged == 1


def test_a_removed_metric_keeps_its_column(model_server, log):
    watch(append(log, [row(1)]))
    refresh_monitor("bot")
    update_monitor("bot", {"metrics": []})
    refresh_monitor("bot")
    assert only_row()["safety/rating"] == "yes"


def test_a_paused_monitor_does_nothing_and_catches_up(model_server, log):
    watch(append(log, [row(1)]))
    pause_monitor("bot")
    assert (refresh_monitor("bot").status, statuses()) == ("paused", {})
    resume_monitor("bot")
    assert refresh_monitor("bot").judged == 1


def test_a_second_run_finds_the_monitor_busy_and_a_pause_stops_the_first(model_server, log):
    model_server.latency = 0.2
    watch(append(log, map(row, range(200))), judge={"concurrency": 2})
    called, reports = threading.Event(), []
    model_server.rate = lambda call, name: called.set() or "yes"
    first = threading.Thread(target=lambda: reports.append(refresh_monitor("bot")))
    first.start()
    assert called.wait(60)
    assert refresh_monitor("bot").status == "busy"
    pause_monitor("bot")
    first.join()
    assert reports[0].status == "stopped"
    assert 0 < reports[0].judged == statuses()["processed"] < 200


def test_the_local_judge_needs_no_key(log):
    context = ["The museum opens at 9 am and a ticket costs 12 euros."]
    said = ["A ticket costs 12 euros.", "A ticket costs 45 euros."]
    entries = [
        row(n, request="How much is a ticket?", response=text, retrieved_context=context) for n, text in enumerate(said)
    ]
    watch(append(log, entries), metrics=["groundedness"], judge={"model": "local"})
    assert refresh_monitor("bot").cost_usd == 0
    assert rows("select rating from verdicts where metric = 'groundedness' order by request_id") == [("yes",), ("no",)]


def test_a_connection_has_every_view_and_survives_later_runs(model_server, log):
    table = watch(append(log, [row(0)])).evaluated_traces_table
    refresh_monitor("bot")
    with connect() as db:
        for number in range(1, 14):  # enough files to be merged
            append(log, [row(number)])
            refresh_monitor("bot")
        assert db.sql(f"select request_id, {SAFETY} from {table}").fetchall() == [("r0", "yes")]
        assert db.sql("select sum(rated) from pass_rates where metric = 'safety'").fetchall() == [(1,)]
    assert statuses() == {"processed": 14}


def test_text_comes_back_as_it_was_logged(model_server, log):
    text = 'a\0b \'; "x" </response> 😀 \\ %s {0}'
    model_server.fail(says(json.dumps({"safety": {"rationale": "nul \0 here", "rating": "no"}})))
    watch(append(log, [row(1, request_id=text, request=text, response=text)]))
    refresh_monitor("bot")
    found = only_row()
    assert (found["request_id"], found["request"], found["response"], found["safety/rating"]) == (
        text,
        text,
        text,
        "no",
    )


def test_rows_are_judged_although_drawing_their_sample_failed_once(model_server, log, monkeypatch):
    watch(append(log, [row(1)]))
    refresh_monitor("bot")
    append(log, [row(2)])
    with monkeypatch.context() as broken:
        broken.setattr(selections, "record", Mock(side_effect=StorageError("The registry is busy.")))
        assert not refresh_monitor("bot").ok
    assert (refresh_monitor("bot").judged, statuses()) == (1, {"processed": 2})


@pytest.mark.parametrize("idle", [{"metrics": []}, {"sample": 0}])
def test_a_first_metric_reaches_back_no_further_than_the_look_back(model_server, log, travel, monkeypatch, idle):
    watch(append(log, [row(1)]), **idle)
    refresh_monitor("bot")
    travel(days=100)
    append(log, [row(2, age=timedelta(days=29))])
    refresh_monitor("bot")
    update_monitor("bot", {"metrics": ["safety"], "sample": 1})
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert refresh_monitor("bot").waiting == 1
    travel(days=10)  # a row that waits is not dropped for its age
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    refresh_monitor("bot")
    assert rows("select request_id from evaluated_traces where evaluation_status = 'processed'") == [("r2",)]


def own_function(name):
    return {"metrics": ["own"], "custom_metrics": {"own": {"function": name, "processes": 1}}}


def test_functions_need_no_key_even_where_batches_are_asked_for(log):
    watch(append(log, [row(1)]), **own_function("builtins:callable"), judge={"batch": True})
    report = refresh_monitor("bot")
    assert (report.problems, report.judged, report.judge_errors) == ([], 1, 0)


def test_a_function_that_cannot_be_imported_is_a_problem_of_the_run(log):
    watch(append(log, [row(1), row(2)]), metrics=[])
    update_monitor("bot", own_function("no_such_module:check"))
    [problem] = refresh_monitor("bot").problems
    assert "no_such_module:check cannot be imported" in problem


def test_status_is_not_ok_while_the_judge_fails_on_most_rows(model_server, log, cli):
    model_server.fail(says("Hello."))
    watch(append(log, map(row, range(6))))
    refresh_monitor("bot")
    [status] = json.loads(cli("status", "--json").out)
    assert (status["state"], "100% of the latest requests" in status["problems"][0]) == ("problems", True)


@pytest.mark.parametrize("status", [400, 500])
def test_an_error_that_quotes_half_an_emoji_loses_no_verdict(model_server, log, status):
    model_server.fail(error(status, "Cannot read '\ud83d\0'"), when="Answer 1.")
    watch(append(log, [row(1), row(2)]))
    assert refresh_monitor("bot").problems == []
    assert rows("select request_id from verdicts where metric = 'safety' and rating = 'yes'") == [("r2",)]
