"""What a call to a model costs (at most, as a rule and in the end), and the gate that keeps calls within the budget."""

import asyncio

from monitor.common.pricing import token_cost
from monitor.config.judge import JudgeConfig
from monitor.judges.base import Budget, StopSignal
from monitor.judges.halts import BUDGET, Halt
from monitor.judges.llm.prompt import Prompt
from monitor.judges.llm.providers import BilledTokens
from monitor.judges.llm.providers.service import listed_as, listed_window, usually_thinks

_HIDDEN_PROMPT_TOKENS = 1000  # what the service adds to explain a schema
_USUAL_CHARS_PER_TOKEN = 3.3
_USUAL_VERDICT_TOKENS = 50
_USUAL_THINKING_TOKENS = 200


def cost_of(config: JudgeConfig, usage: BilledTokens) -> float:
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


def most_it_can_cost(config: JudgeConfig, prompt: Prompt) -> float:
    # No token is shorter than a byte.
    prefix = (prompt.form.size if prompt.form else 0) + _HIDDEN_PROMPT_TOKENS
    tokens = prefix + len(prompt.text.encode())
    tokens = min(tokens, listed_window(config) or tokens)  # judge.context_tokens is an aim, which dense text passes
    written = min(prefix, tokens) if prompt.cache else 0
    return cost_of(config, BilledTokens(tokens, prompt.max_tokens, 0, written, prompt.cache or "5m"))


def usual_cost(config: JudgeConfig, prompt: Prompt) -> float:
    """With the form read from the cache, as it is for all but the first call of a run."""
    assert prompt.form
    cached, fresh = (int(size / _USUAL_CHARS_PER_TOKEN) for size in (prompt.form.size, len(prompt.text.encode())))
    output = prompt.form.verdict_count * _USUAL_VERDICT_TOKENS + usually_thinks(config.model) * _USUAL_THINKING_TOKENS
    return cost_of(config, BilledTokens(cached + fresh, output, cache_read_tokens=cached))


class BudgetGate:
    """Lets a call go once the most that it can cost is reserved, and halts the run when the budget cannot cover one."""

    def __init__(self, budget: Budget, signal: StopSignal) -> None:
        self._budget = budget
        self._signal = signal
        self._unsettled = 0
        self._settled = asyncio.Event()
        self._queue = asyncio.Lock()  # in order, or cheap traces would overtake dear ones and bias the sample

    async def reserve(self, usd: float) -> None:
        """Calls in flight cost less than they reserved, so a refusal is final only once they have settled."""
        async with self._queue:
            while not self.try_reserve(usd):
                if not self._unsettled:
                    reason = f"The judge's budget cannot cover its next call (up to ${usd:.4f}); raise it to go on."
                    self._signal.halt_with(Halt(BUDGET, reason))
                await self._next_settlement()

    def try_reserve(self, usd: float) -> bool:
        self._signal.raise_if_reached()
        granted = self._budget.reserve(usd)
        self._unsettled += granted
        return granted

    def settle(self, reserved: float, spent: float) -> None:
        """Never raises, so that the reply just paid for is kept."""
        self._unsettled -= 1
        self._settled.set()
        try:
            self._budget.settle(reserved, spent)
        except Exception as error:
            self._signal.end(error)

    async def drain(self) -> None:
        while self._unsettled:
            await self._next_settlement()

    async def _next_settlement(self) -> None:
        self._settled.clear()
        await self._settled.wait()
