"""A monitor's charts."""

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response

from monitor.alerts.states import State
from monitor.api.status import status_of
from monitor.registry.schema import alert_events as events
from monitor.warehouse.reader import Reader
from monitor.web import series
from monitor.web.inputs import TheReader, alarms, frame
from monitor.web.plots import Marker, Plots
from monitor.web.rendering import render
from monitor.web.window import Window, window_of

MOST_MARKERS = 20  # of each kind, the latest
MOST_VERSIONS = 10
MOST_ERROR_KINDS = 5
_VERSIONS = f"""
    SELECT app_version, min(timestamp) AS first_seen, max(timestamp) AS last_seen, count(*) AS requests,
        count(error) AS errors, quantile_cont(execution_time_ms, 0.95) AS p95
    FROM requests WHERE app_version IS NOT NULL
    GROUP BY app_version ORDER BY last_seen DESC, app_version LIMIT {MOST_VERSIONS}"""
_ERROR_KINDS = f"""
    SELECT left(error, 200) AS error, count(*) AS requests FROM requests WHERE requests.error IS NOT NULL
    GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {MOST_ERROR_KINDS}"""

router = APIRouter()


@router.get("/monitors/{name}")
def charts(request: Request, reader: TheReader) -> Response:
    registry, monitor, window = reader.registry, reader.monitor, window_of(request.query_params, reader.days)
    traffic = series.traffic(reader, window)
    markers = [*_version_markers(reader, window), *_alert_markers(reader, window)]
    return render(
        request,
        "charts",
        **frame(reader),
        window=window,
        alarms=alarms(registry, [monitor]),
        problems=status_of(registry, monitor).problems,
        traffic=traffic,
        quality=series.quality(reader, window),
        versions=reader.rows(_VERSIONS, window),
        error_kinds=reader.rows(_ERROR_KINDS, window) if traffic.total["errors"] else [],
        plots=Plots(monitor.endpoint_name, window, markers),
    )


def _version_markers(reader: Reader, window: Window) -> list[Marker]:
    """When a version began to serve, or came back after a whole bar of traffic without it, as in a rollback."""
    sql = f"""
        SELECT app_version, started, previous_turn IS NOT NULL AS returned FROM (
            SELECT *, lag(turn) OVER (PARTITION BY app_version ORDER BY turn) AS previous_turn FROM (
                SELECT app_version, min(timestamp) AS started, {window.bar_sql} AS bar,
                    dense_rank() OVER (ORDER BY bar) AS turn, min(min(timestamp)) OVER () AS earliest
                FROM requests WHERE app_version IS NOT NULL GROUP BY app_version, bar
            )
        ) WHERE started > earliest AND (previous_turn IS NULL OR previous_turn < turn - 1)
        ORDER BY returned, started DESC LIMIT {MOST_MARKERS}"""
    return [
        Marker.at("version", row["started"], row["app_version"], "came back" if row["returned"] else "began to serve")
        for row in reader.rows(sql, window)
    ]


def _alert_markers(reader: Reader, window: Window) -> list[Marker]:
    """When an alert began to fire."""
    began = (events.c.state == State.TRIGGERED.value) & (events.c.previous_state != State.TRIGGERED.value)
    within = (events.c.time >= window.since) & (events.c.time < window.until)
    select = sa.select(events.c.time, events.c.alert).where(events.c.monitor_id == reader.monitor.id, began, within)
    with reader.registry.read() as db:
        latest = db.execute(select.order_by(events.c.id.desc()).limit(MOST_MARKERS))
        return [Marker.at("alert", row.time, row.alert, "fired") for row in latest]
