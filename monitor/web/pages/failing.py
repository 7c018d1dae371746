"""What is failing: a monitor's failures by topic."""

from fastapi import APIRouter, Request, Response

from monitor.errors import MonitorError
from monitor.warehouse.evaluated import OVERALL
from monitor.web.data.filters import filters_of
from monitor.web.data.series import metrics_of
from monitor.web.data.topics import failures, topics_of
from monitor.web.data.window import window_of
from monitor.web.formats import metric_title
from monitor.web.inputs import TheReader, frame
from monitor.web.rendering import render

router = APIRouter()


@router.get("/monitors/{name}/failing")
def failing(request: Request, reader: TheReader) -> Response:
    window, metric = window_of(request.query_params, reader.days), filters_of(request.query_params).metric or OVERALL
    rows, total = failures(reader, window, metric)
    try:
        topics, problem = topics_of(rows, window) if rows else [], None
    except MonitorError as error:
        topics, problem = [], str(error)
    return render(
        request,
        "failing",
        **frame(reader),
        window=window,
        metric=metric,
        metrics={each: metric_title(each) for each in metrics_of(reader.monitor)},
        rows=rows,
        total=total,
        topics=topics,
        problem=problem,
    )
