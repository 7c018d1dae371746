"""All monitors, and the buttons that run, pause and resume one."""

from fastapi import APIRouter, HTTPException, Request, Response

from monitor.api.monitors import pause_monitor, resume_monitor
from monitor.registry import monitors
from monitor.web.data.alerts import alarms
from monitor.web.data.overview import summaries_of
from monitor.web.inputs import Form, TheMonitor, TheRegistry, own_page, page_number
from monitor.web.rendering import render, see

PAGE_MONITORS = 12

router = APIRouter()


@router.get("/")
def overview(request: Request, registry: TheRegistry) -> Response:
    page = page_number(request.query_params)
    with registry.read() as db:
        every = sorted(monitors.all_monitors(db), key=lambda m: (m.experiment_id is not None, m.experiment_id or ""))
    shown = every[(page - 1) * PAGE_MONITORS : page * PAGE_MONITORS]
    if page > 1 and not shown:
        raise HTTPException(404)
    summaries, more = summaries_of(registry, shown, request.query_params), len(every) > page * PAGE_MONITORS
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
