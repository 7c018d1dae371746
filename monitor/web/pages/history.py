"""A monitor's alerts with their history, and its runs with the rows that they set aside."""

from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter, Request, Response

from monitor.alerts.overview import overview
from monitor.api.status import status_of
from monitor.registry.schema import alert_events, runs, set_aside
from monitor.warehouse.reader import Reader, Row
from monitor.web.inputs import TheReader, frame, page_number
from monitor.web.rendering import render

PAGE_ROWS = 20

router = APIRouter()


@router.get("/monitors/{name}/alerts")
def alerts_page(request: Request, reader: TheReader) -> Response:
    page = page_number(request.query_params)
    events, more = _page_from(reader, alert_events, page, alert_events.c.id.desc())
    rules = overview(reader.registry, reader.monitor)
    return render(request, "alerts", **frame(reader), rules=rules, events=events, page=page, more=more)


@router.get("/monitors/{name}/runs")
def runs_page(request: Request, reader: TheReader) -> Response:
    page, aside_page = page_number(request.query_params), page_number(request.query_params, "aside")
    shown, more = _page_from(reader, runs, page, runs.c.id.desc())
    newest_first = set_aside.c.set_aside_at.desc(), set_aside.c.file, set_aside.c.line, set_aside.c.digest
    aside, more_aside = _page_from(reader, set_aside, aside_page, *newest_first)
    return render(
        request,
        "runs",
        **frame(reader),
        status=status_of(reader.registry, reader.monitor),
        runs=shown,
        page=page,
        more=more,
        set_aside=aside,
        aside_page=aside_page,
        more_aside=more_aside,
    )


def _page_from(reader: Reader, table: sa.Table, page: int, *order: sa.ColumnElement[Any]) -> tuple[list[Row], bool]:
    """One page of the monitor's rows in a table of the registry, and whether there are more."""
    own = table.select().where(reader.snapshot.unexpired(table)).order_by(*order)
    with reader.registry.read() as db:
        rows = db.execute(own.offset((page - 1) * PAGE_ROWS).limit(PAGE_ROWS + 1)).mappings().all()
    return [dict(row) for row in rows[:PAGE_ROWS]], len(rows) > PAGE_ROWS
