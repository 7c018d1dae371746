"""Whether a file writes 1.200,5 for 1,200.5. A cell such as `1.200` cannot tell by itself."""

import re
from collections.abc import Iterable, Mapping

from monitor.traces.columns import milliseconds_per_unit
from monitor.traces.values import half_width

_NUMBER = re.compile(r"\d[\d.,]*")
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_FRACTION = re.compile(r"(?:\d+|[\d.]+(?=,)|[\d,]+(?=\.))([.,])\d+")


class RowWithDecimalCommas(dict[str, str]):
    pass


def has_decimal_commas(rows: Iterable[Mapping[str, str]], known: Mapping[str, str], *, by_default: bool) -> bool:
    """Going by the durations and costs in these rows. `known` is our names to their columns."""
    duration = known.get("execution_time_ms", "")
    in_thousands = (milliseconds_per_unit(duration) or 1) <= 1
    marks, hints = set[str](), set[str]()
    columns = list(filter(None, (duration, known.get("cost_usd"))))
    for row in rows if columns else ():
        for column in columns:
            found = _NUMBER.search(cell := half_width(row.get(column, "")[:40]))
            if not found or not (fraction := _FRACTION.fullmatch(found[0])):
                continue
            if not _EITHER.fullmatch(found[0]):
                marks.add(fraction[1])
            elif column != duration or not in_thousands or cell.endswith((f"{found[0]}s", " s")):
                hints.add(fraction[1])  # no request takes a thousand seconds or dollars
    return (marks or hints) == {","} if marks or hints else by_default
