"""The list of a monitor's requests, and its export."""

from itertools import chain

from fastapi import APIRouter, HTTPException, Request, Response

from monitor.web.data import exports
from monitor.web.data.filters import STATUSES
from monitor.web.data.logs import page_of, parse_key
from monitor.web.data.reader import Reader
from monitor.web.data.series import metrics_of
from monitor.web.data.window import window_of
from monitor.web.formats import metric_title
from monitor.web.inputs import TheReader, checked_filters, dataset_names, frame
from monitor.web.rendering import download, render

MOST_VERSIONS = 100

router = APIRouter()


@router.get("/monitors/{name}/logs")
def logs(request: Request, reader: TheReader) -> Response:
    params = request.query_params
    window, filters = window_of(params, reader.days), checked_filters(params, reader)
    versions = [row["app_version"] for row in reader.rows("version_names", window, most=MOST_VERSIONS)]
    return render(
        request,
        "logs",
        **frame(reader),
        window=window,
        datasets=dataset_names(reader.registry),
        filters=filters,
        page=page_of(reader, window, filters, parse_key(params.get("before")), parse_key(params.get("after"))),
        metrics={metric: metric_title(metric) for metric in metrics_of(reader.monitor)},
        statuses=STATUSES,
        versions={version: version for version in versions},
    )


@router.get("/monitors/{name}/export.{file_format}")
def export(request: Request, reader: TheReader, file_format: str) -> Response:
    if file_format not in exports.MEDIA_TYPES:
        raise HTTPException(404)
    monitor, params = reader.monitor, request.query_params
    lasting = Reader(reader.registry, monitor)  # the download outlives this function
    pieces = exports.export(lasting, window_of(params, lasting.days), checked_filters(params, reader), file_format)
    first = next(pieces, "")  # now, while a failure can still be an error page
    return download(chain([first], pieces), f"{monitor.view_name}.{file_format}", exports.MEDIA_TYPES[file_format])
