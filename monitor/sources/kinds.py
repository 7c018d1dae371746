"""The reader for each kind of source."""

from collections.abc import Iterator
from pathlib import Path

from monitor.config.source import SourceConfig
from monitor.sources.files import missing_files, read_files
from monitor.sources.slices import Context, Slice


def read_source(source: SourceConfig, context: Context) -> Iterator[Slice]:
    return read_files(source, context)


def why_unreadable(source: SourceConfig, home: Path) -> str | None:
    """A quick look, for the moment when a monitor is created."""
    return missing_files(source, home)
