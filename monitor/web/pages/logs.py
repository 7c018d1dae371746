"""The list of a monitor's requests, newest first, and its export.

A page starts at a request's key and not at an offset, so the last page costs no more than the second.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa
from fastapi import APIRouter, HTTPException, Request, Response

from monitor.errors import ConfigError
from monitor.traces.cells.jsontext import to_json
from monitor.traces.cells.spreadsheet import csv_lines
from monitor.traces.cells.times import EPOCH
from monitor.warehouse.reader import TICK, Period, Reader, Row, with_hashes
from monitor.web.filters import STATUSES, Filters
from monitor.web.formats import metric_title
from monitor.web.inputs import TheReader, checked_filters, dataset_names, frame
from monitor.web.rendering import download, render
from monitor.web.series import LIST_ROWS, SHOWN_VERDICT, metrics_of
from monitor.web.window import Window, day_of, window_of

PAGE_ROWS = 50
MOST_VERSIONS = 100
_WIDENING = 8  # each stretch of time that is searched is this many times the last
_MEDIA_TYPES = {"csv": "text/csv", "jsonl": "application/x-ndjson"}
_LINES_A_PIECE = 500

router = APIRouter()


class PageKey(NamedTuple):
    """A request's place in the list. The hash orders requests that have the same time."""

    time_us: int
    id_hash: int

    @property
    def time(self) -> datetime:
        return EPOCH + self.time_us * TICK

    def __str__(self) -> str:
        return f"{self.time_us}_{self.id_hash}"


def _parse_key(text: str | None) -> PageKey | None:
    if text and not re.fullmatch("[0-9]{1,16}_[0-9]{1,19}", text):
        raise ConfigError(f"{text!r:.60} is not a place in the list; go back to its first page.")
    return PageKey(*map(int, text.split("_"))) if text else None


@dataclass(frozen=True, slots=True)
class Page:
    rows: list[Row]
    total: int | None  # counted on the first page alone, which has to look at the whole window for it
    newer: PageKey | None
    older: PageKey | None


def _page_of(reader: Reader, window: Window, filters: Filters, before: PageKey | None, after: PageKey | None) -> Page:
    total = None
    if after and len(keys := _keys_past(reader, window, filters, after, PAGE_ROWS + 1, newer=True)) > PAGE_ROWS:
        keys, more = keys[PAGE_ROWS - 1 :: -1], True
    else:
        if before:
            keys = _keys_past(reader, window, filters, before, PAGE_ROWS + 1, newer=False)
        else:
            total, keys = _first_keys(reader, window, filters.condition(), filters, PAGE_ROWS + 1, 1)
        keys, more = keys[:PAGE_ROWS], len(keys) > PAGE_ROWS
    newer = None if total is not None else keys[0] if keys else before
    return Page(_with_verdicts(reader, keys), total, newer, keys[-1] if more else None)


def _keys_past(
    reader: Reader, window: Window, filters: Filters, start: PageKey, most: int, *, newer: bool
) -> list[PageKey]:
    """The nearest keys on one side of `start`, looked for in ever longer stretches of time."""
    sign, beyond = (-1, ">") if newer else (1, "<")
    where = f"{filters.condition()} AND (epoch_us(timestamp), id_hash) {beyond} ({start.time_us}, {start.id_hash})"
    keys: list[PageKey] = []
    for stretch in _stretches(window, start.time, newer):
        keys += _first_keys(reader, stretch, where, filters, most - len(keys), sign)[1]
        if len(keys) == most:
            break
    return keys


def _stretches(window: Window, start: datetime, newer: bool) -> Iterator[Window]:
    rest = window.within(start, window.until) if newer else window.within(window.since, start + TICK)
    length = timedelta(hours=6)
    while rest.since < rest.until:
        length = min(length, rest.until - rest.since)
        cut = rest.since + length if newer else rest.until - length
        earlier, later = Window(rest.since, cut), Window(cut, rest.until)
        stretch, rest = (earlier, later) if newer else (later, earlier)
        yield stretch
        length *= _WIDENING


def _first_keys(
    reader: Reader, window: Window, where: str, filters: Filters, most: int, sign: int
) -> tuple[int, list[PageKey]]:
    """How many requests match, and the first of them: the newest if `sign` is 1, and the oldest if it is -1."""
    sql = f"""
        SELECT count(*) AS total, max([{sign} * epoch_us(timestamp), {sign} * id_hash], {most}) AS keys
        FROM requests WHERE {where}"""
    [found] = reader.rows(sql, window, **filters.query)
    return found["total"], [PageKey(sign * time_us, sign * hashed) for time_us, hashed in found["keys"] or ()]


def _with_verdicts(reader: Reader, keys: list[PageKey]) -> list[Row]:
    """The requests at these keys, each with its verdicts, or else with the reason that it has none."""
    if not keys:
        return []
    period = Period.spanning(min(keys).time, max(keys).time)
    listed = reader.rows(LIST_ROWS, period, with_hashes([key.id_hash for key in keys]))
    rows: dict[str, Row] = {row["request_id"]: row | {"verdicts": {}} for row in listed}
    for verdict in reader.verdicts(period, SHOWN_VERDICT, ids=list(rows)):
        rows[verdict["request_id"]]["verdicts"][verdict["metric"]] = verdict
    if unjudged := [request_id for request_id, row in rows.items() if not row["verdicts"]]:
        sql = "SELECT request_id, evaluation_status, status_reason FROM evaluated_traces"
        for status in reader.rows(sql, period, ids=unjudged):
            rows[status["request_id"]] |= status
    return list(rows.values())


@router.get("/monitors/{name}/logs")
def logs(request: Request, reader: TheReader) -> Response:
    params = request.query_params
    window, filters = window_of(params, reader.days), checked_filters(params, reader)
    versions = reader.app_versions(window, MOST_VERSIONS)
    return render(
        request,
        "logs",
        **frame(reader),
        window=window,
        datasets=dataset_names(reader.registry),
        filters=filters,
        page=_page_of(reader, window, filters, _parse_key(params.get("before")), _parse_key(params.get("after"))),
        metrics={metric: metric_title(metric) for metric in metrics_of(reader.monitor)},
        statuses=STATUSES,
        versions={version: version for version in versions},
    )


@router.get("/monitors/{name}/export.{file_format}")
def export(request: Request, reader: TheReader, file_format: str) -> Response:
    if file_format not in _MEDIA_TYPES:
        raise HTTPException(404)
    monitor, params = reader.monitor, request.query_params
    lasting = Reader(reader.registry, monitor)  # the download outlives this function
    pieces = _exported(lasting, window_of(params, lasting.days), checked_filters(params, reader), file_format)
    first = next(pieces, "")  # now, while a failure can still be an error page
    return download(chain([first], pieces), f"{monitor.view_name}.{file_format}", _MEDIA_TYPES[file_format])


def _exported(reader: Reader, window: Window, filters: Filters, file_format: str) -> Iterator[str]:
    """Every matching row of evaluated_traces as a file, in pieces. Closes the reader when it ends."""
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
    sql = f"""
        FROM evaluated_traces WHERE request_id IN (SELECT request_id FROM requests WHERE {filters.condition()})
        ORDER BY timestamp DESC, request_id"""
    days = [window.within(day.since, day.until) for day in map(day_of, reversed(reader.days))]
    for day in [day for day in days if day.since < day.until] or [window]:
        yield from reader.batches(sql, day, **filters.query)
