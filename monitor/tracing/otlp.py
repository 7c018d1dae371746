"""The exporter that sends spans to a collector by OTLP over HTTP.

The SDK's exporter is not used. It adds the headers that the environment holds for the application's own collector,
takes a partial success for a whole one, and does not tell a refusal from an outage.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import lru_cache
from os import getpid
from time import time
from typing import Any
from urllib.parse import urlsplit

import requests
from google.protobuf.message import DecodeError
from google.rpc.status_pb2 import Status as Refusal
from opentelemetry.instrumentation.utils import suppress_instrumentation
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)
from opentelemetry.proto.trace.v1.trace_pb2 import Span as Message
from opentelemetry.proto.trace.v1.trace_pb2 import Status
from opentelemetry.sdk.resources import OTELResourceDetector

from monitor.traces.cells.jsontext import as_text, clean
from monitor.traces.spans.span import Span
from monitor.tracing.diagnostics import drop
from monitor.tracing.export import TryLaterError

TIMEOUT_SECONDS = 10.0
_RETRIED = (429, 502, 503, 504)
_PROTOBUF = "application/x-protobuf"


@dataclass(frozen=True)
class OtlpExporter:
    url: str = field(repr=False)
    headers: tuple[tuple[str, str], ...] = field(repr=False)

    @property
    def name(self) -> str:
        """For log messages, so without the parts of the URL that may hold a key."""
        return f"the collector at {urlsplit(self.url).netloc.rpartition('@')[2]}"

    def send(self, spans: list[Span]) -> None:
        try:
            with suppress_instrumentation():  # an instrumented HTTP client must not trace the export of traces
                reply = _session(self, getpid()).post(
                    self.url,
                    encoded(spans),
                    headers={**dict(self.headers), "Content-Type": _PROTOBUF},
                    timeout=TIMEOUT_SECONDS,
                    allow_redirects=False,  # the headers are for this host alone
                )
        except requests.RequestException as error:
            raise TryLaterError(f"{self.name} cannot be reached ({type(error).__name__})") from None
        if reply.status_code in _RETRIED:
            raise TryLaterError(f"{self.name} answers with status {reply.status_code}", _retry_after(reply))
        if reply.status_code == 413 and (half := len(spans) // 2):
            self.send(spans[:half])
            self.send(spans[half:])
        elif reply.status_code >= 300:
            reason = _parsed(Refusal, reply).message
            drop(len(spans), f"{self.name} refused them with status {reply.status_code}", reason[:300])
        elif (partial := _parsed(ExportTraceServiceResponse, reply).partial_success).rejected_spans > 0:
            drop(partial.rejected_spans, f"{self.name} rejected them", partial.error_message[:300])


@lru_cache(maxsize=32)
def _session(_exporter: OtlpExporter, _process: int) -> requests.Session:
    """One session for each exporter and process: a forked worker must not write to its parent's connection."""
    return requests.Session()


def _retry_after(reply: requests.Response) -> float:
    """Retry-After holds seconds or a date."""
    asked = reply.headers.get("retry-after", "").strip()
    try:
        return float(asked) if asked[:1].isdigit() else parsedate_to_datetime(asked).timestamp() - time()
    except ValueError:
        return 0.0


def _parsed(kind: Any, reply: requests.Response) -> Any:
    try:
        return kind.FromString(reply.content if _PROTOBUF in reply.headers.get("content-type", "") else b"")
    except DecodeError:
        return kind()


def encoded(spans: list[Span]) -> bytes:
    export = ExportTraceServiceRequest()
    group = export.resource_spans.add()
    _put_all(group.resource.attributes, {**OTELResourceDetector().detect().attributes, **spans[0].resource})
    scope = group.scope_spans.add()
    scope.scope.name = "monitor.tracing"
    for span in spans:
        message = scope.spans.add(
            trace_id=bytes.fromhex(span.trace_id),
            span_id=bytes.fromhex(span.span_id),
            parent_span_id=bytes.fromhex(span.parent_id or ""),
            name=clean(span.name),
            kind=Message.SPAN_KIND_INTERNAL,
            start_time_unix_nano=span.start_ns,
            end_time_unix_nano=span.end_ns,
        )
        message.status.code = Status.STATUS_CODE_ERROR if span.error else Status.STATUS_CODE_OK
        message.status.message = clean(span.error or "")
        _put_all(message.attributes, span.attributes)
        for event in span.events:
            added = message.events.add(name=clean(event["name"]), time_unix_nano=event["time_ns"])
            _put_all(added.attributes, event["attributes"])
    return export.SerializeToString()


def _put_all(pairs: Any, attributes: Mapping[str, Any]) -> None:
    for key, value in attributes.items():
        _put(pairs.add(key=clean(key)).value, value)


def _put(slot: Any, value: Any) -> None:
    if isinstance(value, str):
        slot.string_value = clean(value)
    elif isinstance(value, bool):
        slot.bool_value = value
    elif isinstance(value, int) and value.bit_length() < 64:
        slot.int_value = value
    elif isinstance(value, float):
        slot.double_value = value
    elif isinstance(value, list):
        for item in value:
            _put(slot.array_value.values.add(), item)
    elif value is not None:
        slot.string_value = as_text(value)
