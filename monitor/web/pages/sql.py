"""The SQL box."""

from fastapi import APIRouter, Request, Response

from monitor import links
from monitor.errors import QueryError
from monitor.spreadsheet import csv_lines
from monitor.web.access import from_another_site
from monitor.web.data import sql_box
from monitor.web.inputs import TheRegistry
from monitor.web.rendering import download, render, see

SHOWN_ROWS = 500
EXPORTED_ROWS = 100_000

router = APIRouter()


@router.get("/sql")
def sql_page(request: Request, registry: TheRegistry, sql: str = "") -> Response:
    result, problem = None, None
    if sql.strip() and from_another_site(request):
        problem = "This query came by a link from another site. Read it, then press Run."
    elif sql.strip():
        try:
            result = sql_box.run(registry, sql, SHOWN_ROWS)
        except QueryError as error:
            problem = str(error)
    return render(
        request,
        "sql",
        sql=sql,
        result=result,
        problem=problem,
        tables=sql_box.table_names(registry),
        examples=sql_box.EXAMPLES,
        seconds=sql_box.SECONDS,
        longest=sql_box.LONGEST_QUERY,
    )


@router.get("/sql.csv")
def sql_export(request: Request, registry: TheRegistry, sql: str = "") -> Response:
    if from_another_site(request) or not sql.strip():
        return see(links.with_query("/sql", sql=sql))
    result = sql_box.run(registry, sql, EXPORTED_ROWS)
    if result.more:
        raise QueryError(f"The result has more than {EXPORTED_ROWS:,} rows; export them from Logs, or `monitor sql`.")
    return download(["".join(csv_lines(result.columns, result.rows))], "query.csv", "text/csv")
