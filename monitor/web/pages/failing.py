"""What is failing: a monitor's failures by topic."""

from fastapi import APIRouter, Request, Response

from monitor.errors import MonitorError
from monitor.warehouse.evaluated import OVERALL
from monitor.web.data.series import metrics_of
from monitor.web.data.topics import failures_of, topics_of
from monitor.web.data.window import window_of
from monitor.web.formats import metric_title
from monitor.web.inputs import TheReader, checked_filters, dataset_names, frame
from monitor.web.rendering import render

router = APIRouter()


@router.get("/monitors/{name}/failing")
def failing(request: Request, reader: TheReader) -> Response:
    params = request.query_params
    window, metric = window_of(params, reader.days), checked_filters(params, reader).metric or OVERALL
    failures = failures_of(reader, window, metric)
    try:
        topics, problem = topics_of(failures), None
    except MonitorError as error:
        topics, problem = [], str(error)
    return render(
        request,
        "failing",
        **frame(reader),
        window=window,
        datasets=dataset_names(reader.registry),
        metric=metric,
        metrics={each: metric_title(each) for each in metrics_of(reader.monitor)},
        rows=failures.rows,
        total=failures.total,
        topics=topics,
        problem=problem,
    )
