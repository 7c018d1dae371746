"""Claude at Anthropic, on Bedrock or on Vertex, through the Anthropic SDK."""

from typing import Any

import anthropic
import httpx2
import orjson

from monitor.config.judge import JudgeConfig
from monitor.judges.provider import CallError, Fault, Rejections, Reply, Request
from monitor.judges.providers import claude_messages, faults, models
from monitor.judges.providers.service import Service


class Claude:
    def __init__(self, config: JudgeConfig, rejections: Rejections) -> None:
        self._config = config
        self._service = Service.of(config)
        self._options = claude_messages.options_for(config.model, rejections)
        self._client = _client(self._service)

    @property
    def thinks(self) -> bool:
        return models.thinks_by_default(self._config.model) and "no_thinking" not in self._options.for_form(None)

    async def complete(self, request: Request) -> Reply:
        return await self._options.send(self._post, request)

    async def answers_for_free(self) -> bool:
        return False

    async def close(self) -> None:
        await self._client.close()

    async def _post(self, request: Request, options: frozenset[str]) -> Reply:
        body = claude_messages.parameters(self._config.model_id, request, options)
        # Bedrock's and Vertex's clients rewrite the body. Anthropic's takes bytes, and then spares copying it.
        sent: dict[str, Any] = (
            {"content": orjson.dumps(body)} if self._config.provider == "anthropic" else {"body": body}
        )
        try:  # messages.create() would walk the whole body, schema and all, on every call
            response = await self._client.post(
                "/v1/messages", cast_to=httpx2.Response, options={"timeout": faults.timeout_for(request)}, **sent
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
            return claude_messages.read_message(orjson.loads(response.content))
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
