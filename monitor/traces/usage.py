"""Tokens and cost of model calls."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from monitor.common.pricing import token_cost
from monitor.traces.cells.jsontext import as_dict, first_of
from monitor.traces.cells.values import read_count
from monitor.traces.model import Trace

if TYPE_CHECKING:
    from monitor.config.judge import Price

Prices: TypeAlias = "Mapping[str, Price]"


@dataclass(slots=True)
class Usage:
    """What one model call used."""

    input_tokens: int | None = None  # cached ones included
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    model: str | None = None
    cost_usd: float | None = None  # where the log states it


def read_usage(usage: Any, model: str | None = None) -> Usage | None:
    """The token counts in any provider's `usage` object, or None if it has none."""
    if not usage or not isinstance(usage, dict):
        return None
    tokens_in = read_count(first_of(usage, ("prompt_tokens", "input_tokens")))
    tokens_out = read_count(first_of(usage, ("completion_tokens", "output_tokens")))
    if tokens_in is None and tokens_out is None:
        return None
    if details := as_dict(first_of(usage, ("prompt_tokens_details", "input_tokens_details", "input_token_details"))):
        read = read_count(details.get("cached_tokens") or details.get("cache_read")) or 0
        written = read_count(details.get("cache_write_tokens") or details.get("cache_creation")) or 0
    else:
        read = read_count(usage.get("cache_read_input_tokens") or usage.get("cached_tokens")) or 0
        written = read_count(usage.get("cache_creation_input_tokens")) or 0
        if tokens_in is not None and usage.get("total_tokens") is None and usage.get("prompt_tokens") is None:
            tokens_in = read_count(tokens_in + read + written)  # Anthropic counts cached tokens apart
    return Usage(tokens_in, tokens_out, read, written, model)


def cost_of(call: Usage, prices: Prices) -> float | None:
    """The user's price for the model, else the cost that the log states, else the price list's."""
    if not call.model or call.input_tokens is None or call.output_tokens is None:
        return call.cost_usd
    price = prices.get(call.model)
    if price is None and call.cost_usd is not None:
        return call.cost_usd
    return token_cost(
        call.model,
        call.input_tokens,
        call.output_tokens,
        cache_read_tokens=call.cache_read_tokens,
        cache_write_tokens=call.cache_write_tokens,
        price=price,
    )


def add_usage(trace: Trace, calls: list[Usage], prices: Prices) -> None:
    """Set the trace's totals. The cost is unknown if that of any call is, since a part would pass for the whole."""
    tokens_in = [call.input_tokens for call in calls if call.input_tokens is not None]
    tokens_out = [call.output_tokens for call in calls if call.output_tokens is not None]
    costs = [cost for call in calls if (cost := cost_of(call, prices)) is not None]
    trace.input_tokens = read_count(sum(tokens_in)) if tokens_in else None
    trace.output_tokens = read_count(sum(tokens_out)) if tokens_out else None
    trace.cost_usd = sum(costs) if calls and len(costs) == len(calls) else None
