"""Tables and files with a fixed layout of their own. A new one is one file, and one entry in this list."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from monitor.traces.tables import databricks, mlflow, nat


class Table(NamedTuple):
    needs: tuple[str, ...]  # the columns by which it is known
    holds: dict[str, str]  # our name to the column that it comes from
    cells: Callable[[dict[str, Any]], dict[str, Any]]  # our name to its value, from a row


_TABLES = [Table(table.NEEDS, table.HOLDS, table.cells) for table in (mlflow, nat, databricks)]


def table_with(columns: Collection[Any]) -> Table | None:
    return next((table for table in _TABLES if all(name in columns for name in table.needs)), None)
