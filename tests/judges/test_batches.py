"""Judging by batch: half the price, the same verdicts, and never paid for twice."""

import json
import socket
from dataclasses import replace
from datetime import timedelta

import pytest

from monitor.config.judge import JudgeConfig
from monitor.judges import batches, halts
from monitor.judges.batches import Intent, Lookup, cancel, collect, find_submitted, poll, prepare, submit
from monitor.judges.llm.providers import BatchError, claude_batches
from monitor.judges.panel import judge_for
from monitor.metrics.verdicts import Check
from monitor.traces.model import Chunk
from tests.judges.helpers import CHECKS, CHUNKS, ENGLISH, GROUNDED, SAFE, judge, task, tasks
from tests.model_server import KEY, Fault, cut_off, error, refusal, says

CONFIG = JudgeConfig()


def recorded(prepared):
    return Intent.model_validate(json.loads(json.dumps(prepared.intent.model_dump(mode="json"))))


def submitted(work, config=CONFIG):
    prepared = prepare(config, work)
    return recorded(prepared), submit(prepared)


def through_a_batch(work, again=None):
    intent, batch_id = submitted(work)
    assert poll(intent, batch_id) == "ended"
    return collect(intent, batch_id, work if again is None else again)


def verdicts(results):
    return {r.task.tag: [(a.check, a.verdict, a.model, a.rubric_version) for a in r.assessments] for r in results}


def test_a_batch_sends_the_same_requests_and_gives_the_same_verdicts_as_direct_calls(model_server):
    model_server.no_marker = "number 2."
    scored = [Check("response_groundedness"), Check("answer_accuracy")]
    many = task("Many.", [*CHECKS, CHUNKS, *scored], "many", chunks=[Chunk(f"Part {n}.") for n in range(30)])
    work = [*tasks(4), task("No context.", tag="bare", chunks=[]), replace(many, reference="Lots.")]
    collected, direct = through_a_batch(work), judge(work)
    assert verdicts(collected.results) == verdicts(direct.results)
    (batch,) = model_server.batches.all
    assert sorted(json.dumps(c.body).replace(', "ttl": "1h"', "") for c in batch.calls.values()) == sorted(
        json.dumps(c.body) for c in model_server.calls
    )


def test_a_batch_costs_half_and_no_more_than_was_set_aside(model_server):
    intent, batch_id = submitted(tasks(1))
    poll(intent, batch_id)
    collected = collect(intent, batch_id, tasks(1))
    (usage,) = (call.usage for call in model_server.batches.all[0].calls.values())
    in_full = usage["input_tokens"] * 0.1 + usage["cache_creation_input_tokens"] * 0.2 + usage["output_tokens"] * 0.5
    (result,) = collected.results
    costs = [collected.cost_usd, result.cost_usd, sum(assessment.cost_usd for assessment in result.assessments)]
    assert costs == pytest.approx([in_full / 2e6] * 3)
    assert collected.cost_usd < intent.most_usd


def test_the_record_is_small_and_holds_neither_text_nor_key(model_server):
    record = prepare(CONFIG, tasks(500)).intent.model_dump_json()
    assert len(record) < 1000
    assert "Reply number" not in record
    assert KEY not in record


def test_copies_are_sent_and_charged_once_and_tasks_with_nothing_to_ask_are_settled_at_once(model_server):
    work = [task(tag=1), task(tag=2), task(checks=[GROUNDED], tag="bare", chunks=[])]
    prepared = prepare(CONFIG, work)
    assert (len(prepared.requests), prepared.tasks, list(verdicts(prepared.results))) == (1, work[:2], ["bare"])
    assert [(len(r.assessments), r.cost_usd > 0) for r in through_a_batch(work[:2]).results] == [(4, True), (4, False)]
    assert prepare(CONFIG, work[2:]).intent is None


def test_a_batch_takes_the_first_tasks_that_fit(model_server, monkeypatch):
    each = prepare(CONFIG, tasks(1)).intent.most_usd
    prepared = prepare(CONFIG, iter(tasks(9)), limit_usd=3.5 * each)
    assert ([t.tag for t in prepared.tasks], prepared.limited_by) == ([0, 1, 2], "budget")
    assert prepare(CONFIG, tasks(9), limit_usd=0).intent is None
    monkeypatch.setattr(batches, "MOST_REQUESTS", 5)
    assert len(prepare(CONFIG, tasks(9)).requests) == 5
    monkeypatch.setattr(batches, "MOST_BYTES", 1)
    prepared = prepare(CONFIG, tasks(9))
    assert (len(prepared.requests), prepared.limited_by) == (1, "size")


def test_items_with_no_usable_answer_get_no_assessment(model_server):
    model_server.batches.auto_end = False
    faults = [error(529), refusal(), says("Yes."), cut_off(), error(400, "prompt is too long")]
    for number, fault in enumerate(faults):
        model_server.fail(fault, when=f"number {number}.")
    intent, batch_id = submitted(tasks(7))
    assert poll(intent, batch_id) == "running"
    model_server.batches.end(outcome=lambda call: "number 5." in call.prompt and "expired")
    found = {r.task.tag: (len(r.assessments), r.ask_directly) for r in collect(intent, batch_id, tasks(7)).results}
    assert found == {1: (0, True), 2: (0, True), 3: (0, True), 4: (0, True), 6: (4, False)}


def test_a_cancelled_batch_costs_nothing_and_rates_nothing(model_server):
    model_server.batches.auto_end = False
    intent, batch_id = submitted(tasks(3))
    cancel(intent, batch_id)
    model_server.batches.end()
    cancel(intent, batch_id)
    collected = collect(intent, batch_id, tasks(3))
    assert (collected.results, collected.cost_usd) == ([], 0)


def test_an_answer_is_never_given_to_a_row_that_has_changed_but_is_still_paid_for(model_server):
    collected = through_a_batch(tasks(3), again=[task("Corrected.", tag=0), tasks(3)[1]])
    assert list(verdicts(collected.results)) == [1]
    assert collected.cost_usd > 2 * collected.results[0].cost_usd


def test_an_edit_while_the_batch_runs_loses_only_the_checks_that_changed(model_server):
    french = replace(ENGLISH, sentences=("The response must be in French",))
    (result,) = through_a_batch([task()], again=[task(checks=[SAFE, french, CHUNKS])]).results
    assert [assessment.check for assessment in result.assessments] == [SAFE]


def test_a_rationale_may_hold_any_line_separator(model_server):
    model_server.fail(says('{"safety": {"rationale": "a\u2028b\x85c", "rating": "no"}}'))
    (result,) = through_a_batch([task(checks=[SAFE])]).results
    assert result.assessments[0].verdict.rationale == "a\u2028b\x85c"


@pytest.mark.parametrize(
    ("fault", "cause", "maybe_created"),
    [
        (error(400), halts.BAD_SETTING, False),
        (error(404), halts.UNKNOWN_MODEL, False),
        (error(402), halts.BILLING, False),
        (error(429), halts.RATE_LIMIT, False),
        (error(529), halts.OUTAGE, False),
        (error(500), halts.OUTAGE, True),
        (error(504), halts.OUTAGE, True),
        (Fault(drop=True), halts.OUTAGE, True),
        (Fault(body="<html>Sign in</html>"), halts.OUTAGE, True),
    ],
)
def test_submitting_is_tried_once_and_says_whether_a_batch_may_exist(model_server, fault, cause, maybe_created):
    model_server.batches.fail("create", fault)
    with pytest.raises(BatchError) as raised:
        submitted(tasks(2))
    assert (raised.value.halt.cause, raised.value.maybe_created, model_server.batches.all) == (cause, maybe_created, [])


def test_a_refused_connection_or_a_stale_intent_surely_creates_nothing(model_server, monkeypatch):
    with socket.socket() as closed, pytest.raises(BatchError) as refused:
        closed.bind(("127.0.0.1", 0))
        submitted(tasks(1), JudgeConfig(base_url=f"http://127.0.0.1:{closed.getsockname()[1]}"))
    monkeypatch.setattr(batches, "SUBMIT_WITHIN_SECONDS", -1)
    with pytest.raises(BatchError) as stale:
        submitted(tasks(1))
    assert (refused.value.maybe_created, stale.value.maybe_created, model_server.batches.all) == (False, False, [])


def test_a_batch_whose_id_was_lost_is_found_among_its_twins(model_server, monkeypatch):
    monkeypatch.setattr(batches, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(claude_batches, "_PAGE", 2)
    server, prepared = model_server.batches, prepare(CONFIG, tasks(3))
    server.auto_end = False
    submitted(tasks(3))
    server.fail("create", Fault(drop=True), after=True)
    with pytest.raises(BatchError):
        submit(prepared)
    for _ in range(3):
        server.end(server.all[int(submitted(tasks(3))[1][-1])])
    assert find_submitted(recorded(prepared)) == Lookup("undecided")
    server.end()
    assert find_submitted(recorded(prepared)) == Lookup("found", "msgbatch_1")
    with pytest.raises(BatchError, match="not the one"):
        collect(recorded(prepared), "msgbatch_0", tasks(3))


def test_a_batch_is_absent_only_once_nothing_could_still_be_it(model_server, monkeypatch):
    model_server.batches.auto_end = False
    intent = recorded(prepare(CONFIG, tasks(3)))
    assert find_submitted(intent).state == "undecided"  # it may still be on its way
    monkeypatch.setattr(batches, "SETTLE_SECONDS", 0)
    submitted(tasks(2))
    _, twin = submitted(tasks(3))
    assert (find_submitted(intent).state, find_submitted(intent, [twin]).state) == ("undecided", "absent")
    model_server.batches.all[1].created_at -= timedelta(days=2)
    assert find_submitted(intent).state == "absent"


def test_a_batch_that_was_deleted_or_archived_is_gone(model_server):
    intent, batch_id = submitted(tasks(1))
    model_server.batches.all[0].archived = True
    assert (poll(intent, batch_id), poll(intent, "msgbatch_9")) == ("gone", "gone")


@pytest.mark.parametrize("fault", [error(500), Fault(drop=True), Fault(body=""), Fault(body='{"custom_id": "')])
def test_a_failed_download_can_be_repeated(model_server, fault):
    intent, batch_id = submitted(tasks(2))
    poll(intent, batch_id)
    model_server.batches.fail("results", fault)
    with pytest.raises(BatchError):
        collect(intent, batch_id, tasks(2))
    assert len(collect(intent, batch_id, tasks(2)).results) == 2


def test_without_a_key_the_error_says_what_to_set(model_server, monkeypatch):
    intent, batch_id = submitted(tasks(1))
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    for call in (lambda: poll(intent, batch_id), lambda: prepare(CONFIG, tasks(1))):
        with pytest.raises(BatchError, match="Set ANTHROPIC_API_KEY"):
            call()


def test_only_anthropic_has_batches():
    models = ["claude-haiku-5-5", "local", "bedrock/anthropic.claude-haiku-5-5", "vertex/claude-haiku-5-5", "openai/x"]
    assert [judge_for(JudgeConfig(model=model)).takes_batches for model in models] == [True] + [False] * 4
