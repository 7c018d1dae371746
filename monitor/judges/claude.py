"""Claude, through the Anthropic SDK."""

import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import anthropic
import orjson

from monitor.config.judge import JudgeConfig
from monitor.judges import claude_settings as settings
from monitor.judges.provider import CallError, Fault, Reply, Request, Usage

CONNECT_SECONDS = 5.0
FIRST_TOKEN_SECONDS = 120.0  # a new schema is compiled first
SLOWEST_TOKENS_PER_SECOND = 40.0

_MISSHAPEN = (ValueError, LookupError, TypeError, AttributeError)
_STOPS: dict[str, Any] = {
    "end_turn": "finished",
    "max_tokens": "out_of_tokens",
    "model_context_window_exceeded": "out_of_context",
    "refusal": "refused",
}
# These have no error code. If their wording changes they are plain rejections, which a probe then sorts out.
_BAD_REQUESTS = {
    Fault.BILLING: re.compile(r"reached your specified|credit balance", re.IGNORECASE),
    Fault.TOO_LONG: re.compile(r"prompt is too long|context (limit|window)", re.IGNORECASE),
    Fault.TOO_COMPLEX: re.compile(r"too complex|grammar is too large", re.IGNORECASE),
}


class Claude:
    def __init__(self, config: JudgeConfig) -> None:
        self._config = config
        self._economies = {
            "effort": settings.takes_effort(config.model),
            "thinking": settings.can_stop_thinking(config.model),
        }
        name, key = settings.credential()
        self._client = anthropic.AsyncAnthropic(
            api_key=key if name == "ANTHROPIC_API_KEY" else None,
            auth_token=None if name == "ANTHROPIC_API_KEY" else key,
            base_url=settings.base_url(config),
            max_retries=0,  # the SDK would sleep through any retry-after, and retry a spend limit
            open_telemetry=False,  # a traced judge could end up judging its own calls
            http_client=anthropic.DefaultAioHttpClient(follow_redirects=False),  # text goes only where we said
        )

    @property
    def thinks(self) -> bool:
        return settings.thinks_by_default(self._config.model) and not self._economies["thinking"]

    async def complete(self, request: Request) -> Reply:
        economies = [name for name, used in self._economies.items() if used]
        seconds = FIRST_TOKEN_SECONDS + request.max_tokens / SLOWEST_TOKENS_PER_SECOND
        try:
            response = await self._client.messages.with_raw_response.create(
                **self._parameters(request), timeout=anthropic.Timeout(seconds, connect=CONNECT_SECONDS)
            )
            return _reply(await response.read())
        except anthropic.APIStatusError as error:
            unwanted = [name for name in economies if error.status_code == 400 and name in error.message]
            if not unwanted:
                raise self._status_error(error) from None
            self._economies |= dict.fromkeys(unwanted, False)  # a model that we do not know yet
        except anthropic.APIConnectionError as error:
            raise self._connection_error(error) from None
        return await self.complete(request)

    async def close(self) -> None:
        await self._client.close()

    def _parameters(self, request: Request) -> dict[str, Any]:
        parameters: dict[str, Any] = {
            "model": self._config.model,
            "max_tokens": request.max_tokens,
            "messages": [{"role": "user", "content": request.text}],
        }
        if self._economies["thinking"]:
            parameters["thinking"] = {"type": "disabled"}
        if request.form:
            cache = {"cache_control": {"type": "ephemeral"}} if request.cache else {}
            effort = {"effort": "low"} if self._economies["effort"] else {}
            parameters["system"] = [{"type": "text", "text": request.form.instructions, **cache}]
            parameters["output_config"] = {"format": {"type": "json_schema", "schema": request.form.schema}, **effort}
        return parameters

    def _status_error(self, error: anthropic.APIStatusError) -> CallError:
        said = str(error.api_message or error.response.reason_phrase)
        return CallError(
            _fault(error.status_code, error.error_code or "", said),
            f"HTTP {error.status_code}: {settings.safe_to_show(said, self._config)}",
            retry_after=_retry_after(error.response.headers.get("retry-after", "")),
            maybe_billed=error.status_code == 504,  # a gateway gave up, but the model may not have
        )

    def _connection_error(self, error: BaseException) -> CallError:
        timed_out = isinstance(error, anthropic.APITimeoutError)
        while error.__cause__ and not isinstance(error, aiohttp.ClientError):
            error = error.__cause__
        never_sent = isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | ValueError)
        said = "timed out" if timed_out else settings.safe_to_show(str(error) or type(error).__name__, self._config)
        return CallError(Fault.UNAVAILABLE, f"no answer: {said}", maybe_billed=not never_sent)


def _fault(status: int, code: str, message: str) -> Fault:
    if status == 402 or (status < 500 and ("spend_limit" in code or "billing" in code)):
        return Fault.BILLING
    if status == 429:
        return Fault.RATE_LIMITED
    if status in (408, 409, 499) or status >= 500:
        return Fault.UNAVAILABLE
    if status == 400:
        return next((fault for fault, words in _BAD_REQUESTS.items() if words.search(message)), Fault.REJECTED)
    # A gateway's firewall answers 403 to text that it dislikes, so that may concern one trace alone.
    return Fault.REJECTED if status in (403, 413, 422) else Fault.SETUP


def _retry_after(header: str) -> float:
    with suppress(ValueError):
        return max(0.0, float(header))
    with suppress(ValueError):
        return max(0.0, parsedate_to_datetime(header).timestamp() - time.time())
    return 0.0


def _reply(body: bytes) -> Reply:
    try:
        message = orjson.loads(body)
        text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
        reason = str(message["stop_reason"])
        category = (message.get("stop_details") or {}).get("category")
        return Reply(text, _STOPS.get(reason, "broken"), str(category or reason), _usage(message.get("usage")))
    except _MISSHAPEN:
        raise CallError(Fault.UNAVAILABLE, "the answer was not a Claude message", maybe_billed=True) from None


def _usage(reported: Any) -> Usage | None:
    try:
        read, written = (int(reported.get(f"cache_{kind}_input_tokens") or 0) for kind in ("read", "creation"))
        return Usage(int(reported["input_tokens"]) + read + written, int(reported["output_tokens"]), read, written)
    except _MISSHAPEN:
        return None
