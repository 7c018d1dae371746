"""Three classes of error: retry, give up on the row, halt the run."""

import socket

import pytest

from monitor.judges import halts
from monitor.judges.base import SpendCap
from monitor.judges.llm import client
from monitor.judges.llm.providers import faults
from monitor.metrics.verdicts import Outcome
from tests.judges.helpers import SAFE, judge, task, tasks
from tests.model_server import KEY, Fault, error, says

pytestmark = pytest.mark.usefixtures("hurry")
REAL_WAIT = client.LONGEST_WAIT_SECONDS
DROP, WEB_PAGE = Fault(drop=True), Fault(body="<html>Sign in</html>")


@pytest.mark.parametrize("fault", [error(429), error(529), error(500), error(408), DROP, WEB_PAGE])
def test_a_passing_fault_loses_nothing(model_server, fault):
    model_server.fail(fault, times=6)
    judged = judge(tasks(10))
    assert (judged.halt, judged.ratings) == (None, ["yes"] * 40)


@pytest.mark.slow
def test_five_seconds_of_rate_limits_lose_nothing_at_real_delays(model_server, monkeypatch):
    monkeypatch.setattr(client, "LONGEST_WAIT_SECONDS", REAL_WAIT)
    model_server.fail(error(429, retry_after=1), seconds=4.5)
    judged = judge(tasks(50))
    assert (judged.halt, judged.ratings) == (None, ["yes"] * 200)
    assert len(model_server.calls) <= 56


def test_the_whole_run_waits_out_a_retry_after(model_server):
    model_server.fail(error(429, retry_after=0.3), times=1, when="number 3.")
    assert judge(tasks(8), concurrency=1).ratings == ["yes"] * 32
    limited, following = model_server.calls[3:5]
    assert limited.status == 429
    assert following.time - limited.time >= 0.3


def test_concurrency_adapts_to_what_the_service_allows(model_server):
    model_server.latency = 0.01
    model_server.fail(error(429), when=lambda call: model_server.in_flight >= 4)
    judged = judge(tasks(150), concurrency=32)
    assert judged.ratings == ["yes"] * 600
    assert 0 < sum(call.status == 429 for call in model_server.calls) < 100


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(error(529), halts.OUTAGE), (DROP, halts.OUTAGE), (WEB_PAGE, halts.OUTAGE), (error(429), halts.RATE_LIMIT)],
)
def test_a_lasting_fault_halts_and_blames_no_row(model_server, fault, cause):
    model_server.fail(fault, when=lambda call: len(model_server.calls) > 5)
    judged = judge(tasks(200), concurrency=4)
    assert (judged.halt.cause, judged.ratings) == (cause, ["yes"] * 20)
    assert [result.failure for result in judged.results] == [None] * 5
    assert len(model_server.calls) < 60


def test_a_refused_connection_is_an_outage_that_costs_nothing(model_server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        budget = SpendCap(1)
        judged = judge(task(), budget=budget, base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert (judged.halt.cause, judged.results, budget.spent) == (halts.OUTAGE, [], 0)


def test_a_service_that_hangs_is_an_outage_but_a_slow_one_is_not(model_server, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.2)
    model_server.fail(Fault(delay=0.7), when="slow")
    assert judge(task("slow")).ratings == ["yes"] * 4
    model_server.latency = 60
    judged = judge(tasks(5))
    assert (judged.halt.cause, judged.results) == (halts.OUTAGE, [])


def test_a_long_retry_after_halts_at_once(model_server):
    model_server.fail(error(429, retry_after=3600))
    judged = judge(tasks(20))
    assert (judged.halt.cause, judged.results, len(model_server.calls)) == (halts.RATE_LIMIT, [], 1)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (error(401), halts.KEY_REFUSED),
        (error(403), halts.KEY_REFUSED),
        (error(404, "model: claude-haiku-5-5"), halts.UNKNOWN_MODEL),
        (error(400, "inference_geo is required"), halts.BAD_SETTING),
        (Fault(307, {}, {"location": "/elsewhere/v1/messages"}), halts.BAD_SETTING),
        (error(402), halts.BILLING),
        (error(400, "You have reached your specified API usage limits."), halts.BILLING),
        (error(400, "Your credit balance is too low."), halts.BILLING),
        (error(429, code="enforced_spend_limit_reached"), halts.BILLING),
        (error(429, code="contract_spend_limit_reached"), halts.BILLING),
    ],
)
def test_a_fault_that_would_hit_every_row_halts_at_once(model_server, fault, cause):
    model_server.fail(fault)
    judged = judge(tasks(40), concurrency=2)
    assert (judged.halt.cause, judged.results) == (cause, [])
    assert f"HTTP {fault.status}" in judged.halt.detail
    assert len(model_server.calls) <= 5


def test_a_rejection_that_begins_midway_turns_no_row_into_an_error(model_server):
    model_server.fail(error(400, "This account is on hold."), when=lambda call: len(model_server.calls) > 10)
    judged = judge(tasks(100), concurrency=8)
    assert (judged.halt.cause, judged.ratings) == (halts.BAD_SETTING, ["yes"] * 40)


@pytest.mark.parametrize("status", [400, 403, 413])
@pytest.mark.parametrize("others", [0, 5])
def test_a_rejected_row_ends_with_an_error_and_stops_nothing(model_server, status, others):
    model_server.fail(error(status, "Not this one."), when="poison")
    judged = judge([task("poison", tag="bad"), *tasks(others)])
    assert (judged.halt, judged.ratings.count("yes")) == (None, 4 * others)
    for assessment in judged.result("bad").assessments:
        assert assessment.verdict.outcome is Outcome.ERROR
        assert f"HTTP {status}: Not this one" in assessment.verdict.error_message


@pytest.mark.parametrize("fault", [error(500), error(429), DROP])
@pytest.mark.parametrize("others", [0, 5])
def test_a_row_that_alone_keeps_failing_is_reported_and_left_unjudged(model_server, fault, others):
    model_server.fail(fault, when="poison")
    judged = judge([task("poison", tag="bad"), *tasks(others)])
    assert (judged.halt, judged.ratings) == (None, ["yes"] * 4 * others)
    assert "keeps failing on this trace" in judged.result("bad").failure


def test_a_call_that_times_out_is_retried_and_charged_as_if_billed(model_server, monkeypatch):
    monkeypatch.setattr(faults, "FIRST_TOKEN_SECONDS", 0.3)
    monkeypatch.setattr(faults, "SLOWEST_TOKENS_PER_SECOND", 1e9)
    model_server.fail(Fault(delay=60), times=1)
    budget = SpendCap(1)
    (result,) = judge(task(), budget=budget).results
    assert budget.spent == pytest.approx(result.cost_usd)
    assert result.cost_usd > 2 * sum(assessment.cost_usd for assessment in result.assessments) > 0


def test_checks_answered_before_a_halt_are_kept(model_server):
    model_server.fail(says("?"), times=1)
    model_server.fail(error(402), when=lambda call: len(model_server.calls) > 3)
    judged = judge(task(), concurrency=1)
    assert (judged.halt.cause, judged.ratings) == (halts.BILLING, ["yes", "yes"])


def test_a_model_that_never_answers_properly_does_not_use_up_the_backlog(model_server):
    model_server.fail(says("I would rather write prose."))
    judged = judge([task(f"Reply {number}", [SAFE]) for number in range(500)], concurrency=4)
    assert "25 traces in a row failed (The judge's reply was not JSON)" in judged.halt.detail
    assert 25 <= len(judged.results) <= 33


def test_no_secret_is_quoted(model_server, monkeypatch):
    monkeypatch.setenv("GATEWAY_TOKEN", "gateway-secret")
    model_server.fail(error(400, f"{KEY} may not use /gateway-secret/"), when="poison")
    verdict = judge(task("poison", [SAFE]), base_url=model_server.url + "/${GATEWAY_TOKEN}").verdicts[SAFE]
    assert "*** may not use /${GATEWAY_TOKEN}/" in verdict.error_message
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-wrong-key")
    assert "invalid key: ***" in judge(task()).halt.detail
