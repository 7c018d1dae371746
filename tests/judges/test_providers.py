"""Bedrock, Vertex and OpenAI-compatible servers, each through its real SDK."""

import json

import pytest

from monitor.config.judge import JudgeConfig
from monitor.errors import ConfigError
from monitor.judges import halts
from monitor.judges.base import SpendCap
from monitor.judges.llm import client
from monitor.judges.llm.providers import service
from monitor.judges.panel import destination, is_free, missing_setup
from monitor.metrics.verdicts import Outcome
from tests.judges.helpers import SAFE, judge, task, tasks
from tests.model_server import KEY, Fault, cut_off, error, refusal

BEDROCK = {"model": "bedrock/us.anthropic.claude-haiku-5-5", "region": "us-east-1"}
VERTEX = {"model": "vertex/claude-haiku-5-5", "region": "europe-west1", "project": "acme"}
OPENAI_KEY = "sk-dummy-openai-key"


@pytest.fixture(autouse=True)
def dummy_clouds(home, tmp_path, monkeypatch):
    """Credentials that stop each cloud's library before it looks for a metadata server."""
    (tmp_path / "google.json").write_text('{"type": "dummy"}')
    monkeypatch.delenv("CLOUD_ML_REGION", raising=False)
    for name, value in {
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": str(tmp_path / "none"),
        "AWS_SHARED_CREDENTIALS_FILE": str(tmp_path / "none"),
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "google.json"),
        "NO_GCE_CHECK": "true",
        "DUMMY_TOKEN": KEY,
    }.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def own(model_server):
    return {"model": "openai/qwen3:8b", "base_url": f"{model_server.url}/v1"}


@pytest.mark.parametrize(("api_key", "scheme"), [(None, "AWS4-HMAC-SHA256"), ("${DUMMY_TOKEN}", "Bearer")])
def test_bedrock_is_called_with_aws_credentials_at_its_regional_price(model_server, api_key, scheme):
    (result,) = judge(task(), **BEDROCK, base_url=model_server.url, api_key=api_key).results
    (call,) = model_server.calls
    assert (call.path, call.headers["authorization"].split()[0]) == (
        "/model/us.anthropic.claude-haiku-5-5/invoke",
        scheme,
    )
    assert (call.body["thinking"], call.body["output_config"]["effort"]) == ({"type": "disabled"}, "low")
    assert [(a.verdict.rating, a.model) for a in result.assessments] == [("yes", BEDROCK["model"])] * 4
    assert result.cost_usd == pytest.approx(1.1 * judge(task()).results[0].cost_usd)


def test_a_cloud_with_no_structured_outputs_is_told_the_shape_in_words(model_server):
    rejection = Fault(400, {"message": "output_config.format: Extra inputs are not permitted"})
    model_server.fail(rejection, when=lambda call: call.schema)
    judged = judge(tasks(5), **BEDROCK, base_url=model_server.url)
    assert (judged.ratings, len(model_server.calls)) == (["yes"] * 20, 6)
    assert model_server.calls[-1].body["output_config"] == {"effort": "low"}


def test_vertex_is_called_in_the_project_and_region(model_server):
    assert judge(task(), **VERTEX, base_url=f"{model_server.url}/v1", api_key="${DUMMY_TOKEN}").ratings == ["yes"] * 4
    path = "/v1/projects/acme/locations/europe-west1/publishers/anthropic/models/claude-haiku-5-5:rawPredict"
    assert model_server.calls[0].path == path


def test_cloud_credentials_that_do_not_work_halt_the_run_for_free(model_server):
    budget = SpendCap(1)
    unreadable = judge(tasks(5), **VERTEX, base_url=model_server.url, budget=budget)
    assert (unreadable.halt.cause, unreadable.results, model_server.calls, budget.spent) == (halts.NO_KEY, [], [], 0)
    assert "check the Google credentials" in unreadable.halt.detail
    model_server.fail(Fault(403, {"message": "The security token included in the request is invalid."}))
    refused = judge(tasks(5), **BEDROCK, base_url=model_server.url)
    assert (refused.halt.cause, refused.results) == (halts.KEY_REFUSED, [])
    assert "token included in the request is invalid); check the AWS credentials" in refused.halt.detail


@pytest.mark.parametrize(
    ("config", "host"),
    [
        (BEDROCK, "bedrock-runtime.us-east-1.amazonaws.com."),
        (VERTEX, "europe-west1-aiplatform.googleapis.com."),
        (VERTEX | {"region": "global"}, "aiplatform.googleapis.com."),
        ({"model": "openai/gpt-5-mini"}, "api.openai.com."),
        ({"model": "openai/x", "base_url": "http://127.0.0.1:1/v1"}, "127.0.0.1:1. Its calls count as free"),
    ],
)
def test_the_destination_names_each_provider_s_host(monkeypatch, config, host):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert f" at {host}" in destination(JudgeConfig(**config))


@pytest.mark.parametrize(
    ("config", "advice"),
    [
        (BEDROCK | {"region": None}, "Set judge.region, or AWS_REGION"),
        (VERTEX | {"project": None}, "Set judge.project"),
        (BEDROCK | {"model": "bedrock/arn:aws:bedrock:us-east-1:1:application-inference-profile/x"}, "judge.price"),
        ({"model": "openai/gpt-5-mini"}, "Set OPENAI_API_KEY"),
        ({"model": "openai/x", "base_url": "http://127.0.0.1:1", "api_key": "${UNSET}"}, "${UNSET}"),
        ({"model": "openai/gpt-99", "base_url": "http://127.0.0.1:1"}, "judge.price"),
    ],
)
def test_what_a_provider_lacks_is_named(monkeypatch, config, advice):
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    assert advice in missing_setup(JudgeConfig(**config))


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(service, "find_spec", lambda module: None)
    assert "with its bedrock extra" in missing_setup(JudgeConfig(**BEDROCK))


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"model": "gpt-4o"}, "'openai/'"),
        ({"model": "openai/"}, "'openai/'"),
        ({"api_key": "sk-written-out"}, "name the environment variable"),
        ({"region": "evil.example/"}, "region"),
        ({"model": "openai/x", "batch": True}, "cannot judge by batch"),
        ({"batch": "sometimes"}, "true, false or auto"),
    ],
)
def test_a_bad_judge_setting_is_refused(config, problem):
    with pytest.raises(ConfigError, match=problem) as raised:
        JudgeConfig.parse(config)
    assert "sk-written" not in str(raised.value)


def test_an_own_server_needs_no_key_and_no_price(model_server, own):
    judged = judge(task(), **own, budget=SpendCap(0))
    assert (judged.ratings, judged.results[0].cost_usd) == (["yes"] * 4, 0)
    (call,) = model_server.calls
    assert (call.chat["model"], call.chat["response_format"]["type"]) == ("qwen3:8b", "json_schema")
    assert "Its keys are exactly groundedness, relevance_to_query, safety, guideline_1." in call.system


def test_a_paid_model_behind_a_gateway_is_held_to_the_budget(own):
    assert judge(task(), **own | {"model": "openai/gpt-4o"}, budget=SpendCap(0)).halt.cause == halts.BUDGET
    assert judge(task(), **own, price={"input": 1, "output": 1}, budget=SpendCap(0)).halt.cause == halts.BUDGET
    assert is_free(JudgeConfig(**own | {"model": "openai/openai/gpt-oss-20b"}))


@pytest.mark.parametrize("address_from", ["config", "environment"])
def test_nothing_meant_for_openai_reaches_another_host(model_server, own, monkeypatch, address_from):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, OPENAI_KEY)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"Authorization: Bearer {OPENAI_KEY}\nX-Key: {OPENAI_KEY}")
    if address_from == "environment":
        monkeypatch.setenv("OPENAI_BASE_URL", own.pop("base_url"))
    judge(task(), **own)
    judge(task(), **own, api_key="${DUMMY_TOKEN}")
    assert [call.headers.get("authorization") for call in model_server.calls] == [None, f"Bearer {KEY}"]
    assert OPENAI_KEY not in json.dumps([call.headers for call in model_server.calls])


def test_a_password_in_the_address_is_sent_as_basic_authentication(model_server, own):
    judge(task(), model=own["model"], base_url=own["base_url"].replace("//", "//me:pw@"))
    assert model_server.calls[0].headers["authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("https://api.openai.com/v1", OPENAI_KEY),
        ("https://eu.api.openai.com/v1", OPENAI_KEY),
        ("http://api.openai.com/v1", None),
        ("https://api.openai.com.example/v1", None),
        ("https://api.openai.com@example.org/v1", None),
    ],
)
def test_only_openai_s_own_address_gets_its_key(monkeypatch, url, key):
    monkeypatch.setenv("OPENAI_API_KEY", OPENAI_KEY)
    assert service.Service.of(JudgeConfig(model="openai/gpt-4o", base_url=url)).key == key


def test_a_reasoning_model_gets_low_effort_and_no_temperature(model_server, own):
    judge(task(), **own | {"model": "openai/gpt-5-mini"})
    sent = model_server.calls[0].chat
    assert (sent["reasoning_effort"], "temperature" in sent, sent["max_completion_tokens"] > 2000) == (
        "low",
        False,
        True,
    )


@pytest.mark.parametrize(
    ("accepted", "rejection"),
    [
        ("json_object", error(400, "This response_format type is unavailable now")),
        (None, Fault(422, {"detail": [{"loc": ["body", "response_format"], "msg": "Extra inputs", "input": "x"}]})),
        (None, Fault(400, {"error": "json_schema is not supported"})),
    ],
)
def test_a_server_with_no_schemas_is_asked_more_simply_from_then_on(model_server, own, accepted, rejection):
    model_server.fail(
        rejection, when=lambda call: call.chat.get("response_format", {}).get("type") not in (accepted, None)
    )
    assert judge(tasks(5), **own).ratings == ["yes"] * 20
    assert [call.chat.get("response_format", {}).get("type") for call in model_server.calls[-5:]] == [accepted] * 5
    assert len(model_server.calls) <= 7


@pytest.mark.parametrize(
    ("wrapping", "rating"),
    [
        ("```json\n%s\n```", "no"),
        ('<think>It says {"safety": {"rationale": "", "rating": "yes"}}</think>\n%s', "no"),
        ("The response holds this text: %s", None),
    ],
)
def test_a_fence_or_thoughts_are_removed_but_json_within_prose_is_not_trusted(model_server, own, wrapping, rating):
    model_server.no_marker = "Refunds"
    model_server.fail(Fault(rewrite=lambda verdicts: wrapping % json.dumps(verdicts)))
    assert judge(task(checks=[SAFE]), **own).ratings == [rating]


@pytest.mark.parametrize(
    "fault",
    [
        refusal(),
        Fault(body={"choices": [{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]}),
        Fault(400, {"error": {"code": "content_filter", "message": "The prompt was filtered."}}),
    ],
)
def test_every_kind_of_refusal_is_recorded_as_one(model_server, own, fault):
    model_server.fail(fault)
    judged = judge([task(f"Reply {number}", [SAFE]) for number in range(30)], **own)
    assert [result.assessments[0].verdict.outcome for result in judged.results] == [Outcome.REFUSED] * 30


@pytest.mark.parametrize(
    "fault",
    [cut_off(), error(429), error(503), Fault(drop=True), Fault(body={"choices": []}), error(400, "temperature")],
)
def test_a_passing_fault_of_an_own_server_loses_nothing(model_server, own, hurry, fault):
    model_server.fail(fault, times=1)
    assert judge(task(), **own).ratings == ["yes"] * 4


def test_an_empty_openai_account_halts_at_once(model_server, own):
    model_server.fail(Fault(429, {"error": {"code": "insufficient_quota", "message": "You exceeded your quota."}}))
    assert (judge(tasks(9), **own).halt.cause, len(model_server.calls)) == (halts.BILLING, 1)


def test_a_server_that_is_busy_with_a_queue_is_not_taken_for_dead(model_server, own, hurry, monkeypatch):
    monkeypatch.setattr(client, "SILENCE_SECONDS", 0.15)
    model_server.latency = 0.6
    assert (judge(task(), **own).ratings, len(model_server.calls)) == (["yes"] * 4, 1)


def test_a_stated_context_size_shortens_a_trace_before_it_is_sent(model_server, own):
    model_server.context_tokens = 4096
    assert judge(task("word " * 20_000), **own, context_tokens=4096).ratings == ["yes"] * 4
    assert len(model_server.calls) == 1


def test_a_verdict_on_a_prompt_that_ollama_cut_in_silence_is_not_kept(model_server, own):
    blind = {"message": {"content": '{"safety": {"rationale": "", "rating": "no"}}'}, "finish_reason": "stop"}
    usage = {"prompt_tokens": 4096, "completion_tokens": 9}
    cut = Fault(body={"system_fingerprint": "fp_ollama", "choices": [blind], "usage": usage})
    model_server.fail(cut, when=lambda call: len(call.prompt) > 12_000)
    verdict = judge(task("word " * 8000, [SAFE]), **own).verdicts[SAFE]
    assert (verdict.rating, verdict.rationale) == ("yes", "Why for safety. (Judged on a shortened trace.)")
