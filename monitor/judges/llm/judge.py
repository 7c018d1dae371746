"""A language model as the judge."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from monitor.common.pricing import token_cost
from monitor.config.judge import PROVIDERS, JudgeConfig
from monitor.errors import ConfigError
from monitor.judges.base import Judge, Session, SessionContext, Task, TaskResult
from monitor.judges.halts import BAD_SETTING, NO_PRICE, OUTAGE, UNUSABLE_REPLIES, Halt
from monitor.judges.llm.answers import AnswerSheet, NoAnswerError
from monitor.judges.llm.budget import BudgetGate, usual_cost
from monitor.judges.llm.client import TRANSIENT, ModelClient, RetryingClient
from monitor.judges.llm.prompt import (
    SHORTEST_ROOM,
    THINKING_TOKENS,
    Call,
    Prompt,
    Transcript,
    calls_after_refusal,
    plan_calls,
    wording_version,
)
from monitor.judges.llm.providers import CallError, Completion, Fault, open_provider, service
from monitor.metrics.verdicts import Check, Outcome, Verdict

_CALLS_WORTH_CACHING = 3
MOST_FAILED_IN_A_ROW = 25  # traces
_MOST_TOKENS = 32_000
# When this many narrower questions in a row were refused too, only one trace in so many is asked again.
_FUTILE_IN_A_ROW = _ASK_ONE_IN = 10


class ModelJudge(Judge):
    joins_checks = True

    def __init__(self, config: JudgeConfig) -> None:
        super().__init__(config)
        self.takes_batches = PROVIDERS[config.provider].takes_batches
        self.tasks_at_once = 2 * config.concurrency

    def version(self, check: Check) -> str:
        return wording_version(check)

    def destination(self) -> str:
        try:
            host = service.host(self.config)
        except ConfigError:
            host = "an address that is not set yet"
        is_unpriced = self.config.price is None and self.is_free()
        unpriced = " Its calls count as free unless you set judge.price." if is_unpriced else ""
        return f"Judged text is sent to {self.model} at {host}.{unpriced}"

    def open(self, context: SessionContext) -> Session:
        return _ModelSession(self, context)

    def is_free(self) -> bool:
        """A model that was given a price of nothing, or a self-hosted one that was given none."""
        price = self.config.price
        return price.input == price.output == 0 if price else service.is_self_hosted(self.config)

    def expected_cost(self, task: Task[object]) -> float:
        if self.is_free():
            return 0.0
        room = service.readable_characters(self.config)
        return sum(usual_cost(self.config, call.prompt(room, thinks=False, cache="5m")[0]) for call in plan_calls(task))

    def missing_price(self) -> str | None:
        if self.is_free() or token_cost(service.listed_as(self.config), 1, 1, price=self.config.price) is not None:
            return None
        return (
            f"No price is known for {self.model!r}; check the name, "
            "or set judge.price to {input: ..., output: ...} in US dollars per million tokens. "
            "For a server of your own at a public address, set both to 0."
        )

    def setup_halt(self) -> Halt | None:
        try:
            service.Service.of(self.config)
        except ConfigError as error:
            return Halt(error.cause if error.cause.part else BAD_SETTING, str(error))
        return Halt(NO_PRICE, advice) if (advice := self.missing_price()) else None


class _ModelSession(Session):
    """Asks about all of a trace's checks in one call, and in smaller calls when that does not work."""

    def __init__(self, judge: Judge, context: SessionContext) -> None:
        config = judge.config
        self._judge = judge
        self._provider = open_provider(config, context.rejections)
        self._signal = context.signal
        self._gate = BudgetGate(context.budget, context.signal)
        self._client = RetryingClient(ModelClient(config, self._provider, self._gate), context.signal, config)
        self._room = service.readable_characters(config)
        self._cache = context.expected_tasks >= _CALLS_WORTH_CACHING
        self._ranks = itertools.count()
        self._failed_in_a_row = 0
        self._refused_again: Counter[str] = Counter()  # in a row, by the metric that was asked about alone
        self._watch = asyncio.create_task(context.signal.guard(self._client.watch))

    async def assess(self, task: Task[object], result: TaskResult[object]) -> None:
        sheet = AnswerSheet(task, next(self._ranks))
        try:
            await self._ask_each(plan_calls(task), sheet, first_try=True)
        finally:
            sheet.write_to(result, self._judge)
        self._signal.raise_if_reached()
        self._halt_if_all_fail(sheet)

    async def drain(self) -> None:
        self._watch.cancel()
        await self._gate.drain()

    async def close(self) -> None:
        self._watch.cancel()
        await asyncio.wait([self._watch])
        await self._provider.close()

    async def _ask_each(self, calls: Iterable[Call], sheet: AnswerSheet, *, first_try: bool) -> None:
        await self._signal.for_each(lambda call: self._ask(call, sheet, first_try), list(calls))

    async def _ask(self, call: Call, sheet: AnswerSheet, first_try: bool) -> bool:
        """False if the judge refused."""
        try:
            sheet.answered(call, *await self._whole_reply(call, sheet, cache=self._cache and first_try))
        except CallError as error:
            sheet.failure = f"The judge's service keeps failing on this trace ({error})."
        except NoAnswerError as error:
            refused = error.verdict.outcome is Outcome.REFUSED
            if first_try and refused and (chains := calls_after_refusal(call)):
                for chain in chains:
                    await self._ask_if_the_first_is_answered(chain, sheet, error.verdict)
            elif first_try and error.try_singly and not refused:
                await self._ask_each((replace(call, checks=[c]) for c in call.checks), sheet, first_try=False)
            else:
                sheet.failed(call, error.verdict)
            return not refused
        return True

    async def _ask_if_the_first_is_answered(self, calls: list[Call], sheet: AnswerSheet, refusal: Verdict) -> None:
        """A judge that refuses the text of the first call would refuse the others, which all show that text too."""
        metric = calls[0].checks[0].definition.name
        if self._refused_again[metric] < _FUTILE_IN_A_ROW or sheet.rank % _ASK_ONE_IN == 0:
            first, *calls = calls
            if await self._ask(first, sheet, first_try=False):
                self._refused_again[metric] = 0
                await self._ask_each(calls, sheet, first_try=False)
                return
            self._refused_again[metric] += 1
        for call in calls:
            sheet.failed(call, refusal)

    async def _whole_reply(self, call: Call, sheet: AnswerSheet, *, cache: bool) -> tuple[Completion, Transcript]:
        """Asks again with a shorter trace or a higher token limit, when one of those stood in the way."""
        room, more_tokens = self._room, None
        while True:
            prompt, transcript = call.prompt(room, thinks=self._provider.thinks, cache="5m" if cache else None)
            reply = await self._reply(replace(prompt, max_tokens=more_tokens) if more_tokens else prompt, sheet)
            if reply.stop == "out_of_context":
                shorter = min(room - call.form.size, len(transcript.text)) // 2
                if shorter < SHORTEST_ROOM:
                    raise NoAnswerError("The trace and its rubrics do not fit the judge's context window.")
                room = shorter + call.form.size
            elif reply.stop == "out_of_tokens":
                if more_tokens:
                    raise NoAnswerError(f"The judge's reply was cut off at its token limit (max_tokens {more_tokens}).")
                more_tokens = min(4 * prompt.max_tokens + THINKING_TOKENS, _MOST_TOKENS)
            else:
                return reply, transcript

    async def _reply(self, prompt: Prompt, sheet: AnswerSheet) -> Completion:
        try:
            return await self._client.call(prompt, sheet)
        except CallError as error:
            if error.fault in TRANSIENT:
                raise
            if error.fault in (Fault.TOO_LONG, Fault.FILTERED):
                return Completion(
                    "", "refused" if error.fault is Fault.FILTERED else "out_of_context", str(error), None
                )
            raise NoAnswerError(f"The judge's service rejected this trace ({error}).", try_singly=False) from None

    def _halt_if_all_fail(self, sheet: AnswerSheet) -> None:
        """Trace after trace failing points to a cause that no probe showed; the backlog must not go the same way."""
        verdicts = sheet.verdicts.values()
        if any(verdict.outcome is not Outcome.ERROR for verdict in verdicts):
            self._failed_in_a_row = 0
            return
        self._failed_in_a_row += 1
        if self._failed_in_a_row >= MOST_FAILED_IN_A_ROW:
            latest = (sheet.failure or next(iter(verdicts)).error_message or "").rstrip(".")
            reason = f"{MOST_FAILED_IN_A_ROW} traces in a row failed ({latest}); check judge.model and judge.base_url."
            self._signal.halt_with(Halt(OUTAGE if sheet.failure else UNUSABLE_REPLIES, reason))
