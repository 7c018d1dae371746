"""Searching what is on disk, whatever the format makes of it."""

import json

import pyarrow as pa
import pyarrow.parquet as pq

from monitor.common import clock
from monitor.common.inbox import Inbox
from monitor.traces.cells.jsontext import to_json
from monitor.traces.spans.span import Span
from tests.helpers import NAME


def readable(content):
    """The bytes, and for Parquet also every value and statistic, decompressed."""
    if not (content.startswith(b"PAR1") and content.endswith(b"PAR1")):
        return content
    file = pq.ParquetFile(pa.BufferReader(content))
    return content + json.dumps([file.read().to_pylist(), file.metadata.to_dict()], default=str).encode()


def files_holding(folder, *words):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return [
        file for file in files for content in [readable(file.read_bytes())] if any(w.encode() in content for w in words)
    ]


def span(trace_id, number=1, parent=None, events=(), **attributes):
    start = int(clock.now().timestamp() - 60) * 10**9
    attributes = {name.replace("_", "."): value for name, value in attributes.items()}
    attributes.setdefault("openinference.span.kind", "CHAIN")
    parent_id = parent and f"{parent:016x}"
    return Span(trace_id, f"{number:016x}", parent_id, "step", start, start + 10**9, None, attributes, list(events))


def deliver(home, *spans):
    Inbox(home, NAME).put(to_json(spans).encode(), "json")
