"""A Delta table as a source, followed by version."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from datetime import MAXYEAR, UTC, datetime, timedelta
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any

from monitor.common import secrets
from monitor.config.source import SourceConfig
from monitor.errors import BadRowError, SourceError
from monitor.sources.base import Context, Slice, StoredIds, recognised, row_reader
from monitor.sources.delta.snapshots import DeltaFile, DeltaSnapshot, Fields, physical_name
from monitor.sources.files.folders import opened
from monitor.sources.formats.parquet import read_parquet
from monitor.sources.formats.records import Position, ReadOptions, Records
from monitor.sources.row_parser import RowParser, TableIds
from monitor.traces.cells.times import time_or_none
from monitor.traces.rows.reader import RowReader
from monitor.traces.usage import Prices

# The cursor of the last version that was read whole. The others are the files read so far of a later one.
_VERSION = "version"
_ROUNDING = timedelta(seconds=1)  # of the times in statistics


def check_delta(source: SourceConfig, _home: Path) -> None:
    _known_columns(DeltaSnapshot(source.location()), row_reader(source, {}))


def read_delta(source: SourceConfig, context: Context) -> Iterator[Slice]:
    table = DeltaSnapshot(source.location())
    reached, last = [table.id, table.version], context.cursors.get(_VERSION)
    if last == reached:
        return
    known = _known_columns(table, row_reader(source, context.prices))
    since = last[1] if last and last[0] == table.id else None
    due = [file for file in table.files_since(since) if context.cursors.get(file.name) != table.id]
    time_column = table.physical_names.get(known.get("timestamp", ""), "")
    is_old = partial(_is_old, context.earliest, time_column)
    read = partial(_read_files, source, context.prices, table.id, table.fields)
    recent, whole = [file for file in due if not is_old(file)], True

    def read_earlier() -> Iterator[Slice]:
        names = {file.name for file in recent}
        earlier = [file for file in table.files_since(None) if file.name not in names]
        return context.read(read, _overlapping(earlier, recent, time_column))

    for piece in _numbered(context.read(read, recent), read_earlier if context.cursors else None, context.stored):
        piece.reread = {row.file for row in piece.found}  # an update writes a file's other rows again
        whole = whole and not piece.problems
        yield piece
    if whole:
        done = dict.fromkeys([*context.cursors, *(file.name for file in recent)])
        too_old = sum(file.rows for file in due if is_old(file))
        yield Slice(cursors=done | {_VERSION: reached}, rows_read=too_old, too_old=too_old)


def _known_columns(table: DeltaSnapshot, reader: RowReader) -> dict[str, str]:
    known = recognised(reader, list(table.physical_names))
    for column in table.fields:
        if column["type"] == "variant" and column["name"] in {path.partition(".")[0] for path in known.values()}:
            raise SourceError(f"the column {column['name']!r} is a VARIANT; store it as JSON text or as a struct")
    return known


def _is_old(earliest: datetime, time_column: str, file: DeltaFile) -> bool:
    latest = file.greatest.get(time_column)
    # Text need not sort by time. A day is allowed for the zone, and for the rounding of statistics.
    moment = None if isinstance(latest, str) else time_or_none(latest)
    return moment is not None and (earliest - moment).days >= 1


def _read_files(
    source: SourceConfig, prices: Prices, table_id: str, fields: Fields, files: Sequence[DeltaFile]
) -> Iterator[Slice]:
    reader, piece, ids = row_reader(source, prices), Slice(), TableIds()
    timed = "timestamp" in reader.recognise(column["name"] for column in fields)
    bytes_done, bytes_in_all = 0, sum(file.size for file in files) or 1
    for file in files:
        name = secrets.scrub(file.path, source.url)
        parser = RowParser(reader, name, ids, timed=timed)
        try:
            with closing(_live_records(file, fields, reader)) as records:
                for record in records:
                    parser.take(record, piece)
                    if piece.is_full(len(parser.pending)):
                        piece.unnumbered += ids.assign_stems()
                        parser.flush(piece)
                        piece.share_read = (bytes_done + (record.share or 0) * file.size) / bytes_in_all
                        yield piece
                        piece = Slice()
            piece.cursors[file.name] = table_id
        except (SourceError, OSError) as error:
            piece.cannot_read(name, error)
        piece.unnumbered += ids.assign_stems()
        parser.flush(piece)
        bytes_done += file.size
    yield piece


def _live_records(file: DeltaFile, fields: Fields, reader: RowReader) -> Records:
    kept = file.kept.to_pylist() if file.kept is not None else []
    with opened(file.path) as stream, closing(read_parquet(stream, ReadOptions(Position(), reader, True))) as records:
        for position, record in enumerate(records):
            if position >= len(kept) or kept[position]:
                bad = isinstance(record.row, BadRowError)
                yield record if bad else record._replace(row=_named(record.row, fields) | file.partition)


def _named(cells: dict[str, Any], fields: Fields) -> dict[str, Any]:
    """The cells under the table's present column names. Dropped columns are left out, and later ones are null."""
    return {field["name"]: _logical(cells.get(physical_name(field)), field["type"]) for field in fields}


def _logical(value: Any, kind: Any) -> Any:
    if value is None:
        return None
    if isinstance(kind, str):
        return value.replace(tzinfo=UTC) if kind == "timestamp" and not value.tzinfo else value  # Spark's INT96
    if kind["type"] == "struct":
        return _named(value, kind["fields"])
    if kind["type"] == "array":
        return [_logical(item, kind["elementType"]) for item in value]
    return {key: _logical(item, kind["valueType"]) for key, item in value.items()}


def _numbered(
    slices: Iterator[Slice], read_earlier: Callable[[], Iterator[Slice]] | None, stored: StoredIds
) -> Iterator[Slice]:
    """Add occurrence numbers, counted through the whole table, to the ids made for rows that have none.

    So equal rows in two files are two requests, and a row that an update or a merge writes to a new file is still one.
    """
    seen: Counter[str | None] = Counter()
    for piece in slices:
        # Reading earlier files again is dear, and changes nothing unless one of these rows was seen before.
        if read_earlier and piece.unnumbered and stored([f"{trace.request_id}-1" for trace in piece.unnumbered]):
            for earlier in read_earlier():
                if earlier.problems:
                    raise SourceError(earlier.problems[0].detail)
                seen.update(trace.request_id for trace in earlier.unnumbered)
            read_earlier = None
        for trace in piece.unnumbered:
            seen[trace.request_id] += 1
            trace.request_id = f"{trace.request_id}-{seen[trace.request_id]}"
        yield piece


def _overlapping(files: Sequence[DeltaFile], others: Sequence[DeltaFile], time_column: str) -> list[DeltaFile]:
    """Those of the files that, by their statistics, may share a time with one of the others."""
    spans = [_time_range(other, time_column) for other in others]
    known = sorted(filter(None, spans))
    if len(known) < len(spans):
        return list(files)
    starts, reaches = [start for start, _ in known], list(accumulate((end for _, end in known), max))

    def overlaps(file: DeltaFile) -> bool:
        span = _time_range(file, time_column)
        return not span or bool((before := bisect_right(starts, span[1])) and reaches[before - 1] >= span[0])

    return list(filter(overlaps, files))


def _time_range(file: DeltaFile, column: str) -> tuple[Any, Any] | None:
    least, greatest = file.least.get(column), file.greatest.get(column)
    if least is None or greatest is None:
        return None
    if isinstance(greatest, datetime) and greatest.year < MAXYEAR:
        greatest += _ROUNDING
    return least, greatest
