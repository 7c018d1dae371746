"""How a source would be read, and what it would cost. Nothing is stored, and no judge is called."""

import os
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from pathlib import Path
from statistics import fmean
from typing import Any

from monitor.common import clock, secrets
from monitor.common.home import home_path
from monitor.config.monitoring import MonitorConfig
from monitor.config.source import SourceConfig
from monitor.errors import ConfigError, SourceError
from monitor.judges.base import Task
from monitor.judges.panel import expected_cost, judge_for
from monitor.metrics import usual_metrics
from monitor.metrics.verdicts import checks_for
from monitor.privacy.redact import redactor_for
from monitor.registry.source_state import BadRow
from monitor.sampling.selection import id_hash
from monitor.sources.base import Context, Slice
from monitor.sources.kinds import read_source
from monitor.traces.model import Trace
from monitor.warehouse.schema import REQUESTS, StoredRequest, requests_to_arrow
from monitor.warehouse.table import parquet_content

SECONDS = 5.0
_EXAMPLES = 300

_SHOWN = (
    *("request_id", "timestamp", "request", "response", "error", "status_code", "execution_time_ms"),
    *("app_version", "session_id", "model", "input_tokens", "output_tokens", "cost_usd"),
)
_SHORTEST_SPAN = timedelta(hours=1)  # of logged times, from which a day's traffic may be estimated
_CELL_CHARACTERS = 100


@dataclass(slots=True)
class _Survey:
    columns: dict[str, list[str]] = field(default_factory=dict)
    first: list[Trace] = field(default_factory=list)
    times: dict[str, datetime | None] = field(default_factory=dict)  # of the requests that would be kept, by id
    examples: list[Trace] = field(default_factory=list)  # a random sample of those requests
    too_old: int = 0
    set_aside: int = 0
    bad_rows: list[BadRow] = field(default_factory=list)  # only the first one is kept
    share_read: float = 1.0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    why_empty: str | None = None


def _survey(source: SourceConfig, context: Context, rows: int) -> _Survey:
    seen, deadline = _Survey(), time.monotonic() + SECONDS
    with closing(read_source(source, context)) as slices:
        for piece in slices:
            seen.first += [found.trace for found in piece.found[: rows - len(seen.first)]]
            _add_slice(seen, piece, context.earliest)
            if 0 < piece.share_read < 1 and time.monotonic() > deadline:
                seen.share_read = piece.share_read
                break
    for messages in (seen.problems, seen.notes):
        messages[:] = [secrets.scrub(message, source.url) for message in list(dict.fromkeys(messages))[:20]]
    return seen


def _add_slice(seen: _Survey, piece: Slice, earliest: datetime) -> None:
    piece.keep_within(earliest, clock.now())
    for trace, *_ in piece.found:
        if (request_id := trace.request_id or "") not in seen.times:
            seen.times[request_id] = trace.timestamp
            seen.examples.append(trace)
    seen.examples = sorted(seen.examples, key=lambda trace: id_hash(trace.request_id or ""))[:_EXAMPLES]
    for name, ours in piece.columns.items():
        seen.columns[name] = list(dict.fromkeys([*seen.columns.get(name, []), *ours]))
    seen.too_old += piece.too_old
    seen.set_aside += len(piece.bad_rows)
    seen.bad_rows = (seen.bad_rows + piece.bad_rows)[:1]
    seen.problems += map(str, piece.problems)
    seen.notes += piece.notes
    seen.why_empty = piece.why_empty or seen.why_empty


@dataclass(frozen=True, slots=True)
class Forecast:
    requests: int
    disk_bytes: int
    judged: int
    judge_cost_usd: float | None  # None if the judge's price is not known

    def __str__(self) -> str:
        usd = self.judge_cost_usd
        cost = "an unknown price; set judge.price" if usd is None else f"${usd:,.{2 if usd >= 1 else 4}f}"
        disk = f"{self.disk_bytes / 1e6:,.{1 if self.disk_bytes >= 1e6 else 3}f} MB"
        requests = f"{self.requests:,} request{'s' * (self.requests != 1)}"
        return f"{requests}, {disk} on disk, {self.judged:,} judged for {cost}"


@dataclass(frozen=True, slots=True)
class Preview:
    columns: dict[str, list[str]]  # each column of the source, with the fields that it is read as
    rows: list[dict[str, Any]]
    backlog: Forecast  # for the look-back period
    day: Forecast | None  # None if the times that were read span less than an hour
    share_read: float  # below 1, the figures are scaled up from this part
    too_old: int
    set_aside: int
    sample: float
    metrics: list[str]
    judge_model: str
    problems: list[str]
    notes: list[str]

    def __str__(self) -> str:
        width = min(40, max(map(len, self.columns), default=0))
        lines = ["Columns"] if self.columns else []
        lines += [f"  {name:{width}}  {', '.join(ours) or '-'}" for name, ours in self.columns.items()]
        for number, row in enumerate(self.rows, 1):
            lines += ["", f"Row {number}"]
            lines += [f"  {name:17}  {_short(cell)}" for name, cell in row.items() if cell not in (None, [])]
        metrics = ", ".join(self.metrics) or "nothing"
        lines += ["", f"Judging {self.sample * 100:g}% on {metrics} with {self.judge_model}"]
        lines.append(f"  backlog  {self.backlog}")
        lines.append(f"  a day    {self.day or 'not known, since the rows read span less than an hour'}")
        if self.share_read < 1:
            lines.append(f"  These figures are scaled up from the first {self.share_read:.1%} of the source.")
        lines += [f"note: {note}" for note in self.notes] + [f"problem: {problem}" for problem in self.problems]
        return "\n".join(lines).lstrip()


def preview(
    source: str | os.PathLike[str] | Mapping[str, Any],
    monitoring_config: Mapping[str, Any] | None = None,
    *,
    rows: int = 3,
) -> Preview:
    """Read a source for a few seconds as a monitor with this configuration would, and estimate its costs."""
    if rows < 0:
        raise ConfigError("rows cannot be negative.")
    keys = {"metrics": usual_metrics(), **(monitoring_config or {}), "source": source}
    config, now = MonitorConfig.parse(keys).anchored(Path.cwd()), clock.now()
    if config.source is None:
        raise ConfigError("Name the source to preview.")
    start = now - timedelta(days=config.lookback_days)
    context = Context(home_path(), {}, config.prices, max(start, config.kept_since(now) or start), lambda _: {})
    seen = _survey(config.source, context, rows)
    first = seen
    if seen.too_old and not seen.first:  # a table leaves its old rows unread
        first = _survey(config.source, replace(context, earliest=now - timedelta(days=20_000)), rows)
    redactor = redactor_for(config.redact)
    safe = redactor.excerpt if redactor else str
    if not (seen.times or seen.too_old):
        causes = seen.problems or [f"No row of the source could be read. {bad}." for bad in seen.bad_rows]
        raise SourceError(safe(next(iter(causes), seen.why_empty or "The source has no rows yet.")))
    backlog, per_day = len(seen.times) / seen.share_read, _per_day(seen)
    forecast = _Forecaster(config, seen.examples, now)
    return Preview(
        first.columns,
        [_row(redactor.trace(trace) if redactor else trace) for trace in first.first],
        forecast(backlog),
        None if per_day is None else forecast(per_day),
        seen.share_read,
        seen.too_old,
        seen.set_aside,
        config.sample,
        list(config.metrics),
        config.judge.model,
        list(map(safe, seen.problems)),
        list(map(safe, _notes(config, seen, forecast(per_day or 0)))),
    )


class _Forecaster:
    def __init__(self, config: MonitorConfig, examples: list[Trace], now: datetime) -> None:
        requests = [StoredRequest(replace(t, timestamp=now), hash(t.request_id), 0, 1, now, 1) for t in examples]
        empty, full = (parquet_content(requests_to_arrow(some), REQUESTS).size for some in ([], requests))
        self._bytes = (full - empty) / max(1, len(examples))
        checks = checks_for(config)
        judgeable = [trace for trace in examples if checks and trace.has_reply and not trace.error]
        self._share = config.sample * len(judgeable) / max(1, len(examples))
        self._priced = not judge_for(config.judge).missing_price()
        self._usd = fmean([expected_cost(config.judge, Task(trace, checks)) for trace in judgeable] or [0])

    def __call__(self, requests: float) -> Forecast:
        judged = requests * self._share
        usd = judged * self._usd if self._priced else None
        return Forecast(round(requests), round(requests * self._bytes), round(judged), usd)


def _per_day(seen: _Survey) -> float | None:
    times = [time for time in seen.times.values() if time]
    span = max(times) - min(times) if times else timedelta()
    return (len(times) - 1) / (span / timedelta(days=1)) if span >= _SHORTEST_SPAN else None


def _notes(config: MonitorConfig, seen: _Survey, day: Forecast) -> list[str]:
    notes, budget = list(seen.notes), config.judge.daily_budget_usd
    if seen.too_old:
        notes.append(f"Rows from before the look-back period: {seen.too_old:,}. Raise lookback_days to take them.")
    if seen.set_aside:
        notes.append(f"Rows that would be set aside: {seen.set_aside:,}. The first is {seen.bad_rows[0]}.")
    if None in seen.times.values():
        notes.append("Rows have no time, and would be dated by their arrival; see source.columns.timestamp.")
    if seen.examples and not any(trace.has_reply or trace.error for trace in seen.examples):
        notes.append("No row has a response. If its column has an unusual name, give it in source.columns.response.")
    if budget is not None and (day.judge_cost_usd or 0) > budget:
        notes.append(f"A day costs more than the daily budget of ${budget:g}, so the rate would be lowered.")
    return notes


def _row(trace: Trace) -> dict[str, Any]:
    context = [{"content": chunk.content, "doc_uri": chunk.doc_uri} for chunk in trace.chunks]
    calls = [call.name for call in trace.tool_calls]
    return {name: getattr(trace, name) for name in _SHOWN} | {"retrieved_context": context, "tool_calls": calls}


def _short(cell: Any) -> str:
    if isinstance(cell, datetime):
        return f"{cell:%Y-%m-%d %H:%M:%S} UTC"
    if isinstance(cell, list):
        cell = f"({len(cell)}) " + " | ".join(item["content"] if isinstance(item, dict) else item for item in cell)
    text = f"{cell:.6f}" if isinstance(cell, float) else " ".join(str(cell)[: 10 * _CELL_CHARACTERS].split())
    return text if len(text) <= _CELL_CHARACTERS else f"{text[:_CELL_CHARACTERS]}…"
