"""What several pages read: a monitor's traffic and pass rates over a window, and the rows of a list of requests."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from monitor.metrics import GUIDELINES
from monitor.metrics.verdicts import checks_for
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.reader import Reader, Row
from monitor.warehouse.views.catalog import OUTCOME_COUNTS
from monitor.warehouse.views.evaluated import OVERALL
from monitor.web.window import Window

PERCENTILES = ("p50", "p95", "p99")
TOKENS = "coalesce(input_tokens::DOUBLE + output_tokens, input_tokens, output_tokens)"
SHOWN_CHARACTERS = 400
SHOWN_VERDICT = "request_id, metric, outcome, rating, score, rationale, error_message, sample_probability"
LIST_ROWS = f"""
    SELECT request_id, timestamp, status_code, execution_time_ms, app_version, {TOKENS} AS tokens,
        {", ".join(f"left({text}, {SHOWN_CHARACTERS}) AS {text}" for text in ("request", "response", "error"))}
    FROM requests ORDER BY timestamp DESC, id_hash DESC"""
_NOTHING_JUDGED = dict.fromkeys(("pass_rate", "lower", "upper", "coverage")) | dict.fromkeys(OUTCOME_COUNTS, 0)


@dataclass(slots=True)
class Series:
    window: Window
    total: Row
    by_bar: dict[int, Row] = field(default_factory=dict)
    by_version: dict[str, Row] = field(default_factory=dict)

    def column(self, name: str, otherwise: int | None = None) -> list[Any]:
        return [self.by_bar[bar][name] if bar in self.by_bar else otherwise for bar in self.window.bars]


def traffic(reader: Reader, window: Window) -> Series:
    """Volume, errors, latency, tokens and cost."""
    sql = f"""
        SELECT {window.bar_sql} AS bar, count(*) AS requests, count(error) AS errors,
            quantile_cont(execution_time_ms, [0.5, 0.95, 0.99]) AS latency,
            sum(input_tokens)::DOUBLE AS input_tokens, sum(output_tokens)::DOUBLE AS output_tokens,
            sum({TOKENS}) AS tokens, sum(cost_usd) AS cost_usd, count(cost_usd) AS priced
        FROM requests GROUP BY ROLLUP (bar)"""
    by_bar = {}
    for row in reader.rows(sql, window):
        by_bar[row["bar"]] = row | dict(zip(PERCENTILES, row["latency"] or [None] * 3, strict=True))
    return Series(window, by_bar.pop(None), by_bar)


def quality(reader: Reader, window: Window, breakdowns: Sequence[str] = ("bar", "app_version")) -> dict[str, Series]:
    """Pass rates by metric: those that the monitor asks for, and any others that were judged in the window."""
    among = f"(SELECT *, {window.bar_sql} AS bar FROM verdicts)"
    rows = reader.rates(window, ["metric"], breakdowns=breakdowns, among=among)
    found = {name: Series(window, _NOTHING_JUDGED) for name in metrics_of(reader.monitor, (r["metric"] for r in rows))}
    for row in rows:
        series = found[row["metric"]]
        if column := row.get("breakdown"):
            (series.by_bar if column == "bar" else series.by_version)[row[column]] = row
        else:
            series.total = row
    return found


def metrics_of(monitor: StoredMonitor, also: Iterable[str] = ()) -> list[str]:
    """The monitor's metrics and `also`, in the pages' order: overall first, and single guidelines last."""
    names = [*monitor.config.metrics, *(check.key for check in checks_for(monitor.config)), *sorted(set(also))]
    ordered = sorted(dict.fromkeys(names), key=is_guideline)
    return list(dict.fromkeys([OVERALL, *ordered])) if ordered else []


def is_guideline(metric: str) -> bool:
    return metric.startswith(f"{GUIDELINES}/")
