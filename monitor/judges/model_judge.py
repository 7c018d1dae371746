"""A language model as the judge: one call for all of a trace's checks, and what to do when that does not work."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from monitor.config.judge import JudgeConfig
from monitor.judges.budget import Budget, Purse
from monitor.judges.caller import Caller
from monitor.judges.halts import OUTAGE, UNUSABLE_REPLIES, Halt
from monitor.judges.judge import Case, Ending
from monitor.judges.line import TRANSIENT, Line
from monitor.judges.plan import (
    CALLS_WORTH_CACHING,
    SHORTEST_ROOM,
    THINKING_TOKENS,
    Part,
    parts_after_refusal,
    parts_for,
    room_for,
)
from monitor.judges.provider import CallError, Fault, Provider, Reply, Request
from monitor.judges.record import NoAnswerError, Record
from monitor.judges.transcript import Transcript
from monitor.metrics.verdicts import Outcome, Verdict

MOST_FAILED_IN_A_ROW = 25  # traces
_MOST_TOKENS = 32_000
# When this many narrower questions in a row were refused too, only one trace in so many is asked again.
_FUTILE_IN_A_ROW = _ASK_ONE_IN = 10


class ModelJudge:
    def __init__(self, config: JudgeConfig, provider: Provider, budget: Budget, ending: Ending, expected: int) -> None:
        self._provider = provider
        self._ending = ending
        self._purse = Purse(budget, ending)
        self._caller = Caller(Line(config, provider, self._purse), ending, config)
        self._room = room_for(config)
        self._cache = expected >= CALLS_WORTH_CACHING
        self._failed_in_a_row = 0
        self._refused_again: Counter[str] = Counter()  # in a row, by the topic of the narrower question
        self._watch = asyncio.create_task(ending.guard(self._caller.watch))

    async def assess(self, case: Case) -> None:
        await self._ask_each(parts_for(case), Record(case), first_try=True)
        self._ending.check()
        self._halt_if_all_fail(case)

    async def drain(self) -> None:
        self._watch.cancel()
        await self._purse.drain()

    async def close(self) -> None:
        self._watch.cancel()
        await asyncio.wait([self._watch])
        await self._provider.close()

    async def _ask_each(self, parts: Iterable[Part], record: Record, *, first_try: bool) -> None:
        async with asyncio.TaskGroup() as group:
            for part in parts:
                group.create_task(self._ending.guard(self._ask, part, record, first_try))

    async def _ask(self, part: Part, record: Record, first_try: bool) -> bool:
        """False if the judge refused."""
        try:
            record.answered(part, *await self._whole_reply(part, record.case, cache=self._cache and first_try))
        except CallError as error:
            record.case.failure = f"The judge's service keeps failing on this trace ({error})."
        except NoAnswerError as error:
            refused = error.verdict.outcome is Outcome.REFUSED
            if first_try and refused and (chains := parts_after_refusal(part)):
                for chain in chains:
                    await self._ask_if_the_first_is_answered(chain, record, error.verdict)
            elif first_try and error.try_singly and not refused:
                await self._ask_each((replace(part, checks=[c]) for c in part.checks), record, first_try=False)
            else:
                record.failed(part, error.verdict)
            return not refused
        return True

    async def _ask_if_the_first_is_answered(self, parts: list[Part], record: Record, refusal: Verdict) -> None:
        """A judge that refuses the text of the first part would refuse the others, which all show that text too."""
        subject = parts[0].checks[0].definition.name
        if self._refused_again[subject] < _FUTILE_IN_A_ROW or record.case.number % _ASK_ONE_IN == 0:
            first, *parts = parts
            if await self._ask(first, record, first_try=False):
                self._refused_again[subject] = 0
                await self._ask_each(parts, record, first_try=False)
                return
            self._refused_again[subject] += 1
        for part in parts:
            record.failed(part, refusal)

    async def _whole_reply(self, part: Part, case: Case, *, cache: bool) -> tuple[Reply, Transcript]:
        """Asks again with a shorter trace or a higher token limit, when one of those stood in the way."""
        room, more_tokens = self._room, None
        while True:
            request, transcript = part.request(room, thinks=self._provider.thinks, cache="5m" if cache else None)
            reply = await self._reply(replace(request, max_tokens=more_tokens) if more_tokens else request, case)
            if reply.stop == "out_of_context":
                shorter = min(room - part.form.size, len(transcript.text)) // 2
                if shorter < SHORTEST_ROOM:
                    raise NoAnswerError("The trace and its rubrics do not fit the judge's context window.")
                room = shorter + part.form.size
            elif reply.stop == "out_of_tokens":
                if more_tokens:
                    raise NoAnswerError(f"The judge's reply was cut off at its token limit (max_tokens {more_tokens}).")
                more_tokens = min(4 * request.max_tokens + THINKING_TOKENS, _MOST_TOKENS)
            else:
                return reply, transcript

    async def _reply(self, request: Request, case: Case) -> Reply:
        try:
            return await self._caller.call(request, case)
        except CallError as error:
            if error.fault in TRANSIENT:
                raise
            if error.fault in (Fault.TOO_LONG, Fault.FILTERED):
                return Reply("", "refused" if error.fault is Fault.FILTERED else "out_of_context", str(error), None)
            raise NoAnswerError(f"The judge's service rejected this trace ({error}).", try_singly=False) from None

    def _halt_if_all_fail(self, case: Case) -> None:
        """Trace after trace failing points to a cause that no probe showed; the backlog must not go the same way."""
        verdicts = case.verdicts.values()
        if any(verdict.outcome is not Outcome.ERROR for verdict in verdicts):
            self._failed_in_a_row = 0
            return
        self._failed_in_a_row += 1
        if self._failed_in_a_row >= MOST_FAILED_IN_A_ROW:
            latest = (case.failure or next(iter(verdicts)).error_message or "").rstrip(".")
            reason = f"{MOST_FAILED_IN_A_ROW} traces in a row failed ({latest}); check judge.model and judge.base_url."
            self._ending.halt_with(Halt(OUTAGE if case.failure else UNUSABLE_REPLIES, reason))
