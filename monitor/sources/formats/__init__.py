"""File formats: each reads records from a stream. A new one is one file, and one entry in `BY_EXTENSION`."""

import codecs
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

from monitor.errors import SourceError
from monitor.sources.formats.delimited import read_delimited
from monitor.sources.formats.json_document import read_json_document
from monitor.sources.formats.json_lines import read_json_lines
from monitor.sources.formats.otlp_protobuf import read_otlp_protobuf
from monitor.sources.formats.parquet import read_parquet
from monitor.sources.formats.records import LARGEST_ROW_BYTES, ReadOptions, Records, WrongEncodingError

ROTATION_SUFFIX = r"[.\-_]\d[\d.\-_T:]*"
COMPRESSION_SUFFIX = re.compile(r"\.(?:gz|bz2|xz|zstd?)$", re.IGNORECASE)
_EXTENSION = re.compile(rf"\.([a-z]+)(?:{ROTATION_SUFFIX})?$", re.IGNORECASE)
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff|(?:[^\0]\0){4}|(?:\0[^\0]){4}")
_SPREAD_OVER_LINES = re.compile(rb"\s*(\[\s*(\{|\]\s*$)|\{\s*\n)")


@dataclass(frozen=True, slots=True)
class Format:
    read: Callable[[IO[bytes], ReadOptions], Records]
    grows: bool  # by appended lines; a file in any other format is read again when it changes
    is_text: bool = True


JSON_LINES, JSON_DOCUMENT = Format(read_json_lines, grows=True), Format(read_json_document, grows=False)
DELIMITED = Format(read_delimited, grows=True)
BY_EXTENSION = {
    "jsonl": JSON_LINES,
    "ndjson": JSON_LINES,
    "log": JSON_LINES,
    "json": JSON_DOCUMENT,
    "csv": DELIMITED,
    "tsv": DELIMITED,
    "parquet": Format(read_parquet, grows=False, is_text=False),
    "pb": Format(read_otlp_protobuf, grows=False, is_text=False),
    "binpb": Format(read_otlp_protobuf, grows=False, is_text=False),
}


def extension_of(path: str) -> str:
    """`jsonl` for app.jsonl, app.jsonl.gz and app.jsonl.2.gz."""
    match = _EXTENSION.search(COMPRESSION_SUFFIX.sub("", path.lower()))
    return match[1] if match else ""


def named_format(path: str) -> Format:
    return BY_EXTENSION.get(extension_of(path), JSON_LINES)


def format_of(path: str, head: bytes, stream: IO[bytes]) -> Format:
    """The file's format, by its extension. For JSON the content decides, since people mix up .json and .jsonl."""
    named = named_format(path)
    if named.is_text and _UTF_16.match(head):
        raise WrongEncodingError("the file is UTF-16", "utf-16")
    if head.startswith(b"PK\3\4"):
        raise SourceError("this is a workbook or a zip archive; save the rows as CSV, JSONL or Parquet")
    if kind := "sqlite" if head.startswith(b"SQLite format 3\0") else "duckdb" if head[8:12] == b"DUCK" else None:
        raise SourceError(f"this is a database; write the source as {{url: {kind}:///its/path, table: NAME}}")
    if named not in (JSON_LINES, JSON_DOCUMENT):
        return named
    if _SPREAD_OVER_LINES.match(head.removeprefix(codecs.BOM_UTF8)) or b"}\r{" in head:
        return JSON_DOCUMENT
    if named is JSON_DOCUMENT:
        stream.seek(0)
        if stream.readline(LARGEST_ROW_BYTES).rstrip().endswith(b"}") and stream.read(64).strip():
            return JSON_LINES
    return named
