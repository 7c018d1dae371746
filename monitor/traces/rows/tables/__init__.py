"""Other tools' tables and exports, recognised by their columns. A new one is one file, and one entry in `_TABLES`."""

from collections.abc import Collection
from typing import Any

from monitor.traces.rows.tables import databricks, mlflow, nat
from monitor.traces.rows.tables.table import KnownTable

_TABLES = (*mlflow.TABLES, nat.TABLE, databricks.TABLE)


def table_with(columns: Collection[Any]) -> KnownTable | None:
    return next((table for table in _TABLES if all(name in columns for name in table.needs)), None)
