"""Every matching row of evaluated_traces as a file, written while it is read."""

from collections.abc import Iterator
from itertools import chain, islice

import pyarrow as pa

from monitor.spreadsheet import csv_lines
from monitor.traces.jsontext import to_json
from monitor.web.data.filters import Filters
from monitor.web.data.reader import Reader
from monitor.web.data.window import Window, day_of

MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/x-ndjson"}
_LINES_A_PIECE = 500


def export(reader: Reader, window: Window, filters: Filters, file_format: str) -> Iterator[str]:
    """Closes the reader when it ends."""
    with reader:
        batches = _batches(reader, window, filters)
        first = next(batches)
        rows = (row for batch in chain([first], batches) for row in batch.to_pylist())
        if file_format == "csv":
            names = first.schema.names
            lines = csv_lines(names, (list(map(row.get, names)) for row in rows))
        else:
            lines = (to_json(row) + "\n" for row in rows)
        while piece := "".join(islice(lines, _LINES_A_PIECE)):
            yield piece


def _batches(reader: Reader, window: Window, filters: Filters) -> Iterator[pa.RecordBatch]:
    """A day at a time, so that sorting never holds more than a day's rows."""
    days = [window.within(day.since, day.until) for day in map(day_of, reversed(reader.days))]
    for day in [day for day in days if day.since < day.until] or [window]:
        yield from reader.batches("export", day, filters.where(), **filters.query)
