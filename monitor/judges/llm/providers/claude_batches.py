"""The Message Batches endpoints. Every failure is a BatchError, and no call is ever repeated."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import anthropic
import httpx2
import orjson
from opentelemetry.instrumentation.utils import suppress_instrumentation

from monitor.config.judge import JudgeConfig
from monitor.judges.llm.providers import BatchError, CallError, Fault, faults
from monitor.judges.llm.providers.claude import client_settings
from monitor.judges.llm.providers.service import Service, halt_for

ANSWER_SECONDS = 30.0
SUBMIT_SECONDS = 240.0
_PATH = "/v1/messages/batches"
_PAGE = 200


class BatchService:
    def __init__(self, client: anthropic.Anthropic) -> None:
        self._client = client

    def create(self, requests: list[dict[str, Any]]) -> str:
        timeout = httpx2.Timeout(SUBMIT_SECONDS, connect=faults.CONNECT_SECONDS)
        body = {"requests": requests}
        response = self._client.post(_PATH, cast_to=httpx2.Response, body=body, options={"timeout": timeout})
        return str(response.json()["id"])

    def newest_first(self) -> Iterator[anthropic.types.messages.MessageBatch]:
        return iter(self._client.messages.batches.list(limit=_PAGE))

    def retrieve(self, batch_id: str) -> anthropic.types.messages.MessageBatch:
        return self._client.messages.batches.retrieve(batch_id)

    def cancel(self, batch_id: str) -> None:
        self._client.messages.batches.cancel(batch_id)

    def results(self, batch_id: str) -> Generator[Any]:
        """From our own address: the batch's `results_url` would lead the key past a gateway."""
        response = self._client.get(f"{_PATH}/{quote(batch_id, safe='')}/results", cast_to=httpx2.Response, stream=True)
        try:
            rest = b""
            for piece in response.iter_bytes():  # iter_lines() also breaks at U+2028, which a rationale may hold
                *lines, rest = (rest + piece).split(b"\n")
                yield from (orjson.loads(line) for line in lines if line.strip())
            if rest.strip():
                yield orjson.loads(rest)
        finally:
            response.close()


@contextmanager
def batch_service(config: JudgeConfig) -> Iterator[BatchService]:
    service = Service.of(config)
    timeout = httpx2.Timeout(ANSWER_SECONDS, connect=faults.CONNECT_SECONDS)
    http = anthropic.DefaultHttpxClient(follow_redirects=False)
    try:
        with (
            suppress_instrumentation(),
            anthropic.Anthropic(**client_settings(service), timeout=timeout, http_client=http) as client,
        ):
            yield BatchService(client)
    except anthropic.APIStatusError as error:
        fault = faults.status_error(service, error.response, error.body)
        unknown = fault.fault is Fault.UNAVAILABLE and error.status_code not in (501, 529)
        raise BatchError(halt_for(config, fault), status=error.status_code, maybe_created=unknown) from None
    except (anthropic.APIConnectionError, httpx2.HTTPError) as error:
        fault = faults.connection_error(service, error)
        raise BatchError(halt_for(config, fault), maybe_created=fault.maybe_billed) from None
    except faults.MISSHAPEN:
        fault = CallError(Fault.UNAVAILABLE, "the answer was not from the Message Batches API")
        raise BatchError(halt_for(config, fault), maybe_created=True) from None
