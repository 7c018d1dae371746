"""Telling a database's URL from a path, and fixing what is relative in either."""

import os
import re
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator

from monitor.config.base import Text

Location = Annotated[Text, BeforeValidator(lambda url: os.fspath(url) if isinstance(url, os.PathLike) else url)]

_DATABASE = re.compile(r"(?!(?:s3a?|gs|az|abfss?|adl|dbfs|hdfs|file|https?)://)[a-z][\w+]*://", re.IGNORECASE)
_DATABASE_FILE = re.compile(r"((?:sqlite|duckdb)(?:\+\w+)?:///)(?!\$\{|file:|md:|:memory:)([^?]+)(.*)", re.DOTALL)


def is_database(url: str) -> bool:
    """Ask this of a URL whose ${NAME} references are expanded."""
    return bool(_DATABASE.match(url))


def anchored_location(url: str, folder: Path) -> str:
    """A relative path, or the one in a SQLite or DuckDB URL, resolved against `folder`."""
    if file := _DATABASE_FILE.fullmatch(url):
        return f"{file[1]}{_absolute(file[2], folder)}{file[3]}"
    return url if "://" in url or url.startswith("${") else _absolute(url, folder)


def _absolute(path: str, folder: Path) -> str:
    return os.path.normpath(folder / with_home(path))


def with_home(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path's own raises on "~old" where no user has that name)
