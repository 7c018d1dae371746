"""A table or query in a database as a source.

A run first lists ids and times, which is cheap, and then fetches the rows that are new, missing or unfinished. So the
table of requests is itself the record of progress, and neither the order of commits nor a crash can skip a row.
"""

from collections.abc import Generator, Iterator, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from monitor.common import clock
from monitor.config.base import parse_duration
from monitor.config.source import SourceConfig
from monitor.sources import base
from monitor.sources.base import Context, Slice, row_reader
from monitor.sources.formats.records import LARGEST_ROW_BYTES, Record, row_too_large
from monitor.sources.row_parser import RowParser, TableIds
from monitor.sources.sql.listing import Listing, ListingProgress, QueryUnit
from monitor.sources.sql.relation import Layout, connected, layout_of, origin, rows_of, select
from monitor.traces.cells.jsontext import shown, to_json
from monitor.traces.model import Trace
from monitor.traces.usage import Prices

_PROGRESS = "progress"
_SIZED = (str, bytes, dict, list)


def check_database(source: SourceConfig, _home: Path) -> None:
    with connected(source) as db:
        layout_of(db, source)


def read_database(source: SourceConfig, context: Context) -> Iterator[Slice]:
    now, saved = clock.now(), context.cursors.get(_PROGRESS)
    with connected(source) as db:
        layout = layout_of(db, source)
        listing = Listing(db, source, layout, context, ListingProgress.loaded(saved) if saved else None, now)
        units = listing.units()
    patience = now - parse_duration(source.late_window)
    for piece in context.read(partial(_read_units, source, context.prices, layout, patience), units):
        piece.reread.add(origin(source))
        yield piece
    cursors = {_PROGRESS: listing.progress.saved()}
    yield Slice(cursors=cursors, rows_read=listing.too_old, too_old=listing.too_old, notes=listing.notes)


def _read_units(
    source: SourceConfig, prices: Prices, layout: Layout, patience: datetime, units: Sequence[QueryUnit]
) -> Iterator[Slice]:
    """Fetch the units' rows. As a rule no connection is open at a yield, since the next slice may be minutes away."""
    reader, piece = row_reader(source, prices), Slice()
    must_wait = partial(_must_wait, patience) if layout.has_response else None
    rows_done, rows_in_all = 0, sum(unit.rows for unit in units)
    for unit in units:
        ids = TableIds(None if layout.time else layout.arrival)
        parser = RowParser(reader, origin(source), ids, timed=layout.time is not None, must_wait=must_wait)
        with connected(source) as db:
            for row in rows_of(db, select(source).where(*unit.conditions())):
                parser.take(_record(row), piece)
                rows_done += 1
                if piece.size > 2 * base.SLICE_BYTES:
                    piece = yield from _handed_on(piece, parser, rows_done / rows_in_all)
        if piece.is_full(len(parser.pending)) or unit is units[-1]:
            piece = yield from _handed_on(piece, parser, rows_done / rows_in_all)
        else:
            parser.flush(piece)


def _handed_on(piece: Slice, parser: RowParser, share_read: float) -> Generator[Slice, None, Slice]:
    parser.flush(piece)
    piece.share_read = min(1.0, share_read)
    yield piece
    return Slice()


def _record(row: dict[str, Any]) -> Record:
    size = sum(len(c if isinstance(c, str | bytes) else to_json(c)) for c in row.values() if isinstance(c, _SIZED))
    if size > LARGEST_ROW_BYTES:  # with no line to name, its cells must tell which row it is
        starts = {name: cell[:60] if isinstance(cell, str) else shown(cell) for name, cell in row.items()}
        return Record(None, row_too_large(), to_json(starts).encode(), size, None)
    return Record(None, row, b"", size, None)


def _must_wait(patience: datetime, trace: Trace) -> bool:
    """Whether a row with no id still awaits its response, with which it would be given a different id."""
    return not (trace.has_reply or trace.error) and trace.timestamp is not None and trace.timestamp > patience
