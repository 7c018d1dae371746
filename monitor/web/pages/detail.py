"""One request, and people's feedback on its verdicts."""

from fastapi import APIRouter, Request, Response

from monitor import links
from monitor.api.feedback import give_feedback
from monitor.traces.jsontext import to_json
from monitor.web.data.request import detail_of
from monitor.web.data.waterfall import waterfall_of
from monitor.web.inputs import Form, TheMonitor, TheReader, TheRegistry, dataset_names, frame
from monitor.web.rendering import download, render, see

router = APIRouter(prefix="/monitors/{name}/requests/{segment}")


@router.get("")
def detail(request: Request, reader: TheReader, segment: str) -> Response:
    found = detail_of(reader, links.name_in(segment))
    waterfall = waterfall_of(found.trace, found.failed)
    return render(
        request,
        "request",
        **frame(reader),
        detail=found,
        trace=found.trace,
        waterfall=waterfall,
        datasets=dataset_names(reader.registry),
    )


@router.get("/json")
def as_json(reader: TheReader, segment: str) -> Response:
    found = detail_of(reader, links.name_in(segment))
    conversation = {name: getattr(found.trace, name) for name in ("history", "tool_calls", "tool_results")}
    return download([to_json(found.row | conversation)], "request.json", "application/json")


@router.post("/feedback")
def feedback(registry: TheRegistry, monitor: TheMonitor, segment: str, form: Form) -> Response:
    name, request_id, comment = monitor.endpoint_name, links.name_in(segment), form.get("comment", "").strip()
    give_feedback(registry, name, request_id, form.get("metric", ""), form.get("rating", ""), comment or None)
    return see(links.request_page("", name, request_id), "Your feedback is saved.")
