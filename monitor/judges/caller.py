"""What to do when a call fails: try again, give up on the trace, or halt the run."""

import asyncio
import itertools
import time
from dataclasses import replace

from monitor.config.judge import JudgeConfig
from monitor.judges import halts
from monitor.judges.form import Form
from monitor.judges.halts import Halt
from monitor.judges.judge import Case, Ending
from monitor.judges.line import TRANSIENT, Line
from monitor.judges.provider import CallError, Fault, Reply, Request
from monitor.judges.providers.service import what_to_check
from monitor.judges.throttle import backoff

PATIENCE_SECONDS = 15.0  # with a service that fails every call
LONGEST_WAIT_SECONDS = 150.0  # with one that asks us to wait: rate limits are per minute, and it may ask twice
SILENCE_SECONDS = 8.0  # before a silent service is pinged, and again for its answer
# Failures of one call after which the trace itself is suspected. Rate limits are rarely about one trace.
_SUSPECT_AFTER = {Fault.REJECTED: 1, Fault.UNAVAILABLE: 3, Fault.RATE_LIMITED: 6}
_CAUSE_BY_STATUS = {401: halts.KEY_REFUSED, 403: halts.KEY_REFUSED, 404: halts.UNKNOWN_MODEL}
_PROBE = '<trace>\n<request>Hi</request>\n<chunk n="1">Hello.</chunk>\n<response>Hello.</response>\n</trace>'


class Caller:
    def __init__(self, line: Line, ending: Ending, config: JudgeConfig) -> None:
        self._line = line
        self._config = config
        self._ending = ending
        self._probing = asyncio.Lock()
        self._probe_failed_at: dict[Form | None, float] = {}

    async def call(self, request: Request, case: Case) -> Reply:
        """Raises CallError only for a fault of this request: it failed before and after one like it was answered."""
        vouched_for: Fault | None = None
        failures = itertools.count(1)
        while True:
            try:
                return await self._line.attempt(request, case)
            except CallError as error:
                if error.fault is vouched_for or error.fault in (Fault.TOO_LONG, Fault.TOO_COMPLEX, Fault.FILTERED):
                    raise
                failed_at, count = time.monotonic(), next(failures)
                self._halt_if_hopeless(error)
                if error.fault in TRANSIENT and not error.retry_after:  # the throttle sees to a retry-after
                    await asyncio.sleep(min(backoff(count), max(0.0, self._patience_left(error))))
                suspect = count >= _SUSPECT_AFTER[error.fault]
                vouched_for = error.fault if suspect and await self._answers_others(request, case, failed_at) else None

    async def watch(self) -> None:
        """Tell a service that hangs from one that is only slow, long before the calls in flight time out."""
        while True:
            await asyncio.sleep(SILENCE_SECONDS / 8)
            if self._line.silence > SILENCE_SECONDS:
                try:
                    await asyncio.wait_for(self._line.ping(), SILENCE_SECONDS)
                except TimeoutError:
                    if self._line.silence > 2 * SILENCE_SECONDS:
                        self._halt(CallError(Fault.UNAVAILABLE, "no answer"))
                except CallError:
                    pass  # it is there, and the calls in flight will say what is wrong

    async def _answers_others(self, request: Request, case: Case, since: float) -> bool:
        """Whether the same form has been answered for another trace, if need be a tiny one sent to find out."""
        async with self._probing:
            if self._line.answered_at.get(request.form, 0.0) >= since:
                return True
            if self._probe_failed_at.get(request.form, 0.0) >= since:
                return False
            try:
                await self._line.attempt(replace(request, text=_PROBE), case)
            except CallError as error:
                if error.fault not in (*TRANSIENT, Fault.BILLING, Fault.NO_CREDENTIALS):
                    error.fault = Fault.SETUP
                self._halt_if_hopeless(error)
                self._probe_failed_at[request.form] = time.monotonic()
                return False
            return True

    def _halt_if_hopeless(self, error: CallError) -> None:
        out_of_patience = error.fault in TRANSIENT and error.retry_after >= self._patience_left(error)
        if out_of_patience or error.fault in (Fault.BILLING, Fault.NO_CREDENTIALS, Fault.SETUP):
            self._halt(error)

    def _halt(self, error: CallError) -> None:
        self._ending.halt_with(halt_for(self._config, error))

    def _patience_left(self, error: CallError) -> float:
        now, line = time.monotonic(), self._line
        left = LONGEST_WAIT_SECONDS - (now - (line.failing_since or now))
        return left if error.asks_to_wait else min(left, PATIENCE_SECONDS - (now - (line.down_since or now)))


def halt_for(config: JudgeConfig, error: CallError) -> Halt:
    """What to tell the user of a fault that no trace is to blame for."""
    if error.fault is Fault.BILLING:
        return Halt(halts.BILLING, f"The judge's account cannot pay ({error}); add credit or raise its spend limit.")
    if error.fault is Fault.RATE_LIMITED:
        advice = "run again later, and if it keeps happening lower sample or raise the account's limit"
        return Halt(halts.RATE_LIMIT, f"The judge is rate limited ({error}); {advice}.")
    if error.fault is Fault.UNAVAILABLE:
        advice = "run again later, or check the network and judge.base_url"
        return Halt(halts.OUTAGE, f"The judge's service is unavailable ({error}); {advice}.")
    cause = halts.NO_KEY if error.fault is Fault.NO_CREDENTIALS else _CAUSE_BY_STATUS.get(error.status)
    return Halt(
        cause or halts.BAD_SETTING, f"The judge's service refuses every call ({error}); check {what_to_check(config)}."
    )
