"""OpenAI, or any server that speaks its chat completions protocol."""

from contextlib import suppress
from typing import Any

import httpx2
import openai
import orjson

from monitor.config.judge import JudgeConfig
from monitor.judges.base import Rejections
from monitor.judges.llm.prompt import Prompt
from monitor.judges.llm.providers import BilledTokens, CallError, Completion, Fault, faults
from monitor.judges.llm.providers.options import Options
from monitor.judges.llm.providers.service import (
    Service,
    is_compatible_server,
    takes_effort,
    thinks_by_default,
    usually_thinks,
)

OWN_QUEUE_SECONDS = 600.0  # a small server takes calls in turn, and does not refuse those that must wait

_STOPS: dict[str, Any] = {"stop": "finished", "eos": "finished", "length": "out_of_tokens", "content_filter": "refused"}
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "connection", "content-type", "content-length", "user-agent")
_TEXT_BLOCKS = ("text", "output_text")
_FORMAT_WORDS = r"(?i)response_format|json[ _](schema|object)|grammar|guided|structured[ _]output"


class OpenAIChat:
    def __init__(self, config: JudgeConfig, rejections: Rejections) -> None:
        self._config = config
        self._service = Service.of(config)
        self._compatible = is_compatible_server(config)
        self.thinks = usually_thinks(config.model)
        reasons = thinks_by_default(config.model)  # such models take neither temperature nor max_tokens
        self._options = Options(
            {
                **({"effort": "reasoning_effort"} if takes_effort(config.model) else {}),
                **({} if reasons else {"temperature": "temperature"}),
                **({"max_tokens": "max_completion_tokens"} if self._compatible and not reasons else {}),
                "schema": _FORMAT_WORDS,
                "json": _FORMAT_WORDS,
            },
            rejections,
        )
        hooks = {"request": [self._keep_openai_secrets_home] if self._compatible else []}
        self._client = openai.AsyncOpenAI(
            api_key=self._service.key or "none",
            **self._service.address,
            max_retries=0,
            http_client=openai.DefaultAioHttpClient(follow_redirects=False, event_hooks=hooks),
        )

    async def complete(self, prompt: Prompt) -> Completion:
        return await self._options.send(self._post, prompt)

    async def answers_for_free(self) -> bool:
        with suppress(openai.APIStatusError):
            try:
                await self._client.get("/models", cast_to=httpx2.Response)
            except openai.APIConnectionError:
                return False
        return True

    async def close(self) -> None:
        await self._client.close()

    async def _keep_openai_secrets_home(self, request: httpx2.Request) -> None:
        """The SDK adds an organization, a project and any other header that the environment holds for OpenAI."""
        for name in [name for name in request.headers if name not in _PLAIN_HEADERS]:
            del request.headers[name]
        if self._service.key:
            request.headers["authorization"] = f"Bearer {self._service.key}"
            if "api-version" in request.url.params:  # Azure's older addresses take a key under this name
                request.headers["api-key"] = self._service.key

    async def _post(self, prompt: Prompt, options: frozenset[str]) -> Completion:
        try:
            response = await self._client.post(
                "/chat/completions",
                cast_to=httpx2.Response,
                body=self._parameters(prompt, options),
                options={"timeout": faults.timeout_for(prompt, OWN_QUEUE_SECONDS * self._compatible)},
            )
        except openai.APIStatusError as error:
            raise faults.status_error(self._service, error.response, error.body) from None
        except openai.APIConnectionError as error:
            raise faults.connection_error(self._service, error) from None
        try:
            return self._reply(orjson.loads(response.content))
        except faults.MISSHAPEN:
            raise CallError(Fault.UNAVAILABLE, "the answer was not a chat completion", maybe_billed=True) from None

    def _parameters(self, prompt: Prompt, options: frozenset[str]) -> dict[str, Any]:
        messages = [{"role": "user", "content": prompt.text}]
        limit = "max_tokens" if "max_tokens" in options else "max_completion_tokens"
        body: dict[str, Any] = {"model": self._config.model_id, "messages": messages, limit: prompt.max_tokens}
        if "effort" in options:
            body["reasoning_effort"] = "low"
        if "temperature" in options:
            body["temperature"] = 0
        if form := prompt.form:
            # Other servers may hold a reply to the schema without showing it to the model, or ignore it.
            shown = "schema" in options and not self._compatible
            instructions = form.instructions if shown else form.instructions_with_shape
            messages.insert(0, {"role": "system", "content": instructions})
            if "schema" in options:
                schema = {"name": "verdicts", "strict": True, "schema": form.schema}
                body["response_format"] = {"type": "json_schema", "json_schema": schema}
            elif "json" in options:
                body["response_format"] = {"type": "json_object"}
        return body

    def _reply(self, completion: Any) -> Completion:
        choice, usage = completion["choices"][0], _usage(completion.get("usage"))
        message, reason = choice["message"], str(choice.get("finish_reason"))
        content = message.get("content") or ""
        pieces = content if isinstance(content, list) else [content]
        blocks = [{"text": piece} if isinstance(piece, str) else piece for piece in pieces]
        kinds = [block.get("type", "text") for block in blocks]
        if message.get("refusal") or "refusal" in kinds:
            return Completion("", "refused", "refusal", usage)
        if completion.get("system_fingerprint") == "fp_ollama" and usage and _fills_a_context(usage.input_tokens):
            return Completion("", "out_of_context", "prompt cut", usage)
        text = "".join(block["text"] for block, kind in zip(blocks, kinds, strict=True) if kind in _TEXT_BLOCKS)
        thoughts = message.get("reasoning_content") or message.get("reasoning")
        self.thinks |= bool(thoughts) or "thinking" in kinds or "think>" in text
        return Completion(text, _STOPS.get(reason, "broken"), reason, usage)


def _fills_a_context(tokens: int) -> bool:
    """Ollama drops the start of a long prompt, rubrics and all, and only this round number of tokens betrays it."""
    return tokens >= 2048 and tokens % 1024 == 0


def _usage(reported: Any) -> BilledTokens | None:
    try:
        cached = int((reported.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
        tokens_in, tokens_out = int(reported["prompt_tokens"]), int(reported["completion_tokens"])
        # Gemini and Grok bill thinking as output, but count it only in the total.
        total = int(reported.get("total_tokens") or 0)
        return BilledTokens(tokens_in, max(tokens_out, total - tokens_in) if total else tokens_out, cached)
    except faults.MISSHAPEN:
        return None
