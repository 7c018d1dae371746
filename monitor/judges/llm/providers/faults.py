"""From an SDK's errors to ours. Services word the same faults differently."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import httpx2

from monitor.judges.llm.prompt import Prompt
from monitor.judges.llm.providers import CallError, Fault
from monitor.judges.llm.providers.service import Service

CONNECT_SECONDS = 5.0
FIRST_TOKEN_SECONDS = 200.0  # a new schema is compiled first, which Anthropic gives up on after 180 seconds
SLOWEST_TOKENS_PER_SECOND = 40.0
MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)  # what reading JSON of another shape raises

_CANNOT_PAY = re.compile(r"spend_limit|billing|insufficient_quota")
# These have no error code. If their wording changes they are plain rejections, which a probe then sorts out.
_BAD_REQUESTS = {
    Fault.BILLING: re.compile(r"reached your specified|credit balance", re.IGNORECASE),
    Fault.TOO_LONG: re.compile(r"(prompt|input) is too long|context[ _](limit|window|length|size)", re.IGNORECASE),
    Fault.TOO_COMPLEX: re.compile(r"too complex|grammar is too large|compilation timed out", re.IGNORECASE),
    Fault.FILTERED: re.compile(r"content_filter|content_policy"),
}
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, httpx2.ConnectError, ValueError)


def timeout_for(prompt: Prompt, queue_seconds: float = 0.0) -> httpx2.Timeout:
    seconds = queue_seconds + FIRST_TOKEN_SECONDS + prompt.max_tokens / SLOWEST_TOKENS_PER_SECOND
    return httpx2.Timeout(seconds, connect=CONNECT_SECONDS)


def status_error(service: Service, response: httpx2.Response, body: Any) -> CallError:
    status = response.status_code
    said, code = _message_and_code(body)
    return CallError(
        fault_of(status, code, said),
        f"HTTP {status}: {service.safe_to_show(said or response.reason_phrase)}",
        status=status,
        retry_after=_retry_after(response.headers.get("retry-after", "")),
        maybe_billed=status == 504,  # a gateway gave up, but the model may not have
    )


def connection_error(service: Service, error: BaseException) -> CallError:
    chain = list(_causes(error))
    cause: BaseException | None = next((each for each in chain if isinstance(each, aiohttp.ClientError)), None)
    cause = cause or next((each for each in chain if isinstance(each, httpx2.TransportError)), chain[-1])
    timed_out = any(isinstance(each, httpx2.TimeoutException) for each in chain)
    said = "timed out" if timed_out else service.safe_to_show(str(cause) or type(cause).__name__)
    return CallError(Fault.UNAVAILABLE, f"no answer: {said}", maybe_billed=not isinstance(cause, _NEVER_SENT))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _message_and_code(body: Any) -> tuple[str, str]:
    match body:
        case [first, *_] | {"error": dict(first)}:
            return _message_and_code(first)
        case {"message": str(said)} | {"Message": str(said)} | {"error": str(said)} | {"detail": str(said)}:
            details = body.get("details")
            return said, str(details.get("error_code") if isinstance(details, dict) else body.get("code"))
        case {"detail": list(problems)}:
            return str([(p.get("loc"), p.get("msg")) for p in problems if isinstance(p, dict)]), ""
    return (body if isinstance(body, str) and "<" not in body else ""), ""


def fault_of(status: int, code: str, message: str) -> Fault:
    if status == 402 or (status < 500 and _CANNOT_PAY.search(code)):
        return Fault.BILLING
    if status == 429:
        return Fault.RATE_LIMITED
    if status in (408, 409, 424, 499) or status >= 500:
        return Fault.UNAVAILABLE
    if status in (400, 422):
        return next((f for f, words in _BAD_REQUESTS.items() if words.search(f"{code} {message}")), Fault.REJECTED)
    # A gateway's firewall answers 403 to text that it dislikes, so that may concern one trace alone.
    return Fault.REJECTED if status in (403, 413) else Fault.SETUP


def _retry_after(header: str) -> float:
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return 0.0
