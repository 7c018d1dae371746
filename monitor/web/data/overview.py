"""Each monitor at a glance."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from monitor.api.status import Status, status_of
from monitor.errors import StorageError
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.web.data import series
from monitor.web.data.reader import Reader, Row
from monitor.web.data.window import Window, window_of

DEFAULT_RANGE = "24h"
_THREADS = 4


@dataclass(frozen=True, slots=True)
class Summary:
    monitor: StoredMonitor
    window: Window
    problems: list[str]
    status: Status | None = None  # None, like the rest, if its tables cannot be read
    traffic: series.Series | None = None
    quality: dict[str, Row] = field(default_factory=dict)


def summaries_of(registry: Registry, monitors: Sequence[StoredMonitor], params: Mapping[str, str]) -> list[Summary]:
    with ThreadPoolExecutor(_THREADS) as threads:
        return list(threads.map(lambda monitor: _summary(registry, monitor, params), monitors))


def _summary(registry: Registry, monitor: StoredMonitor, params: Mapping[str, str]) -> Summary:
    try:
        with Reader(registry, monitor) as reader:
            status, window = status_of(registry, monitor), window_of(params, reader.days, DEFAULT_RANGE)
            traffic = series.traffic(reader, window)
            quality = series.quality(reader, window) if traffic.total["requests"] else {}
    except StorageError as error:  # one damaged table must not hide the other monitors
        return Summary(monitor, window_of(params, [], DEFAULT_RANGE), [str(error)])
    rates = {metric: each.total for metric, each in quality.items() if not series.is_guideline(metric)}
    return Summary(monitor, window, status.problems, status, traffic, rates)
