"""SQL over the results."""

from typing import TYPE_CHECKING

import duckdb

from monitor.errors import QueryError
from monitor.registry.discovery import open_registry
from monitor.warehouse.duckdb import quoted
from monitor.warehouse.views.catalog import Parameters, executed, open_views

if TYPE_CHECKING:
    import polars as pl


def connect() -> duckdb.DuckDBPyConnection:
    """A DuckDB connection with every view, as of now. Connect again to see later runs."""
    return open_views(open_registry())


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
