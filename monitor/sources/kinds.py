"""The reader for each kind of source."""

from collections.abc import Iterator
from pathlib import Path

from monitor.config.source import SourceConfig
from monitor.errors import ConfigError, SourceError
from monitor.sources.files import missing_files, read_files
from monitor.sources.gathering import with_saved_traces
from monitor.sources.slices import Context, Slice


def read_source(source: SourceConfig, context: Context) -> Iterator[Slice]:
    """A fault of the whole source ends the reading with a slice that names it."""
    try:
        yield from with_saved_traces(read_files(source, context), context)
    except (SourceError, ConfigError, OSError) as error:
        yield Slice(problems=[f"Cannot read {source.url}: {str(error).rstrip('.')}."])


def why_unreadable(source: SourceConfig, home: Path) -> str | None:
    """A quick look, for the moment when a monitor is created."""
    return missing_files(source, home)
