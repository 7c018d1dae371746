"""The rows that wait for a judge: selected, minus assessed."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple, Self

import pyarrow as pa

from monitor.judges.base import Task
from monitor.metrics.verdicts import Check
from monitor.privacy.redact import Redactor
from monitor.sampling.selection import Selection
from monitor.warehouse.duckdb import literal, scan
from monitor.warehouse.schema import ASSESSMENTS, REQUESTS, StoredRequest, request_from_row
from monitor.warehouse.store import Store
from monitor.warehouse.table import DataFile
from monitor.warehouse.views.selected import bearing_on, unassessed_sql

_FIRST_PAGE_ROWS = 64  # small, so that judging starts at once
_PAGE_ROWS = 2048


class Waiting(NamedTuple):
    """A row of the queue, without its text, which is read only when its turn comes."""

    id_hash: int
    request_id: str
    timestamp: datetime
    period: date | None  # within one, rows come in key order
    checks: list[str]


@dataclass(frozen=True, slots=True)
class Queue:
    store: Store
    selections: Sequence[Selection]
    checks: Mapping[str, Check]  # only what is still asked for is waited for
    after_version: int  # rows last written up to this version are known to be done
    since: datetime | None = None
    only: Collection[int] | None = None  # id hashes
    without: Collection[int] = ()
    redactor: Redactor | None = None  # for rows that were stored before `redact` was set
    with_expired: bool = False

    def of_batch(self, id_hashes: Collection[int], check_sets: Iterable[Sequence[Check]]) -> Self:
        """The rows that a batch can answer.

        Its answers are paid for, so they are kept also where a backfill was cancelled or a metric removed since, and
        for rows that have expired: a wrong clock may be why.
        """
        reopened = [replace(s, rate=s.wanted_rate, status="open") for s in self.selections if s.status == "cancelled"]
        checks = {check.key: check for checks in check_sets for check in checks} | dict(self.checks)
        queue = self.with_selections(reopened)
        return replace(queue, checks=checks, only=id_hashes, with_expired=True, after_version=0)

    def with_selections(self, more: Sequence[Selection]) -> Self:
        return replace(self, selections=[*self.selections, *more])

    def live(self, since: datetime) -> Self:
        """The recent rows of the monitor's own sample. What a backfill adds is backlog, however recent."""
        return replace(self, selections=[s for s in self.selections if not s.is_backfill], since=since)

    def head(self, limit: int) -> list[Waiting]:
        """The first rows: by day from the newest, live rows as one day; then by key, so any part is a random sample."""
        rows = self._select(f"""
            SELECT id_hash, request_id, timestamp, {"NULL" if self.since else "date"} AS period, list(metric)
            FROM ({self._missing()}) GROUP BY id_hash, request_id, date, timestamp
            ORDER BY period DESC, id_hash LIMIT {limit}""")
        return list(map(Waiting, *rows.to_pydict().values()))

    def count(self) -> int:
        return int(self._select(f"SELECT count(DISTINCT id_hash) FROM ({self._missing()})")[0][0].as_py())

    def tasks(self, waiting: Sequence[Waiting]) -> Iterator[Task[StoredRequest]]:
        """Each waiting row with its missing checks, in order, read a page at a time."""
        files = self._files()
        unread = "" if any(check.reads_spans for check in self.checks.values()) else "EXCLUDE (request_raw, trace)"
        for _, same_period in groupby(waiting, key=attrgetter("period")):
            rest, size = sorted(same_period), _FIRST_PAGE_ROWS
            while rest:
                page, rest, size = rest[:size], rest[size:], min(size * 4, _PAGE_ROWS)
                days = {row.timestamp.date() for row in page}
                rows = self.store.select(
                    f"""SELECT * {unread} FROM {scan([file for file in files if file.day in days], REQUESTS)}
                    WHERE id_hash BETWEEN {page[0].id_hash} AND {page[-1].id_hash} AND id_hash IN (FROM wanted)""",
                    wanted={"id_hash": [row.id_hash for row in page]},
                )
                found = {row["request_id"]: row for row in rows.to_pylist()}
                for row in page:
                    request = request_from_row(found[row.request_id])
                    trace = self.redactor.trace(request.trace) if self.redactor else request.trace
                    yield Task(trace, [c for key, c in self.checks.items() if key in row.checks], tag=request)

    def _files(self) -> list[DataFile]:
        first_day = self.since.date() if self.since else date.min
        files = self.store.requests.stored_files if self.with_expired else self.store.requests.files
        return [f for f in files if f.written_in > self.after_version and f.day >= first_day]

    def _select(self, sql: str) -> pa.Table:
        lists = {"only_these": self.only or (), "not_these": self.without}
        return self.store.select(sql, **{name: {"h": pa.array(list(ids), pa.int64())} for name, ids in lists.items()})

    def _missing(self) -> str:
        files = self._files()
        days = {file.day for file in files}
        assessed = scan([file for file in self.store.assessments.stored_files if file.day in days], ASSESSMENTS)
        selections = bearing_on([s for s in self.selections if s.is_open], files)
        conditions = {
            f"written_in > {self.after_version}": True,
            f"timestamp >= {literal(self.since or '')}": self.since,
            "id_hash IN (FROM only_these)": self.only is not None,
            "id_hash NOT IN (FROM not_these)": self.without,
        }
        where = " AND ".join(condition for condition, applies in conditions.items() if applies)
        requests = f"(FROM {scan(files, REQUESTS)} WHERE {where})"
        return unassessed_sql(requests, assessed, selections, self.checks)
