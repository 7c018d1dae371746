"""The user's table or query: reaching it, and finding the columns by which it is followed."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import sqlalchemy as sa

from monitor.common import databases
from monitor.config.source import SourceConfig
from monitor.errors import SourceError
from monitor.sources.base import recognised, row_reader
from monitor.traces.cells.jsontext import listed
from monitor.traces.rows.columns import column_named

# Columns that tell when a row was written, in order of preference: one that moves with every update shows most.
ARRIVAL_COLUMNS = (
    *("updated_at", "modified_at", "last_modified", "last_updated", "_fivetran_synced", "_airbyte_extracted_at"),
    *("ingested_at", "inserted_at", "loaded_at", "received_at", "arrived_at"),
)
_ROWS_A_FETCH, _KEYS_A_FETCH = 100, 10_000
_SAMPLED_VALUES = 20
# Comments may follow it. A quote after `;--` means that it stands inside a text or a name.
_END_OF_STATEMENT = re.compile(r""";(?:[;\s]|(?<=\n)--.*+|--[^\n'"]*+)*+\Z""")


@dataclass(frozen=True, slots=True)
class Layout:
    """The names of the columns by which a table is followed. `arrival` grows as rows are written."""

    id: str | None
    time: str | None
    arrival: str | None
    has_response: bool


@contextmanager
def connected(source: SourceConfig) -> Iterator[sa.Connection]:
    with databases.connect(source.url, read_only=True, failure=SourceError) as db:
        driver: Any = db.connection.driver_connection
        if db.dialect.driver == "pysqlite":  # which would fail a whole query for one broken byte
            driver.text_factory = partial(str, encoding="utf-8", errors="replace")
        elif db.dialect.driver == "psycopg":
            from monitor.sources.sql.postgres import read_odd_times_as_text  # psycopg is an optional extra

            read_odd_times_as_text(driver)
        yield db


def origin(source: SourceConfig) -> str:
    return f"{databases.shown(source.url)} ({source.table or 'query'})"


def select(source: SourceConfig, *columns: sa.ColumnElement[Any]) -> sa.Select[Any]:
    return sa.select(*columns or [sa.text("*")]).select_from(_relation(source))


def bound(value: Any) -> sa.BindParameter[Any]:
    """A parameter that is passed as the driver gave it. SQLAlchemy would guess a type, and cast to it."""
    return sa.bindparam(None, value, type_=sa.types.NullType(), expanding=isinstance(value, list))


def streamed(db: sa.Connection, statement: sa.Select[Any], rows: int = _KEYS_A_FETCH) -> sa.CursorResult[Any]:
    return db.execute(statement, execution_options={"yield_per": rows})


def rows_of(db: sa.Connection, statement: sa.Select[Any]) -> Iterator[dict[str, Any]]:
    with streamed(db, statement, _ROWS_A_FETCH) as rows:
        names = list(rows.keys())
        for row in rows:
            yield dict(zip(names, row, strict=True))


def some_values(db: sa.Connection, source: SourceConfig, name: str) -> list[Any]:
    return list(db.scalars(select(source, sa.column(name)).where(sa.column(name).is_not(None)).limit(_SAMPLED_VALUES)))


def layout_of(db: sa.Connection, source: SourceConfig) -> Layout:
    if not (source.table or source.query):
        tables = [*sa.inspect(db).get_table_names(), *sa.inspect(db).get_view_names()]
        raise SourceError(f"name a table in source.table, or give source.query; it has: {listed(tables) or 'none'}")
    names = databases.column_names(db, _relation(source))
    known = recognised(row_reader(source, {}), names)
    id_column, time = (name if (name := known.get(ours)) in names else None for ours in ("request_id", "timestamp"))
    if source.cursor:
        arrival = source.cursor if source.cursor in names else column_named(names, source.cursor)
        if not arrival:
            raise SourceError(f"source.cursor names {source.cursor!r}, which is not among: {listed(names)}")
    elif id_column:
        arrival = next(filter(None, (column_named(names, name) for name in ARRIVAL_COLUMNS)), None)
        serial = column_named(names, "id")
        if not arrival and serial and {type(value) for value in some_values(db, source, serial)} == {int}:
            arrival = serial
    else:
        arrival = None
    return Layout(id_column, time, arrival, "response" in known)


def _relation(source: SourceConfig) -> sa.FromClause:
    if source.table:
        return databases.table_named(source.table)
    # A colon is the user's text and no parameter, and the last line may be a comment.
    text = _END_OF_STATEMENT.sub("", source.query or "").replace(":", r"\:")
    return sa.text(f"{text}\n").columns().subquery("source")
