"""Datasets: filling one from a monitor's requests, and giving its items reference answers."""

from fastapi import APIRouter, HTTPException, Request, Response

from monitor.common import links
from monitor.evaluation.data import FORMATS, dataset_bytes
from monitor.evaluation.datasets import add_requests, remove_items, set_reference
from monitor.registry import datasets
from monitor.web.inputs import Form, TheMonitor, TheRegistry, own_page, page_number
from monitor.web.rendering import download, render, see

PAGE_ITEMS = 25

router = APIRouter()


@router.post("/monitors/{name}/add-to-evals")
def add_to_evals(registry: TheRegistry, monitor: TheMonitor, form: Form) -> Response:
    back, ids = own_page(form.get("next")), list(map(links.name_in, form.getlist("id")))
    if not ids:
        return see(back, "Nothing was added: tick the requests first.")
    return see(back, f"Dataset {add_requests(registry, form.get('dataset', ''), monitor.endpoint_name, ids)}")


@router.get("/datasets")
def all_datasets(request: Request, registry: TheRegistry) -> Response:
    with registry.read() as db:
        return render(request, "datasets", datasets=datasets.all_datasets(db))


@router.get("/datasets/{segment}")
def dataset(request: Request, registry: TheRegistry, segment: str) -> Response:
    name, page = links.name_in(segment), page_number(request.query_params)
    with registry.read() as db:
        items = datasets.items_of(db, name, offset=(page - 1) * PAGE_ITEMS, limit=PAGE_ITEMS + 1)
    more = len(items) > PAGE_ITEMS
    return render(request, "dataset", name=name, items=items[:PAGE_ITEMS], page=page, more=more, formats=FORMATS)


@router.get("/datasets/{segment}/export.{file_format}")
def export(registry: TheRegistry, segment: str, file_format: str) -> Response:
    if file_format not in FORMATS:
        raise HTTPException(404)
    name = links.name_in(segment)
    with registry.read() as db:
        items = datasets.items_of(db, name, spans=True)
    return download([dataset_bytes(items, file_format)], f"{name}.{file_format}", "application/octet-stream")


@router.post("/datasets/{segment}/reference")
def reference(registry: TheRegistry, segment: str, form: Form) -> Response:
    answer = form.get("answer", "").replace("\r\n", "\n")  # as browsers send every line end
    set_reference(registry, links.name_in(segment), links.name_in(form.get("id", "")), answer)
    return see(own_page(form.get("next")), "The reference answer is saved.")


@router.post("/datasets/{segment}/remove")
def remove(registry: TheRegistry, segment: str, form: Form) -> Response:
    remove_items(registry, links.name_in(segment), [links.name_in(form.get("id", ""))])
    return see(own_page(form.get("next")), "The item is removed.")


@router.post("/datasets/{segment}/delete")
def delete(registry: TheRegistry, segment: str) -> Response:
    with registry.write() as db:
        datasets.delete(db, name := links.name_in(segment))
    return see("/datasets", f"The dataset {name} is deleted.")
