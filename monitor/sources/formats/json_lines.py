"""One JSON value a line."""

import codecs
from typing import IO

from monitor.errors import BadRowError
from monitor.sources.formats.records import (
    LARGEST_ROW_BYTES,
    Position,
    ReadOptions,
    Record,
    Records,
    StillBeingWrittenError,
    row_too_large,
)
from monitor.traces.cells.jsontext import parse_json


def read_json_lines(stream: IO[bytes], options: ReadOptions) -> Records:
    offset, line = options.start
    stream.seek(offset)
    while raw := stream.readline(LARGEST_ROW_BYTES):
        offset += len(raw)
        line += 1
        row: object
        if len(raw) == LARGEST_ROW_BYTES and not raw.endswith(b"\n"):
            row = row_too_large()
            while not raw.endswith(b"\n") and (rest := stream.readline(2**20)):
                raw, offset = rest, offset + len(rest)
        else:
            # Joined files have a byte-order mark on inner lines; a log truncated under its writer starts with NULs.
            text = raw if raw.startswith(b"{") else raw.removeprefix(codecs.BOM_UTF8).strip(b"\0 \t\r\n")
            if not text:
                continue
            try:
                row = parse_json(text)
            except BadRowError as error:
                row = error
        if raw.endswith(b"\n"):
            yield Record(line, row, raw, len(raw), Position(offset, line))
        elif isinstance(row, dict) or options.settled:
            yield Record(line, row, raw, len(raw), None)
            return
        else:
            raise StillBeingWrittenError(line)
