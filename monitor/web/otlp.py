"""The OTLP/HTTP receiver. A 200 means that the spans are on disk."""

import zlib
from collections import defaultdict
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool
from google.protobuf.json_format import MessageToJson
from google.protobuf.message import Message
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceResponse
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from starlette.requests import ClientDisconnect

from monitor.common.shared_storage import open_inbox
from monitor.errors import BadRowError, ConfigError, StorageError
from monitor.privacy.redact import redactor_for
from monitor.registry.database import Registry
from monitor.registry.discovery import admit
from monitor.traces.cells.jsontext import clean, parse_json, to_json
from monitor.traces.spans.otlp import decode_logs, decode_spans, endpoint_of
from monitor.traces.spans.span import Span

LARGEST_BODY_BYTES = 64 * 2**20  # after decompression
UNNAMED_ENDPOINT = "default"
PROTOBUF, JSON = "application/x-protobuf", "application/json"
_WINDOW_BITS = {"gzip": 31, "deflate": 15}

Signal = Literal["traces", "logs"]


class _RefusedError(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


def otlp_routes(registry: Registry) -> APIRouter:
    router = APIRouter()

    @router.post("/v1/traces")
    async def traces(request: Request) -> Response:
        return await _receive(registry, request, "traces")

    @router.post("/v1/logs")
    async def logs(request: Request) -> Response:
        return await _receive(registry, request, "logs")

    return router


async def _receive(registry: Registry, request: Request, signal: Signal) -> Response:
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    try:
        if media_type not in (PROTOBUF, JSON):
            raise _RefusedError(415, f"The content type must be {PROTOBUF} or {JSON}.")
        rejected = await run_in_threadpool(_store, registry, await _body(request), media_type, signal)
    except _RefusedError as error:
        return _reply(Status(message=clean(error.reason)), media_type, error.status)
    counted = "rejected_spans" if signal == "traces" else "rejected_log_records"
    partial: Any = {counted: len(rejected), "error_message": clean(rejected[0])} if rejected else None
    kind = ExportTraceServiceResponse if signal == "traces" else ExportLogsServiceResponse
    return _reply(kind(partial_success=partial), media_type)


def _reply(message: Message, media_type: str, status: int = 200) -> Response:
    if media_type == PROTOBUF:
        return Response(message.SerializeToString(), status, media_type=PROTOBUF)
    return Response(MessageToJson(message, indent=None), status, media_type=JSON)


async def _body(request: Request) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").strip().lower()
    if encoding not in (*_WINDOW_BITS, "identity", "none", ""):
        raise _RefusedError(415, "The content encoding must be gzip, deflate or none.")
    body = bytearray()
    try:
        async for part in request.stream():
            body += part
            _check_size(body)
    except ClientDisconnect:
        raise _RefusedError(400, "The body was cut short.") from None
    return await run_in_threadpool(_inflated, body, encoding) if encoding in _WINDOW_BITS else bytes(body)


def _check_size(body: bytes | bytearray) -> None:
    if len(body) > LARGEST_BODY_BYTES:
        raise _RefusedError(413, f"The body is larger than {LARGEST_BODY_BYTES // 2**20} MB; send smaller batches.")


def _inflated(packed: bytearray, encoding: str) -> bytes:
    inflater = zlib.decompressobj(_WINDOW_BITS[encoding])
    try:
        body = inflater.decompress(packed, LARGEST_BODY_BYTES + 1)
    except zlib.error:
        raise _RefusedError(400, f"The body is not valid {encoding}.") from None
    _check_size(body)
    if packed and (not inflater.eof or inflater.unused_data):
        raise _RefusedError(400, f"The body is not one whole {encoding} stream.")
    return body


def _store(registry: Registry, body: bytes, media_type: str, signal: Signal) -> list[str]:
    """Write the body's spans to their endpoints' inboxes, and return the reason for each span that was rejected."""
    rejected: list[str] = []
    by_endpoint: defaultdict[str, list[Span]] = defaultdict(list)
    for span in _decoded(body, media_type, signal, rejected):
        by_endpoint[endpoint_of(span) or UNNAMED_ENDPOINT].append(span)
    for endpoint_name, spans in by_endpoint.items():
        try:
            inbox = open_inbox(registry.home, endpoint_name)
            if redactor := redactor_for(admit(registry, endpoint_name).config.redact):
                inbox.put(redactor.text(to_json(spans), spans=True).encode(), "json", masked_by=redactor.fingerprint)
            else:
                inbox.put(to_json(spans).encode(), "json")
        except ConfigError as error:
            rejected += [str(error)] * len(spans)
        except (StorageError, OSError) as error:
            # Exporters send again after a 503, and drop the spans after a 500.
            raise _RefusedError(503, f"The spans cannot be stored now: {error}") from error
    return rejected


def _decoded(body: bytes, media_type: str, signal: Signal, rejected: list[str]) -> list[Span]:
    try:
        message = parse_json(body) if media_type == JSON and body else body
        if not isinstance(message, bytes | dict):
            raise BadRowError("the JSON must be an object")
        return decode_spans(message, rejected) if signal == "traces" else decode_logs(message)
    except BadRowError as error:
        raise _RefusedError(400, f"The body cannot be read: {error}.") from None
