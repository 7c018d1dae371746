"""Where the requests come from, and how their columns are read."""

import codecs
import glob
import re
from pathlib import Path
from typing import Literal, Self
from zoneinfo import ZoneInfo

from pydantic import field_validator, model_validator

from monitor.common import secrets
from monitor.config.base import Duration, Section, Text, unknown
from monitor.config.locations import Location, anchored_location, is_database, with_home

SOURCE_COLUMNS = (
    "request_id",
    "timestamp",
    "request",
    "response",
    "status_code",
    "execution_time_ms",
    "retrieved_context",
    "trace",
    "app_version",
    "session_id",
    "error",
    "model",
    "input_tokens",
    "output_tokens",
    "cost_usd",
)
_CREDENTIALS = re.compile(r"^[\w+]+:\S*@|(?:^|[\s;])(?:password|pwd) ?=", re.IGNORECASE)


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
        for ours in columns:
            if ours not in SOURCE_COLUMNS:
                raise ValueError(
                    f"the keys are our names and the values yours: {unknown('name', ours, SOURCE_COLUMNS)}"
                )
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
        return self.model_copy(update={"url": anchored_location(self.url, folder)})
