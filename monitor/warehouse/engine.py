"""DuckDB connections, and safe pieces of SQL text."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib import resources
from pathlib import Path

import duckdb
import pyarrow as pa

from monitor import s3
from monitor.errors import QueryError, StorageError
from monitor.shared_storage import TABLES_URL
from monitor.warehouse.table import DataFile

_SQL_TYPES = {
    pa.string(): "VARCHAR",
    pa.int32(): "INTEGER",
    pa.int64(): "BIGINT",
    pa.float64(): "DOUBLE",
    pa.bool_(): "BOOLEAN",
    pa.date32(): "DATE",
    pa.timestamp("us", "UTC"): "TIMESTAMPTZ",
}


def open_engine(home: Path | None = None) -> duckdb.DuckDBPyConnection:
    """In memory, on UTC, and never reaching for the network or the caller's variables. It may spill into `home`."""
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(home / f"spill-{uuid.uuid4().hex}") if home else "",
            "parquet_metadata_cache": True,
        }
    )
    db.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    if os.environ.get(TABLES_URL):
        from fsspec.implementations.arrow import ArrowFSWrapper

        class S3(ArrowFSWrapper):  # type: ignore[misc]
            protocol = "s3"

        db.register_filesystem(S3(s3.filesystem(), skip_instance_cache=True))
    return db


@contextmanager
def own_query() -> Iterator[None]:
    """Our own SQL fails only when the storage under it does."""
    try:
        yield
    except duckdb.Error as error:
        raise StorageError(f"Cannot read the tables: {error}") from error


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(value: str | datetime) -> str:
    if isinstance(value, datetime):
        return f"TIMESTAMPTZ '{value.isoformat()}'"
    return "'" + value.replace("'", "''") + "'"


def sql_type(kind: pa.DataType) -> str:
    if pa.types.is_list(kind):
        return f"{sql_type(kind.value_type)}[]"
    if pa.types.is_struct(kind):
        return f"STRUCT({', '.join(f'{member.name} {sql_type(member.type)}' for member in kind)})"
    return _SQL_TYPES[kind]


def scan(files: Sequence[DataFile], schema: pa.Schema) -> str:
    """A table expression for these files, with `date` and `filename`. It has its columns even with no files."""
    if not files:
        columns = ", ".join(f"NULL::{sql_type(column.type)} AS {quoted(column.name)}" for column in schema)
        return f"(SELECT {columns}, NULL::DATE AS date, '' AS filename LIMIT 0)"
    paths = ", ".join(literal(file.path) for file in files)
    return f"read_parquet([{paths}], hive_partitioning = true, hive_types = {{'date': 'DATE'}})"


def shipped_sql(name: str) -> str:
    return (resources.files("monitor") / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def explained(error: duckdb.Error) -> QueryError:
    """DuckDB's message and its suggestion, on one line and without its echo of the statement."""
    return QueryError(" ".join(str(error).split("\n\nLINE ")[0].split()))
