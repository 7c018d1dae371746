"""Evaluation runs, and each one's items."""

from fastapi import APIRouter, Request, Response

from monitor import links
from monitor.registry import evaluations
from monitor.web.inputs import TheRegistry, page_number
from monitor.web.rendering import render

PAGE_RUNS = 50
PAGE_ITEMS = 25

router = APIRouter()


@router.get("/evaluations")
def all_runs(request: Request, registry: TheRegistry, experiment: str = "") -> Response:
    page = page_number(request.query_params)
    with registry.read() as db:
        runs = evaluations.latest(db, experiment or None, page * PAGE_RUNS + 1)[(page - 1) * PAGE_RUNS :]
    shown = runs[:PAGE_RUNS]
    metrics = list(dict.fromkeys(metric.name for run in shown for metric in run.metrics))
    return render(request, "evaluations", runs=shown, metrics=metrics, page=page, more=len(runs) > PAGE_RUNS)


@router.get("/evaluations/{segment}")
def one_run(request: Request, registry: TheRegistry, segment: str) -> Response:
    page = page_number(request.query_params)
    with registry.read() as db:
        run = evaluations.get(db, links.name_in(segment))
        items = evaluations.items_of(db, run, offset=(page - 1) * PAGE_ITEMS, limit=PAGE_ITEMS)
    return render(request, "evaluation", run=run, items=items, page=page, more=run.item_count > page * PAGE_ITEMS)
