"""Lets a run use the local judge, which computes instead of waiting."""

import asyncio

from monitor.judges.judge import Case, Ending
from monitor.judges.verdicts import Check, Verdict


class OnDeviceJudge:
    def __init__(self, ending: Ending) -> None:
        from monitor.judges.local import LocalJudge

        self._judge = LocalJudge()
        self._ending = ending
        self._busy = asyncio.Lock()

    def version(self, check: Check) -> str:
        return self._judge.version

    async def assess(self, case: Case) -> None:
        async with self._busy:
            self._ending.check()
            try:
                verdicts = await asyncio.to_thread(self._judge.assess, case.trace, case.checks)
            except Exception as error:  # one odd trace must not block the queue behind it
                message = f"The local judge failed on this trace ({type(error).__name__}: {error!s:.200})."
                verdicts = [Verdict.failed(message)] * len(case.checks)
            case.verdicts.update(zip(case.checks, verdicts, strict=True))

    async def drain(self) -> None:
        async with self._busy:
            pass

    async def close(self) -> None:
        pass
