"""Evaluation runs and their items, and comparisons of two runs or of two versions of a monitor's traffic."""

from typing import Any

from fastapi import APIRouter, Request, Response

from monitor.common import links
from monitor.evaluation.comparison import Comparison
from monitor.evaluation.live import compare_versions
from monitor.evaluation.paired import compare_runs
from monitor.registry import evaluations
from monitor.web.inputs import TheReader, TheRegistry, frame, page_number
from monitor.web.plots import radar
from monitor.web.rendering import render, see
from monitor.web.window import window_of

PAGE_RUNS = 50
PAGE_ITEMS = 25
PAGE_CHANGES = 20
MOST_CHOICES = 100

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


@router.get("/compare")
def of_runs(request: Request, registry: TheRegistry, a: str = "", b: str = "") -> Response:
    if not (a and b):
        return see("/evaluations", "Choose two runs to compare.")
    with registry.read() as db:
        chosen = evaluations.get(db, a), evaluations.get(db, b)
        runs = [*evaluations.latest(db, limit=MOST_CHOICES), *chosen]
    shown = _shown(request, compare_runs(registry, a, b))
    return render(request, "compare", **shown, runs=runs, a=chosen[0].number, b=chosen[1].number)


@router.get("/monitors/{name}/versions")
def of_versions(request: Request, reader: TheReader, a: str = "", b: str = "") -> Response:
    """By default, the newest version against the one before it."""
    window, name = window_of(request.query_params, reader.days), reader.monitor.endpoint_name
    versions = reader.app_versions(window, MOST_CHOICES)
    b = b or next((version for version in versions if version != a), "")
    a = a or next((version for version in versions if version != b), "")
    absent = [version for version in (a, b) if version not in versions and len(versions) < MOST_CHOICES]
    comparable = a != b and not absent
    comparison = compare_versions(reader.registry, name, a, b, window.since, window.until) if comparable else None
    shown = _shown(request, comparison) if comparison else {"comparison": None}
    choices = {version: version for version in versions}
    return render(request, "versions", **frame(reader), **shown, window=window, choices=choices, a=a, b=b)


def _shown(request: Request, comparison: Comparison) -> dict[str, Any]:
    page = page_number(request.query_params)
    return {
        "comparison": comparison,
        "radar": radar(comparison),
        "changes": comparison.changes[(page - 1) * PAGE_CHANGES : page * PAGE_CHANGES],
        "page": page,
        "more": len(comparison.changes) > page * PAGE_CHANGES,
    }
