import pytest
from genai_prices import Usage, calc_price
from hypothesis import given
from hypothesis import strategies as st

from monitor.common.pricing import token_cost
from monitor.config.judge import Price

MODELS = ["claude-haiku-5-5", "claude-sonnet-4-6", "claude-opus-5-6", "gpt-4o", "gpt-4o-mini", "gemini-2.5-pro"]
tokens = st.integers(0, 150_000)


@given(st.sampled_from(MODELS), tokens, tokens, tokens, tokens)
def test_cost_agrees_with_the_price_library(model, fresh, read, written, output):
    cached = {"cache_read_tokens": read, "cache_write_tokens": written}
    total = fresh + read + written
    expected = calc_price(Usage(input_tokens=total, output_tokens=output, **cached), model).total_price
    assert token_cost(model, total, output, **cached) == pytest.approx(float(expected))


def test_a_long_prompt_moves_every_token_to_the_dearer_tier():
    assert token_cost("claude-haiku-5-5", 100_000, 1000) == pytest.approx(0.0105)
    assert token_cost("claude-haiku-5-5", 100_001, 1000) == pytest.approx(0.0525005)


@pytest.mark.parametrize("model", [None, "", "my-own-model", "claude-haiku-9", "x" * 10_000])
def test_an_unknown_price_is_none_and_not_zero(model):
    assert token_cost(model, 1000, 1000) is None


def test_a_provider_prefix_is_understood():
    assert token_cost("openai/gpt-4o", 1000, 100) == token_cost("GPT-4o", 1000, 100) > 0


def test_a_configured_price_wins():
    cost = token_cost(
        "claude-haiku-5-5", 3_000_000, 1_000_000, cache_read_tokens=1_000_000, price=Price(input=2, output=7)
    )
    assert cost == pytest.approx(4 + 0.2 + 7)
