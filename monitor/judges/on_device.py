"""Lets a run use the local judge, which computes instead of waiting."""

import asyncio
from dataclasses import replace

from monitor.judges.judge import Case, Ending
from monitor.metrics.base import tool_evidence
from monitor.metrics.verdicts import Check, Verdict

_GROUNDEDNESS = Check("groundedness")
_STAND_INS = {Check("response_groundedness"): _GROUNDEDNESS}


class OnDeviceJudge:
    def __init__(self, ending: Ending) -> None:
        from monitor.judges.local import LocalJudge

        self._judge = LocalJudge()
        self._ending = ending
        self._busy = asyncio.Lock()

    async def assess(self, case: Case) -> None:
        async with self._busy:
            self._ending.check()
            try:
                verdicts = await asyncio.to_thread(self._verdicts, case)
            except Exception as error:  # one odd trace must not block the queue behind it
                message = f"The local judge failed on this trace ({type(error).__name__}: {error!s:.200})."
                verdicts = [Verdict.failed(message)] * len(case.checks)
            case.verdicts.update(zip(case.checks, verdicts, strict=True))

    async def drain(self) -> None:
        async with self._busy:
            pass

    async def close(self) -> None:
        pass

    def _verdicts(self, case: Case) -> list[Verdict]:
        asked = list(dict.fromkeys(_STAND_INS.get(check, check) for check in case.checks))
        trace = replace(case.trace, tool_results=tool_evidence(case.trace))
        given = dict(zip(asked, self._judge.assess(trace, asked), strict=True))
        return [_all_or_nothing(given[_STAND_INS[c]]) if c in _STAND_INS else given[c] for c in case.checks]


def _all_or_nothing(verdict: Verdict) -> Verdict:
    """The local judge's score is its confidence, and not the share of the response that is grounded."""
    return replace(verdict, score=float(verdict.rating == "yes")) if verdict.rating else verdict
