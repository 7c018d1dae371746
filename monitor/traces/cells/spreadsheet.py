"""CSV that a spreadsheet opens as text, so that nothing a customer typed runs as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

from monitor.traces.cells.jsontext import as_text, clean

# Text that already starts with apostrophes gets one more too, so that `original_cell` can tell the two apart.
_FORMULA = re.compile(r"'*(?:[\t\r\n]|[\s\0\ufeff]*[=+\-@＝＋－＠])")
_NEGATIVE_NUMBER = re.compile(r"-\d+(?:\.\d+)?")


def safe_cell(value: Any) -> str:
    """The value as text, with an apostrophe before anything that could start a formula."""
    text = clean(as_text(value))
    is_number = isinstance(value, int | float) or _NEGATIVE_NUMBER.fullmatch(text)
    return f"'{text}" if _FORMULA.match(text) and not is_number else text


def original_cell(text: str) -> str:
    """The text without the apostrophe that `safe_cell` may have put before it."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def csv_lines(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    """A CSV file, row by row. It starts with the byte-order mark without which Excel misreads UTF-8."""
    line = io.StringIO("\ufeff")
    line.seek(1)
    writer = csv.writer(line, quoting=csv.QUOTE_ALL)
    for row in chain([headings], rows):
        writer.writerow(map(safe_cell, row))
        yield line.getvalue()
        line.seek(0)
        line.truncate()
