"""Claude at Anthropic, on Bedrock or on Vertex, through the Anthropic SDK. Batches use the same request bodies."""

from typing import Any

import anthropic
import httpx2
import orjson

from monitor.config.judge import JudgeConfig
from monitor.judges.base import Rejections
from monitor.judges.llm.prompt import CacheTime, Prompt
from monitor.judges.llm.providers import BilledTokens, CallError, Completion, Fault, faults
from monitor.judges.llm.providers.options import Options
from monitor.judges.llm.providers.service import Service, can_stop_thinking, takes_effort, thinks_by_default

# Each new schema is compiled under a rate limit of the whole organisation, so a pass with many kinds of trace asks for
# the later, and so rarer, kinds in words.
MOST_SCHEMAS = 8
_STOPS: dict[str, Any] = {
    "end_turn": "finished",
    "max_tokens": "out_of_tokens",
    "model_context_window_exceeded": "out_of_context",
    "refusal": "refused",
}


class Claude:
    def __init__(self, config: JudgeConfig, rejections: Rejections) -> None:
        self._config = config
        self._service = Service.of(config)
        self._options = options_for(config.model, rejections)
        self._client = _client(self._service)

    @property
    def thinks(self) -> bool:
        return thinks_by_default(self._config.model) and "no_thinking" not in self._options.for_form(None)

    async def complete(self, prompt: Prompt) -> Completion:
        return await self._options.send(self._post, prompt)

    async def answers_for_free(self) -> bool:
        return False

    async def close(self) -> None:
        await self._client.close()

    async def _post(self, prompt: Prompt, options: frozenset[str]) -> Completion:
        body = parameters(self._config.model_id, prompt, options)
        # Bedrock's and Vertex's clients rewrite the body. Anthropic's takes bytes, and then spares copying it.
        sent: dict[str, Any] = (
            {"content": orjson.dumps(body)} if self._config.provider == "anthropic" else {"body": body}
        )
        try:  # messages.create() would walk the whole body, schema and all, on every call
            response = await self._client.post(
                "/v1/messages", cast_to=httpx2.Response, options={"timeout": faults.timeout_for(prompt)}, **sent
            )
        except anthropic.APIStatusError as error:
            raise faults.status_error(self._service, error.response, error.body) from None
        except anthropic.APIConnectionError as error:
            raise faults.connection_error(self._service, error) from None
        except Exception as error:
            if self._service.key:
                raise
            said = self._service.safe_to_show(str(error))  # the clouds' libraries share no class of error
            raise CallError(Fault.NO_CREDENTIALS, f"no credentials: {said}") from None
        try:
            return read_message(orjson.loads(response.content))
        except faults.MISSHAPEN:
            raise CallError(Fault.UNAVAILABLE, "the answer was not a Claude message", maybe_billed=True) from None


def client_settings(service: Service) -> dict[str, Any]:
    key = "auth_token" if service.key_variable == "ANTHROPIC_AUTH_TOKEN" else "api_key"
    return {
        "access_token" if service.config.provider == "vertex" else key: service.key,
        **service.address,
        "max_retries": 0,  # the SDK would sleep through any retry-after, retry a spend limit, and repeat a batch
        "open_telemetry": False,  # a traced judge could end up judging its own calls
    }


def _client(
    service: Service,
) -> anthropic.AsyncAnthropic | anthropic.AsyncAnthropicBedrock | anthropic.AsyncAnthropicVertex:
    http = anthropic.DefaultAioHttpClient(follow_redirects=False)  # text goes only where we said
    settings: dict[str, Any] = {**client_settings(service), "http_client": http}
    if service.config.provider == "bedrock":
        return anthropic.AsyncAnthropicBedrock(aws_region=service.region, **settings)
    if service.config.provider == "vertex":
        return anthropic.AsyncAnthropicVertex(region=service.region, project_id=service.project, **settings)
    return anthropic.AsyncAnthropic(**settings)


def options_for(model: str, rejections: Rejections) -> Options:
    """The optional settings that the model should accept, with the words of an error that rejects each."""
    names_in_errors = {
        **({"effort": "effort"} if takes_effort(model) else {}),
        **({"no_thinking": "thinking"} if can_stop_thinking(model) else {}),
        # A cloud may lack structured outputs, or an organisation's policy may forbid them.
        "schema": r"(?i)output_config(\.format|:)|output[ _]format|structured[ _]output",
    }
    return Options(names_in_errors, rejections, MOST_SCHEMAS)


def parameters(model_id: str, prompt: Prompt, options: frozenset[str]) -> dict[str, Any]:
    body: dict[str, Any] = {
        "model": model_id,
        "max_tokens": prompt.max_tokens,
        "messages": [{"role": "user", "content": prompt.text}],
    }
    if "no_thinking" in options:
        body["thinking"] = {"type": "disabled"}
    if form := prompt.form:
        lifetime = {"ttl": "1h"} if prompt.cache == "1h" else {}  # older Bedrock models take no ttl
        cache = {"cache_control": {"type": "ephemeral", **lifetime}} if prompt.cache else {}
        instructions = form.instructions if "schema" in options else form.instructions_with_shape
        body["system"] = [{"type": "text", "text": instructions, **cache}]
        output: dict[str, Any] = (
            {"format": {"type": "json_schema", "schema": form.schema}} if "schema" in options else {}
        )
        if output := output | ({"effort": "low"} if "effort" in options else {}):
            body["output_config"] = output
    return body


def read_message(message: Any, cache: CacheTime = "5m") -> Completion:
    """Raises one of MISSHAPEN if it is not a message. `cache` is what was asked for."""
    text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
    reason = str(message["stop_reason"])
    category = (message.get("stop_details") or {}).get("category")
    return Completion(text, _STOPS.get(reason, "broken"), str(category or reason), _usage(message.get("usage"), cache))


def _usage(reported: Any, cache: CacheTime) -> BilledTokens | None:
    try:
        read, written = (int(reported.get(f"cache_{kind}_input_tokens") or 0) for kind in ("read", "creation"))
        if (reported.get("cache_creation") or {}).get("ephemeral_5m_input_tokens"):
            cache = "5m"
        tokens_in = int(reported["input_tokens"]) + read + written
        return BilledTokens(tokens_in, int(reported["output_tokens"]), read, written, cache)
    except faults.MISSHAPEN:
        return None
