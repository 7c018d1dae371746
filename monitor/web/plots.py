"""What static/charts.js draws. Every figure and link is worked out here."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal

from monitor.common import links
from monitor.evaluation.comparison import Comparison
from monitor.web import formats
from monitor.web.series import Series
from monitor.web.window import Window


@dataclass(frozen=True, slots=True)
class Layer:
    kind: Literal["bar", "line"]
    name: str
    tone: str  # a --plot-… colour of the style sheet
    values: list[float | None]
    texts: list[str]
    links: list[str] | None = None
    band: tuple[list[float | None], list[float | None]] | None = None  # a rate's interval
    dash: str = "solid"


@dataclass(frozen=True, slots=True)
class Marker:
    kind: Literal["version", "alert"]
    time: str
    label: str
    text: str

    @classmethod
    def at(cls, kind: Literal["version", "alert"], time: datetime, label: str, what: str) -> "Marker":
        return cls(kind, _on_axis(time), label, f"{label:.60} {what} at {formats.moment(time)}")


class Plots:
    """The charts of one monitor over one window."""

    def __init__(self, endpoint_name: str, window: Window, marks: Sequence[Marker]) -> None:
        self._window, self._marks = window, sorted(marks, key=lambda mark: mark.time)
        self._pages = [links.logs_page("", endpoint_name, **bar.query) for bar in window.bars.values()]

    def quality(self, metric: str, series: Series) -> dict[str, Any]:
        rates, lower, upper = map(series.column, ("pass_rate", "lower", "upper"))
        texts = ["{} ({} to {})".format(*map(formats.percent, each)) for each in zip(rates, lower, upper, strict=True)]
        return self._plot(
            "count",
            Layer("line", "Pass rate", "blue", rates, texts, band=(lower, upper)),
            self._bars(series, "failed", "Failed", "fail", metric=metric, verdict="no"),
            self._bars(series, "passed", "Passed", "pass", metric=metric, verdict="yes"),
        )

    def requests(self, traffic: Series) -> dict[str, Any]:
        return self._plot("count", self._bars(traffic, "requests", "Requests", "blue"))

    def errors(self, traffic: Series) -> dict[str, Any]:
        return self._plot("count", self._bars(traffic, "errors", "Errors", "amber", status="error"))

    def tokens(self, traffic: Series) -> dict[str, Any]:
        return self._plot(
            "count",
            self._bars(traffic, "input_tokens", "Input", "blue"),
            self._bars(traffic, "output_tokens", "Output", "teal"),
        )

    def cost(self, traffic: Series) -> dict[str, Any]:
        return self._plot("usd", self._bars(traffic, "cost_usd", "Cost", "teal", formats.dollars))

    def latency(self, traffic: Series) -> dict[str, Any]:
        slowest = [
            f"{page}&min_ms={int(max(ms or 0, 0))}" for page, ms in zip(self._pages, traffic.column("p95"), strict=True)
        ]
        lines = [
            Layer("line", name, tone, values, list(map(formats.duration, values)), slowest, dash=dash)
            for name, tone, dash in (("p50", "blue", "solid"), ("p95", "teal", "5px,2px"), ("p99", "amber", "2px,2px"))
            for values in [traffic.column(name)]
        ]
        return self._plot("ms", *lines)

    def _bars(
        self,
        series: Series,
        column: str,
        name: str,
        tone: str,
        write: Callable[[float | None], str] = formats.count,
        **filters: str,
    ) -> Layer:
        values, more = series.column(column, 0), links.with_query("", **filters).replace("?", "&", 1)
        return Layer("bar", name, tone, values, list(map(write, values)), [page + more for page in self._pages])

    def _plot(self, unit: str, *layers: Layer) -> dict[str, Any]:
        window = self._window
        starts = [window.start_of(bar) for bar in window.bars]
        return {
            "unit": unit,
            "layers": layers,
            "marks": self._marks,
            "starts": list(map(_on_axis, starts)),
            "range": [_on_axis(starts[0]), _on_axis(starts[-1] + window.step)],
            "step_ms": window.step // timedelta(milliseconds=1),
        }


def radar(comparison: Comparison) -> dict[str, Any] | None:
    """The data of a comparison's radar chart, or None with under three axes, which make no shape."""
    if len(comparison.radar) < 3:
        return None
    axes, a, b = map(list, zip(*comparison.radar, strict=True))
    layers = [
        Layer("line", name, tone, values, list(map(formats.mean, values)), dash=dash)
        for name, tone, values, dash in ((comparison.a, "blue", a, "solid"), (comparison.b, "amber", b, "5px,2px"))
    ]
    return {"axes": list(map(formats.metric_title, axes)), "layers": layers}


def _on_axis(time: datetime) -> str:
    """In UTC, and with no zone, which keeps plotly from using the browser's."""
    return formats.iso(time)[:19]
