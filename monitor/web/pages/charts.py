"""A monitor's charts."""

from fastapi import APIRouter, Request, Response

from monitor.api.status import status_of
from monitor.web.data import series
from monitor.web.data.alerts import alarms, firings
from monitor.web.data.window import window_of
from monitor.web.inputs import TheReader, frame
from monitor.web.plots import Mark, Plots
from monitor.web.rendering import render

MOST_MARKS = 20  # of each kind, the latest
MOST_VERSIONS = 10
MOST_ERROR_KINDS = 5

router = APIRouter()


@router.get("/monitors/{name}")
def charts(request: Request, reader: TheReader) -> Response:
    registry, monitor, window = reader.registry, reader.monitor, window_of(request.query_params, reader.days)
    traffic = series.traffic(reader, window)
    marks = [
        Mark.at("version", row["started"], row["app_version"], "came back" if row["returned"] else "began to serve")
        for row in reader.rows("version_changes", window, most=MOST_MARKS)
    ]
    marks += [Mark.at("alert", time, name, "fired") for time, name in firings(reader, window, MOST_MARKS)]
    return render(
        request,
        "charts",
        **frame(reader),
        window=window,
        alarms=alarms(registry, [monitor]),
        problems=status_of(registry, monitor).problems,
        traffic=traffic,
        quality=series.quality(reader, window),
        versions=reader.rows("versions", window, most=MOST_VERSIONS),
        error_kinds=reader.rows("error_kinds", window, most=MOST_ERROR_KINDS) if traffic.total["errors"] else [],
        plots=Plots(monitor.endpoint_name, window, marks),
    )
