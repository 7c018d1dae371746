"""What tokens cost, from the price list bundled with genai-prices. Nothing here uses the network."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

    from monitor.config.judge import Price

# How a price from the configuration, which names input and output only, extends to cached tokens.
CACHE_READ_FACTOR = 0.1
CACHE_WRITE_FACTOR = 1.25
HOUR_CACHE_WRITE_FACTOR = 2.0  # of any input price, listed or not
_LONGEST_MODEL_NAME = 200
_PRICES_HOLD_SECONDS = 1800  # some prices change with the date or the time of day


class _Tier(NamedTuple):
    """US dollars per million tokens, for every token of a prompt longer than `above`."""

    above: int
    input: float
    output: float
    cache_read: float
    cache_write: float


def token_cost(
    model: str | None,
    input_tokens: int,
    output_tokens: int,
    *,
    cache_read_tokens: int = 0,
    cache_write_tokens: int = 0,
    cached_for_an_hour: bool = False,
    price: "Price | None" = None,
) -> float | None:
    """US dollars for one call at today's price, or None if that is unknown. `input_tokens` includes cached ones."""
    if price is not None:
        cached = (price.input * CACHE_READ_FACTOR, price.input * CACHE_WRITE_FACTOR)
        tiers: tuple[_Tier, ...] = (_Tier(-1, price.input, price.output, *cached),)
    elif model and len(model) <= _LONGEST_MODEL_NAME:
        tiers = _tiers(model, time.time() // _PRICES_HOLD_SECONDS)
    else:
        return None
    for above, input_rate, output_rate, read_rate, write_rate in tiers:
        if input_tokens > above:
            write_rate = input_rate * HOUR_CACHE_WRITE_FACTOR if cached_for_an_hour else write_rate
            fresh = input_tokens - cache_read_tokens - cache_write_tokens
            usd = output_tokens * output_rate + cache_read_tokens * read_rate + cache_write_tokens * write_rate
            return (usd + fresh * input_rate if fresh > 0 else usd) / 1e6
    return None


def context_window(model: str) -> int | None:
    """The most tokens that the model reads, if the price list says."""
    info = _find(model)
    return info.context_window if info else None


@lru_cache(maxsize=64)
def name_at(url: str, model: str) -> str | None:
    """The name under which the price list has this model as sold at this address. Hosts differ in their prices."""
    if not url.startswith("https://"):
        return None
    from genai_prices.data_snapshot import get_snapshot

    providers = get_snapshot().providers
    seller = next((provider for provider in providers if re.match(provider.api_pattern, url)), None)
    return f"{seller.id}/{model}" if seller and seller.find_model(model.lower(), all_providers=providers) else None


@lru_cache(maxsize=4096)
def _tiers(model: str, period: float) -> tuple[_Tier, ...]:
    """The model's price tiers, the dearest first; none if it has no price per token. `period` renews the cache."""
    from genai_prices.types import TieredPrices

    info = _find(model)
    if info is None:
        return ()
    listed = info.get_prices(datetime.fromtimestamp(period * _PRICES_HOLD_SECONDS, UTC))
    if not listed.input_mtok:
        return ()
    prices = [listed.input_mtok, listed.output_mtok or 0]
    prices += [listed.input_mtok if p is None else p for p in (listed.cache_read_mtok, listed.cache_write_mtok)]
    steps = [
        {-1: p.base} | {tier.start: tier.price for tier in p.tiers} if isinstance(p, TieredPrices) else {-1: p}
        for p in prices
    ]
    return tuple(
        _Tier(above, *(float(step[max(start for start in step if start <= above)]) for step in steps))
        for above in sorted({start for step in steps for start in step}, reverse=True)
    )


@lru_cache(maxsize=4096)
def _find(model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import DataSnapshot, get_snapshot

    # A snapshot remembers every name that it is asked about, and logs may hold any number of them.
    snapshot = DataSnapshot(get_snapshot().providers, from_auto_update=False)
    for provider in ("litellm", "aws"):  # "litellm" reads both "gpt-4o" and "openai/gpt-4o"
        with suppress(LookupError):
            return snapshot.find_provider_model(model, None, provider, None)[1]
    return None
