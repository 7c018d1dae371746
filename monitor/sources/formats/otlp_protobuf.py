"""A saved OTLP export request, or several with a length before each, as the Collector's file exporter writes them."""

from itertools import count
from typing import IO

from monitor.errors import BadRowError, SourceError
from monitor.sources.formats.records import (
    LARGEST_DOCUMENT_BYTES,
    Position,
    ReadOptions,
    Record,
    Records,
    StillBeingWrittenError,
)
from monitor.traces.spans.otlp import decode_logs, decode_spans
from monitor.traces.spans.span import Span

_FIRST_FIELD = b"\x0a"  # as the first byte of a length, it would mean over 160 MB
_LENGTH_BYTES = 4
BYTES_PER_SPAN = 400  # added to its size, since even an empty span takes memory once it is parsed


class Spans(list[Span]):
    """A record's row that is no request yet: the rest of its traces may be in other records."""


def read_otlp_protobuf(stream: IO[bytes], options: ReadOptions) -> Records:
    framed = stream.read(1) != _FIRST_FIELD
    stream.seek(0)
    for number in count(1):
        prefix = stream.read(_LENGTH_BYTES) if framed else b""
        length = int.from_bytes(prefix) if framed else LARGEST_DOCUMENT_BYTES + 1
        if framed and length > LARGEST_DOCUMENT_BYTES:
            raise SourceError("not OTLP protobuf")
        body = stream.read(length)
        if not prefix and not body:
            return
        if len(body) > LARGEST_DOCUMENT_BYTES:
            raise SourceError(f"an OTLP request may hold {LARGEST_DOCUMENT_BYTES // 2**20} MB")
        if number <= options.start.offset:
            continue
        spans = None if framed and (len(prefix), len(body)) != (_LENGTH_BYTES, length) else _decoded(body)
        if spans is None:
            raise SourceError("not whole OTLP protobuf") if options.settled else StillBeingWrittenError
        yield Record(number if framed else None, spans, b"", len(body) + len(spans) * BYTES_PER_SPAN, Position(number))


def _decoded(body: bytes) -> Spans | None:
    """The spans or log records in a message, which does not say which it holds. None if it is damaged."""
    for decode in (decode_spans, decode_logs, lambda body: decode_spans(body, rejected=[])):
        try:
            if spans := decode(body):
                return Spans(spans)
        except BadRowError:
            spans = None
    return None if spans is None else Spans()
