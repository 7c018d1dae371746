"""OTLP export requests, as protobuf (bytes) or as parsed JSON (a dict)."""

import base64
import re
from collections.abc import Iterable, Iterator
from typing import Any

from monitor.errors import BadRowError, Cause
from monitor.traces.cells.jsontext import as_dict, as_str, clean, dicts_in, shown
from monitor.traces.cells.values import read_count, read_label
from monitor.traces.spans.span import Span, event_of, failure_of, span_id_of

MAX_ATTRIBUTE_NESTING = 64

_PROJECT = "openinference.project.name"
_KEPT_RESOURCE = (_PROJECT, "service.name", "service.version", "deployment.environment.name", "session.id")
_KNOWS_IF_REMOTE, _IS_REMOTE = 0x100, 0x200
_ENTRY_KINDS = (2, 5, "SPAN_KIND_SERVER", "SPAN_KIND_CONSUMER")
_ERROR_CODES = (2, "2", "STATUS_CODE_ERROR")
_NOT_OTLP = Cause("source", "They are not valid OTLP; check the exporter that writes them.")
_HEX = re.compile(r"[0-9a-f]{1,64}")
_INTEGER = re.compile(r"-?[0-9]{1,19}")

_Record = tuple[str | None, str | None, dict[str, Any], str, int, dict[str, Any], Any]


def is_otlp_json(row: Any) -> bool:
    return isinstance(row, dict) and any(isinstance(row.get(key), list) for key in ("resourceSpans", "resourceLogs"))


def endpoint_of(span: Span) -> str | None:
    project = read_label(span.resource.get(_PROJECT) or span.attributes.get(_PROJECT))
    return project or read_label(span.resource.get("service.name"))


def decode_spans(body: bytes | dict[str, Any], rejected: list[str] | None = None) -> list[Span]:
    """The spans of a /v1/traces body. A span with no valid id adds a reason to `rejected`, or else is an error."""
    spans = []
    for span in _protobuf_spans(body) if isinstance(body, bytes) else _json_spans(body):
        if span.trace_id and span.span_id:
            spans.append(span)
            continue
        reason = f"span {shown(span.name)} has no valid trace id and span id"
        if rejected is None:
            raise BadRowError(reason)
        rejected.append(reason)
    return spans


def decode_logs(body: bytes | dict[str, Any]) -> list[Span]:
    """The gen-AI events of a /v1/logs body, as one fragment a span. Other log records are dropped."""
    fragments: dict[tuple[str, str], Span] = {}
    for trace_id, span_id, resource, name, time_ns, attributes, content in (
        _protobuf_logs(body) if isinstance(body, bytes) else _json_logs(body)
    ):
        name = name or as_str(attributes.get("event.name"))
        if trace_id and span_id and name.startswith("gen_ai."):
            if (key := (trace_id, span_id)) not in fragments:
                fragments[key] = Span(trace_id, span_id, None, "", time_ns, time_ns, resource=resource, fragment=True)
            if content is not None:
                attributes["gen_ai.event.content"] = content
            fragments[key].events.append(event_of(name, time_ns, attributes))
    return list(fragments.values())


def _kept(resource: dict[str, Any]) -> dict[str, Any]:
    return {key: resource[key] for key in _KEPT_RESOURCE if key in resource}


def _has_remote_parent(flags: int, kind: Any) -> bool:
    return bool(flags & _IS_REMOTE) if flags & _KNOWS_IF_REMOTE else kind in _ENTRY_KINDS


def _parsed(message: Any, body: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return message.FromString(body)
    except DecodeError:
        raise BadRowError(f"not an OTLP protobuf message of type {message.__name__}") from None


def _protobuf_spans(body: bytes) -> Iterator[Span]:
    from opentelemetry.proto.trace.v1.trace_pb2 import TracesData  # the same on the wire as the export request

    for group in _parsed(TracesData, body).resource_spans:
        resource = _kept(_protobuf_attributes(group.resource.attributes))
        for scope in group.scope_spans:
            for span in scope.spans:
                events = [
                    event_of(event.name, read_count(event.time_unix_nano) or 0, _protobuf_attributes(event.attributes))
                    for event in span.events
                ]
                parent_id = span_id_of(span.parent_span_id.hex())
                yield Span(
                    span_id_of(span.trace_id.hex()) or "",
                    span_id_of(span.span_id.hex()) or "",
                    parent_id,
                    span.name,
                    read_count(span.start_time_unix_nano) or 0,
                    read_count(span.end_time_unix_nano) or 0,
                    failure_of(span.status.message, events) if span.status.code in _ERROR_CODES else None,
                    _protobuf_attributes(span.attributes),
                    events,
                    resource,
                    parent_id is not None and _has_remote_parent(span.flags, span.kind),
                )


def _protobuf_logs(body: bytes) -> Iterator[_Record]:
    from opentelemetry.proto.logs.v1.logs_pb2 import LogsData

    for group in _parsed(LogsData, body).resource_logs:
        resource = _kept(_protobuf_attributes(group.resource.attributes))
        for scope in group.scope_logs:
            for log in scope.log_records:
                time_ns = read_count(log.time_unix_nano or log.observed_time_unix_nano) or 0
                ids = span_id_of(log.trace_id.hex()), span_id_of(log.span_id.hex())
                content = _protobuf_value(log.body)
                yield *ids, resource, log.event_name, time_ns, _protobuf_attributes(log.attributes), content


def _protobuf_attributes(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: (value := pair.value).string_value or _protobuf_value(value) for pair in pairs}


def _protobuf_value(value: Any) -> Any:
    """The parser's own limit on nesting bounds this recursion."""
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_protobuf_value(item) for item in value.array_value.values]
    if kind == "kvlist_value":
        return _protobuf_attributes(value.kvlist_value.values)
    if kind == "bytes_value":
        return base64.b64encode(value.bytes_value).decode()
    return getattr(value, kind) if kind else None


def _objects(parent: Any, key: str) -> list[dict[Any, Any]]:
    if not isinstance(parent, dict):
        raise BadRowError(f"not OTLP JSON: expected an object, not {shown(parent)}", cause=_NOT_OTLP)
    items = parent.get(key)
    objects = dicts_in(items)
    if items is not None and not (isinstance(items, list) and len(objects) == len(items)):
        raise BadRowError(f"not OTLP JSON: {key} must be a list of objects, not {shown(items)}", cause=_NOT_OTLP)
    return objects


def _json_items(body: Any, groups: str, scopes: str, items: str) -> Iterator[tuple[dict[str, Any], dict[Any, Any]]]:
    for group in _objects(body, groups):
        resource = _kept(_json_attributes(as_dict(group.get("resource")).get("attributes")))
        for scope in _objects(group, scopes):
            for item in _objects(scope, items):
                yield resource, item


def _json_id(value: Any) -> str:
    text = span_id_of(value) or ""
    return text if _HEX.fullmatch(text) else ""


def _json_spans(body: Any) -> Iterator[Span]:
    for resource, span in _json_items(body, "resourceSpans", "scopeSpans", "spans"):
        events = [
            event_of(e.get("name"), read_count(e.get("timeUnixNano")) or 0, _json_attributes(e.get("attributes")))
            for e in dicts_in(span.get("events"))
        ]
        status = as_dict(span.get("status"))
        parent_id = span_id_of(span.get("parentSpanId"))
        yield Span(
            _json_id(span.get("traceId")),
            _json_id(span.get("spanId")),
            parent_id,
            clean(as_str(span.get("name"))),
            read_count(span.get("startTimeUnixNano")) or 0,
            read_count(span.get("endTimeUnixNano")) or 0,
            failure_of(status.get("message"), events) if status.get("code") in _ERROR_CODES else None,
            _json_attributes(span.get("attributes")),
            events,
            resource,
            parent_id is not None and _has_remote_parent(read_count(span.get("flags")) or 0, span.get("kind")),
        )


def _json_logs(body: Any) -> Iterator[_Record]:
    for resource, log in _json_items(body, "resourceLogs", "scopeLogs", "logRecords"):
        time_ns = read_count(log.get("timeUnixNano")) or read_count(log.get("observedTimeUnixNano")) or 0
        ids = _json_id(log.get("traceId")), _json_id(log.get("spanId"))
        content = _json_value(log.get("body"), MAX_ATTRIBUTE_NESTING)
        yield *ids, resource, as_str(log.get("eventName")), time_ns, _json_attributes(log.get("attributes")), content


def _json_attributes(pairs: Any, depth: int = MAX_ATTRIBUTE_NESTING) -> dict[str, Any]:
    return {as_str(pair.get("key")): _json_value(pair.get("value"), depth) for pair in dicts_in(pairs)}


def _json_value(value: Any, depth: int) -> Any:
    if not depth:
        raise BadRowError(
            f"an attribute is nested too deeply (the limit is {MAX_ATTRIBUTE_NESTING} levels)", cause=_NOT_OTLP
        )
    for kind, content in as_dict(value).items():
        if kind in ("stringValue", "boolValue", "doubleValue", "bytesValue"):
            return content
        if kind == "intValue":
            return int(content) if isinstance(content, str) and _INTEGER.fullmatch(content) else content
        if kind == "arrayValue":
            return [_json_value(item, depth - 1) for item in dicts_in(as_dict(content).get("values"))]
        if kind == "kvlistValue":
            return _json_attributes(as_dict(content).get("values"), depth - 1)
    return None
