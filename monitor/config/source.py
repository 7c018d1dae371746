"""Where requests are read from and how, and where their copy is published."""

import codecs
import glob
import os
import re
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, field_validator, model_validator

from monitor.common import secrets
from monitor.config.base import Duration, Section, Text, unknown

_CREDENTIALS = re.compile(r"^[\w+]+:\S*@|(?:^|[\s;])(?:password|pwd) ?=", re.IGNORECASE)

Location = Annotated[Text, BeforeValidator(lambda url: os.fspath(url) if isinstance(url, os.PathLike) else url)]

_DATABASE = re.compile(r"(?!(?:s3a?|gs|az|abfss?|adl|dbfs|hdfs|file|https?)://)[a-z][\w+]*://", re.IGNORECASE)
_DATABASE_FILE = re.compile(r"((?:sqlite|duckdb)(?:\+\w+)?:///)(?!\$\{|file:|md:|:memory:)([^?]+)(.*)", re.DOTALL)

_DATABASE_FILES = {".db": "sqlite", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".duckdb": "duckdb"}
_OTHER_FILES = (".csv", ".json", ".jsonl", ".parquet", ".xlsx")
_CHOICES = "give a folder or an s3:// URL for a Delta table, or a database's URL"


class SourceConfig(Section):
    url: Location
    table: Text | None = None
    query: Text | None = None
    cursor: Text | None = None
    late_window: Duration = "24h"
    columns: dict[str, Text | None] = {}
    timezone: Text = "UTC"
    date_order: Literal["day_first", "month_first"] | None = None
    encoding: Text = "utf-8"

    @field_validator("url")
    @classmethod
    def _is_no_mistyped_url(cls, url: str) -> str:
        # Taken for a path, it would be shown with its password.
        if "://" not in url and _CREDENTIALS.search(url):
            raise ValueError("write a database as a URL, such as postgresql://user:${PASSWORD}@host/name")
        return url

    @field_validator("columns")
    @classmethod
    def _maps_our_names(cls, columns: dict[str, str | None]) -> dict[str, str | None]:
        from monitor.traces.rows.columns import COLUMN_NAMES

        for ours in columns:
            if ours not in COLUMN_NAMES:
                raise ValueError(f"the keys are our names and the values yours: {unknown('name', ours, COLUMN_NAMES)}")
        return columns

    @field_validator("timezone")
    @classmethod
    def _zone_exists(cls, name: str) -> str:
        try:
            ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{name!r} is not a time zone name such as 'Europe/Oslo'") from None
        return name

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, name: str) -> str:
        try:
            "a".encode(name)  # unlike a look-up, this refuses codecs such as base64
        except (LookupError, ValueError):
            raise ValueError(f"{name!r} is not a text encoding such as cp1252, shift_jis or utf-16") from None
        return codecs.lookup(name).name.removesuffix("-sig")

    @model_validator(mode="after")
    def _database_keys_fit(self) -> Self:
        if self.table and self.query:
            raise ValueError("give either table or query, not both")
        given = [key for key in ("table", "query", "cursor") if getattr(self, key)]
        if given and not (is_database(self.url) or self.url.startswith("${")):
            raise ValueError(f"{given[0]} is for a database URL, such as sqlite:///app.db or postgresql://host/name")
        if self.encoding != "utf-8" and is_database(self.url):
            raise ValueError("encoding is for text files; a database states its own")
        return self

    def location(self) -> str:
        """The path or URL to open. It may hold a secret."""
        return secrets.expand(self.url).removeprefix("file://")

    def anchored(self, folder: Path) -> Self:
        if "://" not in self.url and glob.has_magic(self.url) and not (folder / with_home(self.url)).exists():
            folder = Path(glob.escape(str(folder)))
        return self.model_copy(update={"url": _anchored_location(self.url, folder)})


def is_database(url: str) -> bool:
    """Whether the URL names a database. Expand its ${NAME} references first."""
    return bool(_DATABASE.match(url))


def _anchored_location(url: str, folder: Path) -> str:
    """A relative path, or the one in a SQLite or DuckDB URL, resolved against `folder`."""
    if file := _DATABASE_FILE.fullmatch(url):
        return f"{file[1]}{_absolute(file[2], folder)}{file[3]}"
    return url if "://" in url or url.startswith("${") else _absolute(url, folder)


def _absolute(path: str, folder: Path) -> str:
    return os.path.normpath(folder / with_home(path))


def with_home(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises on "~old" where no user has that name)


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
        return self.model_copy(update={"url": _anchored_location(self.url, folder)})


def why_unfit(url: str) -> str | None:
    if is_database(url) or url.startswith("s3://"):
        return None
    if "://" in url:
        return f"{url.partition('://')[0]}:// is not supported; {_CHOICES}"
    suffix = Path(url).suffix.lower()
    if suffix in _DATABASE_FILES:
        return f"write a database file as a URL, such as {_DATABASE_FILES[suffix]}:///results{suffix}"
    return f"a {suffix} file cannot be kept up to date; {_CHOICES}" if suffix in _OTHER_FILES else None
