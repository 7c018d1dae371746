"""The first page: every monitor at a glance, and the buttons that run, pause and resume one."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from fastapi import APIRouter, HTTPException, Request, Response

from monitor.api.monitors import pause_monitor, resume_monitor
from monitor.api.status import Status, status_of
from monitor.errors import StorageError
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.reader import Reader, Row
from monitor.web import series
from monitor.web.inputs import Form, TheMonitor, TheRegistry, alarms, own_page, page_number
from monitor.web.rendering import render, see
from monitor.web.window import Window, window_of

DEFAULT_RANGE = "24h"
_THREADS = 4
PAGE_MONITORS = 12

router = APIRouter()


@dataclass(frozen=True, slots=True)
class Summary:
    monitor: StoredMonitor
    window: Window
    problems: list[str]
    status: Status | None = None  # None, like the rest, if its tables cannot be read
    traffic: series.Series | None = None
    quality: dict[str, Row] = field(default_factory=dict)


def _summary(registry: Registry, monitor: StoredMonitor, params: Mapping[str, str]) -> Summary:
    try:
        with Reader(registry, monitor) as reader:
            status, window = status_of(registry, monitor), window_of(params, reader.days, DEFAULT_RANGE)
            traffic = series.traffic(reader, window)
            quality = series.quality(reader, window, breakdowns=()) if traffic.total["requests"] else {}
    except StorageError as error:  # one damaged table must not hide the other monitors
        return Summary(monitor, window_of(params, [], DEFAULT_RANGE), [str(error)])
    rates = {metric: each.total for metric, each in quality.items() if not series.is_guideline(metric)}
    return Summary(monitor, window, status.problems, status, traffic, rates)


@router.get("/")
def overview(request: Request, registry: TheRegistry) -> Response:
    page = page_number(request.query_params)
    with registry.read() as db:
        every = sorted(monitors.all_monitors(db), key=lambda m: (m.experiment_id is not None, m.experiment_id or ""))
    shown = every[(page - 1) * PAGE_MONITORS : page * PAGE_MONITORS]
    if page > 1 and not shown:
        raise HTTPException(404)
    with ThreadPoolExecutor(_THREADS) as threads:
        summaries = list(threads.map(lambda monitor: _summary(registry, monitor, request.query_params), shown))
    more = len(every) > page * PAGE_MONITORS
    return render(
        request, "overview", summaries=summaries, alarms=alarms(registry, every), every=every, page=page, more=more
    )


@router.post("/monitors/{name}/run")
def run(request: Request, monitor: TheMonitor, form: Form) -> Response:
    if request.app.state.run_now is None:
        raise HTTPException(409, "This server has no scheduler; use `monitor run`.")
    if not request.app.state.run_now(monitor.endpoint_name):
        raise HTTPException(409, f"{monitor.endpoint_name} is paused; resume it to run it.")
    return see(own_page(form.get("next")), f"A run of {monitor.endpoint_name} is starting. Reload to see its results.")


@router.post("/monitors/{name}/pause")
def pause(monitor: TheMonitor, form: Form) -> Response:
    pause_monitor(monitor.endpoint_name)
    return see(own_page(form.get("next")), f"{monitor.endpoint_name} is paused, and so are its alerts.")


@router.post("/monitors/{name}/resume")
def resume(monitor: TheMonitor, form: Form) -> Response:
    resume_monitor(monitor.endpoint_name)
    return see(own_page(form.get("next")), f"{monitor.endpoint_name} is resumed, and is catching up.")
