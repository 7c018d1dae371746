"""Numbers, times and names as the pages write them. Each function here is a filter in the templates."""

import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Any

from monitor.common import clock
from monitor.evaluation.result import counted
from monitor.metrics import GUIDELINES
from monitor.registry.evaluations import StoredEvaluation
from monitor.traces.cells.jsontext import as_text
from monitor.warehouse.views.evaluated import OVERALL

NOTHING = "–"
LONGEST_TEXT = 100_000
_LEAD_CHARACTERS = 30
_UNITS = ((86400, "day"), (3600, "hour"), (60, "minute"))


def count(number: float | None) -> str:
    return NOTHING if number is None else f"{number:,.0f}"


def compact(number: float | None) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number is not None and number >= max(size * 0.99995, 10_000):
            return f"{number / size:.1f}{suffix}"
    return count(number)


def figure(number: float | None) -> str:
    return NOTHING if number is None else count(number) if abs(number) >= 1000 else f"{number:.4g}"


def percent(share: float | None) -> str:
    """A share as a percentage. It is never rounded to 0% or 100%, which would hide a lone failure or pass."""
    if share is None:
        return NOTHING
    text = f"{share:.1%}"
    if text == "100.0%":
        return "100%" if share > 1 - 1e-9 else ">99.9%"
    if text == "0.0%":
        return "0%" if share < 1e-9 else "<0.1%"
    return text


def duration(ms: float | None) -> str:
    if ms is None:
        return NOTHING
    if ms >= 120_000:
        return f"{ms / 60_000:,.1f} min"
    if ms >= 999.5:
        return f"{ms / 1000:.2f} s"
    return f"{ms:.0f} ms" if ms >= 10 else f"{ms:.2g} ms"


def dollars(usd: float | None) -> str:
    if usd is None:
        return NOTHING
    if usd == 0 or usd >= 0.1:
        return f"${usd:,.2f}"
    return f"${usd:.4f}" if usd >= 0.001 else f"${usd:.6f}" if usd >= 0.000001 else "<$0.000001"


def moment(time: datetime, *, seconds: bool = False) -> str:
    year = "" if time.year == clock.now().year else f" {time.year}"
    return f"{time:%b} {time.day}{year}, {time:%H:%M}" + (f":{time:%S}" if seconds else "")


def ago(time: datetime) -> str:
    seconds = (clock.now() - time).total_seconds()
    for size, unit in _UNITS:
        if seconds >= size:
            return f"{counted(int(seconds // size), unit)} ago"
    return "just now"


def step(length: timedelta) -> str:
    size, unit = next(pair for pair in _UNITS if length.total_seconds() >= pair[0])
    return counted(int(length.total_seconds() // size), unit)


def iso(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def metric_title(metric: str) -> str:
    if metric.startswith(f"{GUIDELINES}/"):
        return f"Guideline: {metric.partition('/')[2]}"
    return "Overall" if metric == OVERALL else metric[:1].upper() + metric[1:].replace("_", " ")


def mean(score: float | None) -> str:
    return NOTHING if score is None else f"{score:.3f}"


def run_choices(runs: Iterable[StoredEvaluation]) -> dict[str, str]:
    return {run.number: f"{run.alias} ({run.number})" if run.alias else run.number for run in runs}


def cut(text: str, most: int = LONGEST_TEXT) -> str:
    return text if len(text) <= most else f"{text[:most]}… ({counted(len(text) - most, 'more character')})"


def indented(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False, default=str)


def cell(value: Any) -> str:
    """A value from a query, as text for a table."""
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").removesuffix(".") if 0.001 <= abs(value) < 1e15 else f"{value:.6g}"
    return as_text(value)


def around(text: str, wanted: str) -> list[tuple[str, bool]]:
    """The text in pieces, each with whether it is the wanted one. It starts shortly before the first of those."""
    pieces = re.split(f"({re.escape(wanted)})", text, flags=re.IGNORECASE) if wanted else [text]
    if len(pieces) > 1 and len(pieces[0]) > 3 * _LEAD_CHARACTERS:
        pieces[0] = "…" + pieces[0][-_LEAD_CHARACTERS:]
    return [(piece, number % 2 == 1) for number, piece in enumerate(pieces)]
