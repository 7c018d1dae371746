"""Giving stored requests the times that a corrected reading of their source gives them.

The source is read the old way and the new way. The two readings are paired row by row, and each stored request is
found among the pairs by its id and its old time. All of it is done in DuckDB, which spills what outgrows its memory.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from monitor.errors import StorageError
from monitor.traces.merge import DERIVED_SUFFIX, MADE_ID
from monitor.traces.model import Trace
from monitor.warehouse.duckdb import literal, open_engine, own_query, scan
from monitor.warehouse.schema import ASSESSMENTS, REQUESTS, TIME
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change, DataFile, Table

_LABEL = "agent-monitor-retiming"
_MEMORY = "256MB"

# Equal rows of a table are told apart by their order in time, and only where both readings have as many of them.
_PAIRS = """
    CREATE TABLE pairs AS
    WITH numbered AS (
        SELECT *, row_number() OVER (alike ORDER BY time) AS number, count(*) OVER alike AS copies
        FROM readings WINDOW alike AS (PARTITION BY corrected, content)
    )
    SELECT coalesce(old.id, new.id) AS id, coalesce(old.request, new.request) AS request, old.has_spans,
        old.time AS was, new.time AS becomes
    FROM (FROM numbered WHERE NOT corrected) AS old
    FULL JOIN (FROM numbered WHERE corrected) AS new USING (content, number, copies)"""

# A table's made ids follow from its times, so after one correction its rows are found only by time and text.
_FATES = f"""
    CREATE TABLE fates AS
    SELECT file, request_id, timestamp, span_count IS NOT NULL AS has_spans,
        coalesce(by_id.found, by_text.found, undated.found, false) AS found,
        coalesce(by_id.becomes, by_text.becomes, undated.becomes) AS becomes
    FROM (
        SELECT hash(filename) AS file, request_id, timestamp, span_count, hash(request) AS text,
            hash(regexp_replace(request_id, {literal(DERIVED_SUFFIX.pattern)}, '')) AS logged_id,
            CASE WHEN regexp_full_match(request_id, {literal(MADE_ID.pattern)}) THEN text END AS text_if_made
        FROM requests
    )
    LEFT JOIN (
        SELECT id, coalesce(was, becomes) AS time, true AS found, min(becomes) AS becomes FROM pairs GROUP BY 1, 2
    ) AS by_id ON by_id.id = logged_id AND by_id.time = timestamp
    LEFT JOIN (
        SELECT request, was, true AS found, min(becomes) AS becomes FROM pairs GROUP BY 1, 2
    ) AS by_text ON by_text.request = text_if_made AND by_text.was = timestamp
    LEFT JOIN (
        SELECT id, request, true AS found, min(becomes) AS becomes FROM pairs
        WHERE was IS NULL AND becomes IS NOT NULL GROUP BY 1, 2
    ) AS undated ON undated.id = logged_id AND undated.request = text"""


@dataclass(frozen=True, slots=True)
class RetimingPlan:
    """How many stored requests a correction of times would settle, move, lose or leave unknown."""

    settled: int  # whose corrected time is known
    moving: int
    lost: int  # that the old reading gives, and the new one does not, or only in the future
    unknown: int  # that the source does not hold, and that may have come from it
    a_lost_id: str | None


class Retiming:
    def __init__(self, db: duckdb.DuckDBPyConnection, store: Store) -> None:
        self._db, self._requests = db, store.requests
        db.execute(f"CREATE VIEW requests AS SELECT *, filename FROM {scan(store.requests.stored_files, REQUESTS)}")
        db.execute("""
            CREATE TABLE readings (
                corrected BOOLEAN, content BIGINT, id UBIGINT, request UBIGINT, time TIMESTAMPTZ, has_spans BOOLEAN
            )""")

    def add(self, rows: Sequence[tuple[int, Trace]], *, corrected: bool) -> None:
        """Add rows of one reading, each with a hash of its content that is the same in the other reading."""
        traces = [trace for _, trace in rows]
        page = {
            "content": pa.array([content for content, _ in rows], pa.int64()),
            "id": pa.array([trace.request_id for trace in traces], pa.string()),
            "request": pa.array([trace.request for trace in traces], pa.string()),
            "time": pa.array([trace.timestamp for trace in traces], TIME),
            "has_spans": pa.array([trace.span_count is not None for trace in traces], pa.bool_()),
        }
        self._db.register("page", pa.table(page))
        self._db.execute(
            f"INSERT INTO readings SELECT {corrected}, content, hash(id), hash(request), time, has_spans FROM page"
        )

    def plan(self, zones: tuple[str, str] | None, latest: datetime) -> RetimingPlan:
        """Find each stored request's new time. `zones` are the old and new time zone, if nothing else has changed."""
        self._db.execute(_PAIRS).execute(_FATES)
        if zones:
            self._infer(*zones)
        lost = f"(found AND becomes IS NULL) OR (becomes > timestamp AND becomes > {literal(latest)})"
        figures = self._db.sql(f"""
            SELECT count(becomes), count(*) FILTER (becomes != timestamp), count(*) FILTER ({lost}),
                count(*) FILTER (becomes IS NULL AND NOT has_spans), min(request_id) FILTER ({lost})
            FROM fates""").fetchall()
        return RetimingPlan(*figures[0])

    def move_requests(self, fence: Callable[[], None]) -> None:
        """Move the requests in one commit, since a second would shift a row twice. `follow_requests` must come next."""
        _move(self._db, self._requests, "SELECT file, request_id, becomes FROM fates WHERE becomes != timestamp", fence)

    def _infer(self, old_zone: str, new_zone: str) -> None:
        """Rezone the stored rows that the source has dropped, if none of the times that it still has names a zone.

        A row with spans may have come by OTLP, and stays.
        """
        self._db.execute(f"CREATE MACRO rezoned(t) AS timezone({literal(new_zone)}, timezone({literal(old_zone)}, t))")
        self._db.execute("""
            UPDATE fates SET becomes = rezoned(timestamp)
            WHERE becomes IS NULL AND (found OR NOT has_spans)
                AND EXISTS (FROM pairs WHERE was != pairs.becomes)
                AND NOT EXISTS (FROM pairs WHERE was = pairs.becomes AND was != rezoned(was) AND NOT pairs.has_spans)
        """)


@contextmanager
def bounded_engine(home: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    with own_query(), open_engine(home) as db:
        yield db.execute(f"SET memory_limit = '{_MEMORY}'; SET threads = 2; SET preserve_insertion_order = false")


def has_moved(store: Store, after_version: int) -> bool:
    return (store.requests.version_labelled(_LABEL) or 0) > after_version


def follow_requests(db: duckdb.DuckDBPyConnection, store: Store, fence: Callable[[], None]) -> None:
    """Give each assessment its request's time, by which the two are joined. It is safe to repeat."""
    astray = f"""
        SELECT DISTINCT hash(a.filename) AS file, request_id, r.timestamp AS becomes
        FROM {scan(store.assessments.stored_files, ASSESSMENTS)} AS a
        JOIN {scan(store.requests.stored_files, REQUESTS)} AS r USING (request_id) WHERE a.timestamp != r.timestamp"""
    _move(db, store.assessments, astray, fence)


def _move(db: duckdb.DuckDBPyConnection, table: Table, moves: str, fence: Callable[[], None]) -> None:
    """Rewrite rows, a file at a time. `moves` selects the hash of a file's path, a request's id and its new time."""
    db.execute(f"CREATE OR REPLACE TABLE moves AS FROM ({moves}) ORDER BY file")
    db.register("stored", pa.table({"path": pa.array([file.path for file in table.stored_files], pa.string())}))
    affected = "SELECT path, hash(path) AS file FROM stored WHERE file IN (SELECT file FROM moves)"
    numbers = dict(db.sql(affected).fetchall())
    files = [file for file in table.stored_files if file.path in numbers]

    def parts(file: DataFile) -> Iterator[tuple[date, pa.Table]]:
        rows, own = table.read(file), db.sql(f"FROM moves WHERE file = {numbers[file.path]}::UBIGINT").to_arrow_table()
        new_times = own["becomes"].take(pc.index_in(rows["request_id"], own["request_id"])).cast(TIME)
        times = pc.coalesce(new_times, rows["timestamp"])
        rows = rows.set_column(rows.schema.get_field_index("timestamp"), "timestamp", times)
        days = times.cast(pa.date32())
        for day in pc.unique(days):
            yield day.as_py(), rows.filter(pc.equal(days, day))

    def plan() -> Change:
        if not set(files) <= set(table.stored_files):
            raise StorageError(f"{table.folder} changed while its rows were moved; the next run moves them.")
        return Change((part for file in files for part in parts(file)), files, label=_LABEL)

    table.commit(plan, fence)
