"""DuckDB connections, and safe pieces of SQL text."""

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from importlib import resources
from pathlib import Path

import duckdb
import pyarrow as pa

from monitor.common import clock, s3
from monitor.common.shared_storage import TABLES_URL
from monitor.errors import QueryError, StorageError
from monitor.warehouse.table import DataFile, name_ending

_AGES_IN_DAYS, _FILES_WORTH_SKIPPING = (32, 2), 16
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
    """An in-memory connection on UTC, blind to the network and the caller's variables. It may spill into `home`."""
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
    """Raise DuckDB's errors as StorageError, since our own SQL fails only when the storage under it does."""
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
    if pa.types.is_map(kind):
        return f"MAP({sql_type(kind.key_type)}, {sql_type(kind.item_type)})"
    return _SQL_TYPES[kind]


def scan(files: Sequence[DataFile], schema: pa.Schema) -> str:
    """A table expression for these files, with `date` and `filename`.

    It has the schema's columns even with no files. A column that was added after a file was written is NULL there.
    """
    if not files:
        columns = ", ".join(f"NULL::{sql_type(column.type)} AS {quoted(column.name)}" for column in schema)
        return f"(SELECT {columns}, NULL::DATE AS date, '' AS filename LIMIT 0)"
    paths = ", ".join(literal(file.path) for file in files)
    options, ending = "hive_partitioning = true, hive_types = {'date': 'DATE'}", name_ending(schema)
    if not all(file.name.endswith(ending) for file in files):  # declaring the columns costs a query 3 ms
        declared = ", ".join(
            f"{literal(c.name)}: {{name: {literal(c.name)}, type: {literal(sql_type(c.type))}, default_value: NULL}}"
            for c in schema
        )
        options += f", schema = MAP {{{declared}}}"
    return f"read_parquet([{paths}], {options})"


def scan_by_age(files: Sequence[DataFile], schema: pa.Schema, now: datetime) -> str:
    """The rows of `scan`, without `filename`, for SQL that may ask only for recent times.

    DuckDB cannot tell a file's times from its date, and would open every file to see. Here old files come under
    a condition that is true of all their rows, and it drops them unopened if a query contradicts that.
    """
    branches, rest = [], list(files)
    for days in _AGES_IN_DAYS:
        limit = clock.start_of_day(now - timedelta(days))
        if len(old := [file for file in rest if file.day < limit.date()]) >= _FILES_WORTH_SKIPPING:
            branches.append(f"FROM {scan(old, schema)} WHERE timestamp < {literal(limit)}")
            rest = [file for file in rest if file.day >= limit.date()]
    if not branches:
        return scan(files, schema)
    return f"({' UNION ALL '.join([f'FROM {scan(rest, schema)}'] * bool(rest) + branches)})"


def union(selects: Sequence[str]) -> str:
    """The selects joined by UNION ALL in a balanced tree, since a chain of hundreds passes DuckDB's depth limit."""
    if len(selects) == 1:
        return selects[0]
    middle = len(selects) // 2
    return f"({union(selects[:middle])}) UNION ALL BY NAME ({union(selects[middle:])})"


def shipped_sql(name: str) -> str:
    return (resources.files("monitor") / "sql" / f"{name}.sql").read_text(encoding="utf-8")


def explained(error: duckdb.Error) -> QueryError:
    """DuckDB's message and its suggestion, on one line and without its echo of the statement."""
    return QueryError(" ".join(str(error).split("\n\nLINE ")[0].split()))
