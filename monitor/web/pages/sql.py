"""The SQL box, which runs the queries that people type under limits on time and access."""

from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from fastapi import APIRouter, Request, Response

from monitor.alerts.sql_rule import readable
from monitor.common import clock, links
from monitor.errors import QueryError
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.traces.cells.spreadsheet import csv_lines
from monitor.warehouse.sandbox import guarded_query
from monitor.warehouse.views.catalog import SHARED_VIEWS
from monitor.web.access import from_another_site
from monitor.web.inputs import TheRegistry
from monitor.web.rendering import download, render, see

SHOWN_ROWS = 500
EXPORTED_ROWS = 100_000
SECONDS = 10
LONGEST_QUERY = 5000  # it travels in the address
EXAMPLES = {
    "Pass rates by version": (
        "select endpoint_name, app_version, metric, count(rating) as rated,\n"
        "    unnest(weighted_rate(outcome, rating, sample_probability))\n"
        "from verdicts\ngroup by 1, 2, 3\norder by 1, 3, 2"
    ),
    "The latest failures, and why": (
        'select timestamp, endpoint_name, request, "response/overall_assessment/rationale" as why\n'
        "from evaluated_traces\nwhere \"response/overall_assessment/rating\" = 'no'\norder by timestamp desc\nlimit 20"
    ),
    "Latency and cost by day": (
        "select endpoint_name, date, count(*) as requests,\n"
        "    quantile_cont(execution_time_ms, 0.95) as p95_ms, sum(cost_usd) as cost_usd\n"
        "from evaluated_traces\nwhere timestamp between $now - interval 14 days and $now\ngroup by 1, 2\norder by 1, 2"
    ),
    "Where people disagree with the judge": (
        "select endpoint_name, request_id, metric, f.rating as person, v.rating as judge, comment\n"
        "from feedback f join verdicts v using (endpoint_name, request_id, metric)\nwhere f.rating != v.rating"
    ),
}

router = APIRouter()


@router.get("/sql")
def sql_page(request: Request, registry: TheRegistry, sql: str = "") -> Response:
    with registry.read() as db:
        scope = monitors.all_monitors(db, with_deleted=True)
    result, problem = None, None
    if sql.strip() and from_another_site(request):
        problem = "This query came by a link from another site. Read it, then press Run."
    elif sql.strip():
        try:
            result = _run(registry, sql, SHOWN_ROWS)
        except QueryError as error:
            problem = str(error)
    return render(
        request,
        "sql",
        sql=sql,
        result=result,
        problem=problem,
        tables=[*SHARED_VIEWS, *(monitor.view_name for monitor in scope)],
        examples=EXAMPLES,
        seconds=SECONDS,
        longest=LONGEST_QUERY,
    )


@router.get("/sql.csv")
def sql_export(request: Request, registry: TheRegistry, sql: str = "") -> Response:
    if from_another_site(request) or not sql.strip():
        return see(links.with_query("/sql", sql=sql))
    result = _run(registry, sql, EXPORTED_ROWS)
    if result.more:
        raise QueryError(f"The result has more than {EXPORTED_ROWS:,} rows; export them from Logs, or `monitor sql`.")
    return download(["".join(csv_lines(result.columns, result.rows))], "query.csv", "text/csv")


@dataclass(frozen=True, slots=True)
class QueryResult:
    columns: list[str]
    numeric: list[bool]
    rows: list[tuple[Any, ...]]
    more: bool  # whether rows were left out


def _run(registry: Registry, sql: str, most_rows: int) -> QueryResult:
    if len(sql) > LONGEST_QUERY:
        raise QueryError(f"The query is longer than {LONGEST_QUERY:,} characters; `monitor sql` takes any length.")
    with registry.read() as db:
        scope = monitors.all_monitors(db, with_deleted=True)
    table = guarded_query(registry, scope, sql, clock.now(), most_rows + 1, seconds=SECONDS)
    columns = [_values(table.slice(0, most_rows), number) for number in range(table.num_columns)]
    numeric = [
        any(test(column.type) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal))
        for column in table.columns
    ]
    return QueryResult(table.column_names, numeric, list(zip(*columns, strict=True)), table.num_rows > most_rows)


def _values(table: pa.Table, number: int) -> list[Any]:
    try:
        return list(map(readable, table.column(number).to_pylist()))
    except (OverflowError, ValueError, pa.ArrowException):  # such as the date 'infinity'
        name = table.column_names[number]
        raise QueryError(f"The column {name!r:.60} holds a value that cannot be shown; cast it to VARCHAR.") from None
