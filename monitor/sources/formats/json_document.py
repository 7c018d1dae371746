"""A JSON array of rows, an object that wraps one, or objects written one after another."""

import json
import re
from collections.abc import Generator, Iterator
from itertools import islice
from typing import IO, Any

from monitor.errors import SourceError
from monitor.sources.formats.records import (
    LARGEST_DOCUMENT_BYTES,
    LARGEST_ROW_BYTES,
    Position,
    ReadOptions,
    Record,
    Records,
    StillBeingWrittenError,
    WrongEncodingError,
    row_too_large,
)
from monitor.traces.rows.reader import CONTENT, RowReader
from monitor.traces.spans.otlp import is_otlp_json

_BETWEEN_VALUES = re.compile(r"[\s,]*")
_LAST_WORD = re.compile(r"[\w.+\\-]*\s*")
_decode = json.JSONDecoder(parse_constant=lambda _: None, strict=False).raw_decode


def read_json_document(stream: IO[bytes], options: ReadOptions) -> Records:
    data = stream.read(LARGEST_DOCUMENT_BYTES + 1)
    if len(data) > LARGEST_DOCUMENT_BYTES:
        megabytes = LARGEST_DOCUMENT_BYTES // 2**20
        raise SourceError(f"a JSON document may hold {megabytes} MB; write one row a line instead")
    try:
        text = data.decode("utf-8-sig")
        del data
        line, counted_to = 1, 0
        rows = enumerate(_rows(text, options.reader), 1)
        for count, (row, start, end) in islice(rows, options.start.offset, None):
            line, counted_to = line + text.count("\n", counted_to, start), start
            if end - start > LARGEST_ROW_BYTES and not is_otlp_json(row):
                row = row_too_large()
            yield Record(line, row, b"", end - start, Position(count), end / len(text))
    except UnicodeDecodeError as error:
        if error.end == len(error.object) and not options.settled:
            raise StillBeingWrittenError from None
        raise WrongEncodingError(f"the text is in another encoding (byte {error.start + 1:,})") from None
    except json.JSONDecodeError as error:
        if _is_cut_short(error) and not options.settled:
            raise StillBeingWrittenError from None
        raise SourceError(f"not valid JSON from line {error.lineno}, column {error.colno} on ({error.msg})") from None
    except (RecursionError, ValueError):
        raise SourceError("the JSON is nested too deeply, or has a number of thousands of digits") from None


def _is_cut_short(error: json.JSONDecodeError) -> bool:
    return error.msg.startswith("Unterminated string") or bool(_LAST_WORD.fullmatch(error.doc, error.pos))


def _rows(text: str, reader: RowReader) -> Iterator[tuple[Any, int, int]]:
    """Each row, and where it starts and ends. Read one by one, so that rows before a fault are kept."""
    at = _skip(text, 0)
    while at < len(text):
        if text[at] == "[":
            at = yield from _items(text, at)
        else:
            value, end = _decode(text, at)
            if key := _wrapping_key(value, reader):
                yield from _items(text, _start_of_member(text, at, key))
            else:
                yield value, at, end
            at = end
        at = _skip(text, at)


def _items(text: str, bracket: int) -> Generator[tuple[Any, int, int], None, int]:
    at = _skip(text, bracket + 1)
    while not text.startswith("]", at):
        value, end = _decode(text, at)
        yield value, at, end
        at = _skip(text, end)
    return at + 1


def _wrapping_key(value: Any, reader: RowReader) -> str | None:
    """The `data` of {"data": [rows], "has_more": false}."""

    def is_row(candidate: Any) -> bool:
        return isinstance(candidate, dict) and bool(reader.recognise(candidate).keys() & CONTENT)

    if not isinstance(value, dict) or is_otlp_json(value):
        return None
    lists = {key: rows for key, rows in value.items() if isinstance(rows, list) and not is_row({key: None})}
    with_rows = [key for key, rows in lists.items() if any(map(is_row, rows[:10]))]
    return None if is_row(value) else next(iter(with_rows or [key for key, rows in lists.items() if not rows]), None)


def _start_of_member(text: str, brace: int, wanted: str) -> int:
    at = brace + 1
    while True:
        key, end = _decode(text, _skip(text, at))
        at = _skip(text, text.index(":", end) + 1)
        if key == wanted:
            return at
        at = _decode(text, at)[1]


def _skip(text: str, at: int) -> int:
    match = _BETWEEN_VALUES.match(text, at)
    return match.end() if match else at
