"""Describes a tool's own table or export, such as MLflow's: how to recognise it, and how to read a row."""

from collections.abc import Callable
from typing import Any, NamedTuple


class KnownTable(NamedTuple):
    needs: tuple[str, ...]  # the columns by which it is recognised
    holds: dict[str, str]  # for each of our fields, the column that it comes from
    cells: Callable[[dict[str, Any]], dict[str, Any]]  # turns a row into our fields' values
    reads: tuple[str, ...] = ()  # columns that only `cells` can read, although their names are among the usual ones
