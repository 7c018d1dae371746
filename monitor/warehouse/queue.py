"""The rows that wait for a judge: selected, minus assessed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from monitor.sampling import Selection
from monitor.warehouse.engine import literal, scan
from monitor.warehouse.rows import ASSESSMENTS, REQUESTS, Request, request_from_row
from monitor.warehouse.selected import JUDGEABLE, probability
from monitor.warehouse.store import Store

_FIRST_PAGE_ROWS = 64  # small, so that judging starts at once
_PAGE_ROWS = 2048


class Waiting(NamedTuple):
    id_hash: int
    request_id: str
    day: date
    live: bool
    checks: list[str]


@dataclass(frozen=True, slots=True)
class Queue:
    store: Store
    selections: Sequence[Selection]
    checks: Sequence[str]  # only what the monitor still asks for is waited for
    after_version: int  # rows last written up to this version are known to be done

    def with_selections(self, more: Sequence[Selection]) -> "Queue":
        return replace(self, selections=[*self.selections, *more])

    def head(self, limit: int, live_since: datetime) -> list[Waiting]:
        """Live rows first, then day by day from the newest. In key order, so a part done is still a random sample."""
        rows = self.store.select(f"""
            SELECT id_hash, request_id, date, timestamp >= {literal(live_since)} AS live, list(metric)
            FROM ({self._missing()}) GROUP BY id_hash, request_id, date, timestamp
            ORDER BY live DESC, CASE WHEN NOT live THEN date END DESC, id_hash LIMIT {limit}""")
        return list(map(Waiting, *rows.to_pydict().values()))

    def count(self, since: datetime | None = None) -> int:
        recent = f"WHERE timestamp >= {literal(since)}" if since else ""
        return self.store.count(f"SELECT count(DISTINCT id_hash) FROM ({self._missing()}) {recent}")

    def fetch(self, waiting: Sequence[Waiting]) -> Iterator[tuple[Request, list[str]]]:
        """Each waiting row with its missing checks, in order, read a page at a time."""
        files = self.store.requests.files
        for _, same_period in groupby(waiting, key=lambda row: row.live or row.day):
            rest, size = list(same_period), _FIRST_PAGE_ROWS
            while rest:
                page, rest, size = rest[:size], rest[size:], min(size * 4, _PAGE_ROWS)
                days = set(map(attrgetter("day"), page))
                source = scan([f for f in files if f.day in days and f.written_in > self.after_version], REQUESTS)
                rows = self.store.select(
                    f"""SELECT * EXCLUDE (request_raw, trace) FROM {source}
                    WHERE id_hash BETWEEN {page[0].id_hash} AND {page[-1].id_hash} AND id_hash IN (FROM wanted)""",
                    wanted={"id_hash": [row.id_hash for row in page]},
                )
                found = {row["request_id"]: row for row in rows.to_pylist()}
                yield from ((request_from_row(found[row.request_id]), row.checks) for row in page)

    def _missing(self) -> str:
        files = [file for file in self.store.requests.files if file.written_in > self.after_version]
        days = {file.day for file in files}
        assessed = scan([file for file in self.store.assessments.files if file.day in days], ASSESSMENTS)
        chances = {check: probability(self.selections, check) for check in self.checks}
        picked = ", ".join(f"CASE WHEN sampling_key < {p} THEN {literal(check)} END" for check, p in chances.items())
        return f"""
            SELECT * FROM (
                SELECT id_hash, request_id, timestamp, date, revision, unnest([{picked}]::VARCHAR[]) AS metric
                FROM {scan(files, REQUESTS)}
                WHERE written_in > {self.after_version} AND {JUDGEABLE}
                    AND sampling_key < greatest({", ".join(set(chances.values())) or 0})
            ) AS selected
            ANTI JOIN {assessed} AS assessed ON selected.request_id = assessed.request_id
                AND selected.revision = assessed.revision AND lower(selected.metric) = lower(assessed.metric)
            WHERE selected.metric IS NOT NULL"""
