"""What a call costs: at most, as a rule, and in the end."""

from monitor.config.judge import LOCAL_MODEL, JudgeConfig
from monitor.judges.provider import Request, Usage
from monitor.judges.providers.models import usually_thinks
from monitor.judges.providers.service import listed_as
from monitor.pricing import context_window, token_cost

_HIDDEN_PROMPT_TOKENS = 1000  # what the service adds to explain a schema
_USUAL_CHARS_PER_TOKEN = 3.3
_USUAL_VERDICT_TOKENS = 50
_USUAL_THINKING_TOKENS = 200


def is_free(config: JudgeConfig) -> bool:
    """The local judge, or a self-hosted model that was given no price."""
    return config.model == LOCAL_MODEL or (config.price is None and listed_as(config) is None)


def missing_price(config: JudgeConfig) -> str | None:
    if is_free(config) or token_cost(listed_as(config), 1, 1, price=config.price) is not None:
        return None
    return (
        f"No price is known for {config.model!r}; check the name, "
        "or set judge.price to {input: ..., output: ...} in US dollars per million tokens."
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
        price=config.price,
    )
    return cost or 0.0


def most_it_can_cost(config: JudgeConfig, request: Request) -> float:
    # No token is shorter than a byte.
    tokens = len(request.text.encode()) + (request.form.size if request.form else 0) + _HIDDEN_PROMPT_TOKENS
    tokens = min(tokens, _listed_window(config) or tokens)  # judge.context_tokens is an aim, which dense text passes
    return cost_of(config, Usage(tokens, request.max_tokens, cache_write_tokens=tokens * request.cache))


def usual_cost(config: JudgeConfig, request: Request) -> float:
    """With the form read from the cache, as it is for all but the first call of a run."""
    assert request.form
    cached, fresh = (int(size / _USUAL_CHARS_PER_TOKEN) for size in (request.form.size, len(request.text.encode())))
    output = request.form.verdict_count * _USUAL_VERDICT_TOKENS + usually_thinks(config.model) * _USUAL_THINKING_TOKENS
    return cost_of(config, Usage(cached + fresh, output, cache_read_tokens=cached))
