"""The entry to all sources: picks the reader for files, a Delta table or a database, and reports its failure."""

from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple

import pyarrow.fs as pafs

from monitor.common import databases, s3, secrets
from monitor.config.source import SourceConfig, is_database
from monitor.errors import ConfigError, Problem, SourceError
from monitor.sources.base import Context, Slice
from monitor.sources.delta import check_delta, read_delta
from monitor.sources.files.folders import DELTA_LOG
from monitor.sources.files.reader import NoFilesError, check_files, read_files
from monitor.sources.span_buffer import with_saved_traces
from monitor.sources.sql import check_database, read_database

_FAULTS = (SourceError, ConfigError, OSError)


class _Kind(NamedTuple):
    read: Callable[[SourceConfig, Context], Iterator[Slice]]
    check: Callable[[SourceConfig, Path], None]  # raises what a reading would


def read_source(source: SourceConfig, context: Context) -> Generator[Slice, None, None]:
    """The slices of what is new in the source. If the whole source fails, the last slice names the problem."""
    try:
        for piece in with_saved_traces(_kind_of(source).read(source, context), context):
            piece.notes += [
                f"source.columns.{ours} names {theirs!r}, which no row that was read has. Check its spelling."
                for ours, theirs in sorted((piece.unfound or {}).items())
                if ours != "error" and not context.cursors  # a later run may well see only rows without it
            ]
            yield piece
    except _FAULTS as error:
        cause = (error if isinstance(error, SourceError) else SourceError).cause
        yield Slice(problems=[Problem(cause, _explained(source, error))])


def why_unreadable(source: SourceConfig, home: Path) -> str | None:
    """Why the source cannot be read, or None. This is the quick check made when a monitor is created."""
    try:
        _kind_of(source).check(source, home)
    except _FAULTS as error:
        return _explained(source, error)
    return None


def _kind_of(source: SourceConfig) -> _Kind:
    location = source.location()
    if is_database(location):
        return _Kind(read_database, check_database)
    if source.table or source.query:
        raise SourceError("table and query are for a database URL, and this is none")
    if "://" in location and not s3.is_s3(location):
        raise SourceError(f"{location.partition('://')[0]}:// cannot be read; use a path, s3:// or a database URL")
    files, path = s3.locate(f"{location.rstrip('/')}/{DELTA_LOG}")
    if files.get_file_info(path).type == pafs.FileType.Directory:
        return _Kind(read_delta, check_delta)
    return _Kind(read_files, check_files)


def _explained(source: SourceConfig, error: Exception) -> str:
    if isinstance(error, NoFilesError):
        return str(error)
    place = databases.shown(source.url) if "://" in source.url and not s3.is_s3(source.url) else source.url
    return secrets.scrub(f"Cannot read {place}: {str(error).rstrip('.')}.", source.url)
