"""SQL over the results."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import duckdb

from monitor.config.base import unknown
from monitor.discovery import open_registry
from monitor.errors import QueryError
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.warehouse.catalog import SHARED_VIEWS, install_views
from monitor.warehouse.engine import explained, open_engine, quoted

if TYPE_CHECKING:
    import polars as pl

Parameters = Sequence[Any] | Mapping[str, Any] | None


def connect() -> duckdb.DuckDBPyConnection:
    """A DuckDB connection with every view, as of now. Connect again to see later runs."""
    return _open(open_registry(), None)


def query(sql: str, parameters: Parameters = None) -> "pl.DataFrame":
    """Run DuckDB SQL. `parameters` fill its ? or $name placeholders."""
    with executed(open_registry(), sql, parameters) as result:
        return _frame(result)


def _frame(result: duckdb.DuckDBPyRelation) -> "pl.DataFrame":
    import polars as pl

    # Polars cannot import DuckDB's intervals, which is what one timestamp minus another gives.
    if intervals := [place for place, kind in enumerate(result.types) if kind.id == "interval"]:
        columns = (
            f"{'epoch_us' if place in intervals else ''}(#{place + 1}) AS {quoted(name)}"
            for place, name in enumerate(result.columns)
        )
        result = result.project(", ".join(columns))
    try:
        frame: pl.DataFrame = result.pl()
    except pl.exceptions.PolarsError:
        raise QueryError("A column has a type that polars cannot hold; cast it to VARCHAR, or use connect().") from None
    return frame.cast({frame.columns[place]: pl.Duration("us") for place in intervals})


@contextmanager
def executed(registry: Registry, sql: str, parameters: Parameters = None) -> Iterator[duckdb.DuckDBPyRelation]:
    if not isinstance(sql, str) or not sql.strip():
        raise QueryError("The query is empty.")
    if isinstance(parameters, str | bytes) or not isinstance(parameters, Iterable | None):
        raise QueryError("parameters must be a list, or a dict by name.")
    with _open(registry, sql) as db:
        try:
            result = db.sql(sql, params=parameters)
            yield db.sql("SELECT NULL AS result LIMIT 0") if result is None else result
        except duckdb.CatalogException as error:
            # DuckDB would suggest among the few views that were created for this statement.
            if missing := re.search(r"Table with name (.+) does not exist", str(error)):
                with registry.read() as reading:
                    own = [monitor.view_name for monitor in monitors.all_monitors(reading, with_deleted=True)]
                sentence = unknown("table", missing[1].strip('"'), [*SHARED_VIEWS, *own])
                raise QueryError(sentence[0].upper() + sentence[1:]) from None
            raise explained(error) from None
        except duckdb.Error as error:
            raise explained(error) from None


def _open(registry: Registry, sql: str | None) -> duckdb.DuckDBPyConnection:
    with registry.read() as reading:
        scope = monitors.all_monitors(reading, with_deleted=True)
    db = open_engine(registry.home)
    install_views(db, registry, scope, sql)
    return db
