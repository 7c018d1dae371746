"""Labelled rows, from files or from stored feedback."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monitor.api.feedback import labelled_requests
from monitor.config.base import unknown
from monitor.errors import BadRowError, ConfigError, SourceError
from monitor.metrics import GUIDELINES
from monitor.metrics.verdicts import Check, Rating
from monitor.registry.database import Registry
from monitor.sources.files.cursors import MARK_BYTES
from monitor.sources.files.folders import UNREADABLE, opened
from monitor.sources.formats import format_of
from monitor.sources.formats.records import Position, ReadOptions, Record
from monitor.traces.cells.jsontext import as_text, clean, decoded, shown
from monitor.traces.cells.values import read_id, read_label
from monitor.traces.model import Trace
from monitor.traces.rows.columns import column_named
from monitor.traces.rows.reader import RowReader

_RATINGS: dict[str, Rating] = {
    **dict.fromkeys(["yes", "y", "pass", "true", "1", "1.0"], "yes"),
    **dict.fromkeys(["no", "n", "fail", "false", "0", "0.0"], "no"),
}


@dataclass(frozen=True, slots=True)
class Labelled:
    id: str
    source: str
    group: str  # rows of one group, such as answers from one document, are not independent
    trace: Trace
    check: Check
    label: Rating


def from_feedback(registry: Registry, endpoint_name: str) -> list[Labelled]:
    return [
        Labelled(trace.request_id or "", "feedback", trace.session_id or trace.request_id or "", trace, check, label)
        for trace, check, label in labelled_requests(registry, endpoint_name)
    ]


def from_file(path: Path, checks: Mapping[str, Check], metric: str | None = None) -> Iterator[Labelled | None]:
    """The file's rows, with None for each whose label is blank. `metric` is for the rows that name no metric."""
    reader = RowReader({"timestamp": None})
    for number, record in enumerate(_records(path, reader), 1):
        place = f"line {record.line}" if record.line else f"row {number}"
        try:
            if isinstance(record.row, BadRowError):
                raise record.row
            yield _labelled(record.row, reader.read(record.row), checks, metric, path, place)
        except BadRowError as error:
            raise ConfigError(f"{path}, {place}: {str(error).removesuffix('.')}.".replace("?.", "?")) from None


def _records(path: Path, reader: RowReader) -> Iterator[Record]:
    try:
        with opened(str(path)) as stream:
            kind = format_of(str(path), stream.read(MARK_BYTES), stream)
            stream.seek(0)
            with closing(kind.read(stream, ReadOptions(Position(), reader, settled=True))) as records:
                yield from records
    except (SourceError, *UNREADABLE) as error:
        raise SourceError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _labelled(
    row: dict[str, Any], trace: Trace, checks: Mapping[str, Check], metric: str | None, path: Path, place: str
) -> Labelled | None:
    def cell(*names: str) -> Any:
        return next((row[column] for name in names if (column := column_named(row, name))), None)

    def text(*names: str) -> str:
        return clean(read_label(cell(*names)) or "")

    if not column_named(row, "label", "rating"):
        raise BadRowError("there is no column named label")
    if not (label := text("label", "rating")):
        return None
    if label.lower() not in _RATINGS:
        raise BadRowError(f"the label must be yes (passes) or no, not {shown(label)}")
    check = _check(text("metric", "task") or metric, cell("guideline", "guidelines"), checks)
    name = trace.request_id or f"{path.name}, {place}"
    group = clean(read_id(cell("group")) or trace.session_id or name)
    return Labelled(name, text("source") or path.name, group, trace, check, _RATINGS[label.lower()])


def metric_named(name: str, checks: Mapping[str, Check]) -> str:
    """The key of the check with this name in any letter case, or else the name as it was given."""
    return next((key for key in (*checks, GUIDELINES) if key.casefold() == name.casefold()), name)


def _check(metric: str | None, guideline: Any, checks: Mapping[str, Check]) -> Check:
    if not metric:
        raise BadRowError("the row names no metric; add a column named metric, or pass --metric")
    metric = metric_named(metric, checks)
    if metric == GUIDELINES:
        listed = decoded(guideline)
        given = (clean(as_text(each)).strip() for each in (listed if isinstance(listed, list) else [guideline]))
        if sentences := tuple(filter(None, given)):
            return Check(GUIDELINES, sentences=sentences)
        if metric not in checks:
            raise BadRowError(f"{GUIDELINES} needs a column named guideline, or --monitor for a monitor's guidelines")
    if metric not in checks:
        raise BadRowError(unknown("metric", metric[:100], [*checks, GUIDELINES]))
    return checks[metric]


def shuffled(rows: Sequence[Labelled], most_of_a_metric: int | None) -> list[Labelled]:
    """The rows in a fixed random order, so that a limit or a halt leaves a fair sample."""
    seen: Counter[str] = Counter()
    kept = []
    for row in sorted(rows, key=lambda row: hashlib.sha256(row.id.encode()).digest()):
        seen[row.check.key] += 1
        if most_of_a_metric is None or seen[row.check.key] <= most_of_a_metric:
            kept.append(row)
    return kept
