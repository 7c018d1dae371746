"""What a call costs: at most, as a rule, and in the end."""

from monitor.config.judge import LOCAL_MODEL, JudgeConfig
from monitor.judges.provider import Request, Usage
from monitor.judges.providers.models import usually_thinks
from monitor.judges.providers.service import is_self_hosted, listed_as
from monitor.pricing import context_window, token_cost

_HIDDEN_PROMPT_TOKENS = 1000  # what the service adds to explain a schema
_USUAL_CHARS_PER_TOKEN = 3.3
_USUAL_VERDICT_TOKENS = 50
_USUAL_THINKING_TOKENS = 200


def is_free(config: JudgeConfig) -> bool:
    """The local judge, a model that was given a price of nothing, or a self-hosted one that was given none."""
    price = config.price
    return config.model == LOCAL_MODEL or (price.input == price.output == 0 if price else is_self_hosted(config))


def missing_price(config: JudgeConfig) -> str | None:
    if is_free(config) or token_cost(listed_as(config), 1, 1, price=config.price) is not None:
        return None
    return (
        f"No price is known for {config.model!r}; check the name, "
        "or set judge.price to {input: ..., output: ...} in US dollars per million tokens. "
        "For a server of your own at a public address, set both to 0."
    )


def context_tokens(config: JudgeConfig) -> int | None:
    return config.context_tokens or _listed_window(config)


def _listed_window(config: JudgeConfig) -> int | None:
    name = listed_as(config)
    return context_window(name) if name else None


def cost_of(config: JudgeConfig, usage: Usage) -> float:
    cost = token_cost(
        listed_as(config),
        usage.input_tokens,
        usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        cached_for_an_hour=usage.cache_time == "1h",
        price=config.price,
    )
    return cost or 0.0


def most_it_can_cost(config: JudgeConfig, request: Request) -> float:
    # No token is shorter than a byte.
    prefix = (request.form.size if request.form else 0) + _HIDDEN_PROMPT_TOKENS
    tokens = prefix + len(request.text.encode())
    tokens = min(tokens, _listed_window(config) or tokens)  # judge.context_tokens is an aim, which dense text passes
    written = min(prefix, tokens) if request.cache else 0
    return cost_of(config, Usage(tokens, request.max_tokens, 0, written, request.cache or "5m"))


def usual_cost(config: JudgeConfig, request: Request) -> float:
    """With the form read from the cache, as it is for all but the first call of a run."""
    assert request.form
    cached, fresh = (int(size / _USUAL_CHARS_PER_TOKEN) for size in (request.form.size, len(request.text.encode())))
    output = request.form.verdict_count * _USUAL_VERDICT_TOKENS + usually_thinks(config.model) * _USUAL_THINKING_TOKENS
    return cost_of(config, Usage(cached + fresh, output, cache_read_tokens=cached))
