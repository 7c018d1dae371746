"""Where a copy of the evaluated traces is kept for other tools."""

from pathlib import Path
from typing import Self

from pydantic import field_validator

from monitor.config.base import Section, Text
from monitor.config.locations import Location, anchored_location, is_database

_DATABASE_FILES = {".db": "sqlite", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".duckdb": "duckdb"}
_OTHER_FILES = (".csv", ".json", ".jsonl", ".parquet", ".xlsx")
_CHOICES = "give a folder or an s3:// URL for a Delta table, or a database's URL"


class PublishConfig(Section):
    url: Location
    table: Text | None = None

    @field_validator("url")
    @classmethod
    def _can_hold_a_table(cls, url: str) -> str:
        if not url.startswith("${") and (reason := why_unfit(url)):
            raise ValueError(reason)
        return url

    @field_validator("table")
    @classmethod
    def _is_a_name(cls, table: str | None) -> str | None:
        if table and (not all(table.split(".")) or not table.isprintable() or set(table) & set('/\\"')):
            raise ValueError(f"{table!r} is not a name such as evaluated_traces or analytics.evaluated_traces")
        return table

    def anchored(self, folder: Path) -> Self:
        return self.model_copy(update={"url": anchored_location(self.url, folder)})


def why_unfit(url: str) -> str | None:
    if is_database(url) or url.startswith("s3://"):
        return None
    if "://" in url:
        return f"{url.partition('://')[0]}:// is not supported; {_CHOICES}"
    suffix = Path(url).suffix.lower()
    if suffix in _DATABASE_FILES:
        return f"write a database file as a URL, such as {_DATABASE_FILES[suffix]}:///results{suffix}"
    return f"a {suffix} file cannot be kept up to date; {_CHOICES}" if suffix in _OTHER_FILES else None
