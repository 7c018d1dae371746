"""Hosts that speak OpenAI's protocol: what they cost, and how they differ from OpenAI."""

import pytest

from monitor.config.judge import JudgeConfig
from monitor.judges import halts
from monitor.judges.base import SpendCap
from monitor.judges.llm.budget import cost_of
from monitor.judges.llm.providers import BilledTokens
from monitor.judges.panel import is_free, setup_halt
from monitor.metrics.verdicts import Outcome
from tests.judges.helpers import SAFE, judge, task
from tests.model_server import Fault

VERDICT = '{"safety": {"rationale": "Rude.", "rating": "no"}}'


def completion(content, **usage):
    return Fault(body={"choices": [{"message": {"content": content}, "finish_reason": "stop"}], "usage": usage})


@pytest.mark.parametrize(
    "url", ["https://acme.openai.azure.com/openai/v1/", "https://llm.example/v1", "http://local.example:8000/v1"]
)
def test_a_public_host_needs_a_price(url):
    settings = {"model": "openai/judge-prod", "base_url": url}
    assert not is_free(JudgeConfig(**settings))
    assert setup_halt(JudgeConfig(**settings)).cause == halts.NO_PRICE
    nothing = JudgeConfig(**settings, price={"input": 0, "output": 0})
    assert (is_free(nothing), setup_halt(nothing)) == (True, None)


@pytest.mark.parametrize(
    ("model", "url"),
    [
        ("deepseek-chat", "https://api.deepseek.com/v1"),
        ("mistral-large-latest", "https://api.mistral.ai/v1"),
        ("llama-3.3-70b-versatile", "https://api.groq.com/openai/v1"),
        ("openai/gpt-oss-20b", "https://openrouter.ai/api/v1"),
        ("gpt-4o", "https://acme.openai.azure.com/openai/v1/"),
        ("gemini-2.5-flash", "https://generativelanguage.googleapis.com/v1beta/openai/"),
        ("deepseek-chat", "http://localhost:4000/v1"),
        ("mistral-large-latest", "http://gateway:4000/v1"),
    ],
)
def test_a_model_that_is_sold_has_its_listed_price(model, url):
    config = JudgeConfig(model=f"openai/{model}", base_url=url)
    assert (is_free(config), setup_halt(config)) == (False, None)
    assert 0.01 < cost_of(config, BilledTokens(100_000, 100_000)) < 5


@pytest.mark.parametrize("host", ["localhost", "[::1]", "10.1.2.3", "ollama", "host.docker.internal", "vllm.ml.svc"])
def test_an_open_model_on_a_private_network_is_free(host):
    assert is_free(JudgeConfig(model="openai/mistral:latest", base_url=f"http://{host}:8000/v1"))


def test_gemini_has_room_to_think_and_its_thoughts_are_charged(model_server):
    model_server.fail(completion(VERDICT, prompt_tokens=500, completion_tokens=40, total_tokens=2540))
    budget, price = SpendCap(None), {"input": 0, "output": 1e6}
    judge(
        task(checks=[SAFE]),
        model="openai/gemini-2.5-flash",
        base_url=f"{model_server.url}/v1",
        price=price,
        budget=budget,
    )
    assert budget.spent == 2040 < model_server.calls[0].chat["max_tokens"]


@pytest.mark.parametrize("ending", ["", "/", "/chat/completions"])
def test_an_azure_address_keeps_its_version(model_server, monkeypatch, ending):
    monkeypatch.setenv("AZURE_KEY", "dummy")
    url = f"{model_server.url}/openai/deployments/judge{ending}?api-version=2024-10-21"
    assert judge(task(checks=[SAFE]), model="openai/judge", base_url=url, api_key="${AZURE_KEY}").ratings == ["yes"]
    (call,) = model_server.calls
    assert (call.path, call.query) == ("/openai/deployments/judge/chat/completions", {"api-version": "2024-10-21"})
    assert call.headers["api-key"] == "dummy"


@pytest.mark.parametrize(
    ("content", "outcome"),
    [
        ([{"type": "text", "text": VERDICT[:9]}, {"type": "text", "text": VERDICT[9:]}], Outcome.RATED),
        ([{"type": "thinking", "thinking": [{"text": "Hm."}]}, {"type": "text", "text": VERDICT}], Outcome.RATED),
        ([{"type": "reasoning_text", "text": "Hm."}, {"type": "output_text", "text": VERDICT}], Outcome.RATED),
        ([{"type": "refusal", "refusal": "No."}], Outcome.REFUSED),
        ([], Outcome.ERROR),
    ],
)
def test_content_may_be_a_list_of_blocks(model_server, content, outcome):
    model_server.fail(completion(content))
    judged = judge(task(checks=[SAFE]), model="openai/open-model", base_url=f"{model_server.url}/v1")
    assert (judged.halt, judged.verdicts[SAFE].outcome) == (None, outcome)
