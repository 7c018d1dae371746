"""A table or file with a fixed layout of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Table(NamedTuple):
    needs: tuple[str, ...]  # the columns by which it is known
    holds: dict[str, str]  # our name to the column that it comes from
    cells: Callable[[dict[str, Any]], dict[str, Any]]  # our name to its value, from a row
    reads: tuple[str, ...] = ()  # columns that only `cells` can read, although their names are among the usual ones
