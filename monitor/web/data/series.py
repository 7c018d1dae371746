"""A monitor's figures over a window: in all, and bar by bar."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from monitor.metrics import GUIDELINES
from monitor.metrics.verdicts import checks_for
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.evaluated import OVERALL
from monitor.web.data.filters import VERDICTS
from monitor.web.data.reader import Reader, Row
from monitor.web.data.window import Window

PERCENTILES = ("p50", "p95", "p99")
_NOTHING_JUDGED = dict.fromkeys(("pass_rate", "lower", "upper", "coverage")) | dict.fromkeys(VERDICTS, 0)


@dataclass(slots=True)
class Series:
    window: Window
    total: Row
    by_bar: dict[int, Row] = field(default_factory=dict)
    by_version: dict[str, Row] = field(default_factory=dict)

    def column(self, name: str, otherwise: int | None = None) -> list[Any]:
        return [self.by_bar[bar][name] if bar in self.by_bar else otherwise for bar in self.window.bars]


def traffic(reader: Reader, window: Window) -> Series:
    by_bar = {}
    for row in reader.rows("traffic", window):
        by_bar[row["bar"]] = row | dict(zip(PERCENTILES, row["latency"] or [None] * 3, strict=True))
    return Series(window, by_bar.pop(None), by_bar)


def quality(reader: Reader, window: Window) -> dict[str, Series]:
    """By metric: those that the monitor asks for, and any others that were judged in the window."""
    rows = reader.rows("quality", window)
    found = {name: Series(window, _NOTHING_JUDGED) for name in metrics_of(reader.monitor, (r["metric"] for r in rows))}
    for row in rows:
        series = found[row["metric"]]
        if row["of_version"]:
            series.by_version[row["app_version"]] = row
        elif row["bar"] is None:
            series.total = row
        else:
            series.by_bar[row["bar"]] = row
    return found


def metrics_of(monitor: StoredMonitor, also: Iterable[str] = ()) -> list[str]:
    """In the order of the pages: overall first, and single guidelines last."""
    names = [*monitor.config.metrics, *(check.key for check in checks_for(monitor.config)), *sorted(set(also))]
    ordered = sorted(dict.fromkeys(names), key=is_guideline)
    return list(dict.fromkeys([OVERALL, *ordered])) if ordered else []


def is_guideline(metric: str) -> bool:
    return metric.startswith(f"{GUIDELINES}/")
