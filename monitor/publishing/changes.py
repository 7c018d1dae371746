"""What a monitor's view depends on at one moment, and the rows in which it differs from an earlier moment's."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from functools import cached_property
from typing import Self

import pyarrow as pa

from monitor.sampling.selection import Selection
from monitor.warehouse.duckdb import literal, quoted, scan, sql_type
from monitor.warehouse.schema import ASSESSMENTS, REQUESTS
from monitor.warehouse.store import Store
from monitor.warehouse.table import DataFile, by_day
from monitor.warehouse.views.catalog import Snapshot
from monitor.warehouse.views.evaluated import REPLY_WAIT, EvaluatedTraces, ViewInputs

PAGE_ROWS = 20_000
PAGE_BYTES = 48 * 2**20
_DERIVED = ("evaluation_status", "status_reason", "response/", "retrieval/")


@dataclass(frozen=True, slots=True)
class ViewState:
    """All that a monitor's view depends on at one moment, from which that moment's rows can be made again."""

    endpoint_name: str
    requests_version: int
    assessments_version: int
    selections: list[Selection]
    selected_through: int
    checks: list[str]
    waiting_reason: str
    row_reasons: dict[int, str]
    taken_at: datetime
    judged_through: int  # no row written up to this version waits for the judge
    days_awaiting_replies: list[date]  # whose rows change with the clock alone

    @classmethod
    def of(cls, snapshot: Snapshot, earlier: Self | None) -> Self:
        inputs, monitor, store = snapshot.inputs, snapshot.monitor, snapshot.store
        files = [
            file
            for file in store.requests.files
            if not earlier or file.written_in > earlier.requests_version or file.day in earlier.days_awaiting_replies
        ]
        awaiting = store.select(f"""
            SELECT DISTINCT date FROM {scan(files, REQUESTS)}
            WHERE NOT has_reply AND error IS NULL AND arrived_at > {literal(inputs.now - REPLY_WAIT)}""")
        return cls(
            monitor.endpoint_name,
            store.requests.version,
            store.assessments.version,
            list(inputs.selections),
            inputs.selected_through,
            list(inputs.current_checks),
            inputs.waiting_reason,
            dict(inputs.row_reasons),
            inputs.now,
            monitor.nothing_waits_through,
            awaiting["date"].to_pylist(),
        )

    def view(self, requests: Sequence[DataFile], assessments: Sequence[DataFile], only: str = "true") -> str:
        """The wide view of these files. A request that was replaced since is left out, for a later state to hold."""
        inputs = ViewInputs(
            self.endpoint_name,
            f"(FROM {scan(requests, REQUESTS)} WHERE written_in <= {self.requests_version} AND {only})",
            f"(FROM {scan(assessments, ASSESSMENTS)} WHERE written_in <= {self.assessments_version} AND {only})",
            self.selections,
            self.selected_through,
            self.checks,
            self.waiting_reason,
            self.row_reasons,
            self.taken_at,
        )
        return f"({EvaluatedTraces(inputs).wide_sql()})"

    def rules_through(self, version: int) -> object:
        """What decides how the requests that had arrived by this version are sampled and shown."""
        covering = [
            replace(selection, last_arrival=min(selection.last_arrival, version))
            for selection in self.selections
            if selection.first_arrival <= version
        ]
        return covering, min(self.selected_through, version), self.checks


class Changes:
    """The rows that differ between two states of a view. With no `before`, and on `whole_days`, that is all rows."""

    def __init__(self, store: Store, before: ViewState | None, after: ViewState, whole_days: Collection[date]) -> None:
        self._store, self._before, self._after, self._whole_days = store, before, after, whole_days
        self._requests, self._assessments = by_day(store.requests.files), by_day(store.assessments.files)

    @cached_property
    def schema(self) -> pa.Schema:
        return self._schema_of(self._after)

    def days(self) -> list[date]:
        """The days that may have changed, the newest first."""
        if self._before is None:
            return sorted(self._requests, reverse=True)
        written = self._store.requests.written_after(self._before.requests_version)
        assessed = self._store.assessments.written_after(self._before.assessments_version)
        days = {*(file.day for file in written + assessed), *self._days_to_compare, *self._whole_days}
        return sorted(days & self._requests.keys(), reverse=True)

    def pages(self, day: date) -> Iterator[pa.Table]:
        """The day's changed rows. A page follows the files, so that each is read once however large the day."""
        files = {file.path: file for file in self._requests[day]}
        changed = self._store.select(f"""
            SELECT filename, list(request_id ORDER BY id_hash) AS ids FROM {scan(self._requests[day], REQUESTS)}
            WHERE {self._is_changed(day)} GROUP BY filename ORDER BY filename""")
        page: dict[DataFile, pa.Array] = {}
        room = 1.0
        for path, listed in zip(changed["filename"].to_pylist(), changed["ids"], strict=True):
            file, ids = files[path], listed.values
            row_share = max(1 / PAGE_ROWS, self._store.requests.unpacked_size(file) / file.rows / PAGE_BYTES)
            most = max(1, int(1 / row_share))
            for start in range(0, len(ids), most):
                part = ids.slice(start, most)
                if page and (file in page or len(part) * row_share > room):
                    yield self._read(day, page)
                    page, room = {}, 1.0
                page[file], room = part, room - len(part) * row_share
        if page:
            yield self._read(day, page)

    def _read(self, day: date, page: dict[DataFile, pa.Array]) -> pa.Table:
        view = self._after.view(list(page), self._assessments.get(day, []), "request_id IN (FROM wanted)")
        return self._store.select(f"FROM {view}", wanted={"request_id": pa.chunked_array(page.values())})

    def _is_changed(self, day: date) -> str:
        before = self._before
        if before is None or day in self._whole_days:
            return "true"
        assessments = self._assessments.get(day, [])
        recent = scan([file for file in assessments if file.written_in > before.assessments_version], ASSESSMENTS)
        ids = f"SELECT request_id FROM {recent} WHERE written_in > {before.assessments_version}"
        if day in self._days_to_compare:
            now, then = (
                f"SELECT request_id, {digest} FROM {state.view(self._requests[day], assessments)}"
                for state, digest in zip((self._after, before), self._digests, strict=True)
            )
            ids += f" UNION ALL SELECT request_id FROM ({now} EXCEPT {then})"
        return f"written_in > {before.requests_version} OR request_id IN ({ids})"

    @cached_property
    def _days_to_compare(self) -> set[date]:
        """The days on which a row may read differently although nothing of it was written."""
        before, after = self._before, self._after
        assert before is not None
        if before.rules_through(before.requests_version) != after.rules_through(before.requests_version):
            return set(self._requests)
        days = set(before.days_awaiting_replies)
        if (before.waiting_reason, before.row_reasons) != (after.waiting_reason, after.row_reasons):
            days |= {file.day for file in self._store.requests.written_after(before.judged_through)}
        return days

    @cached_property
    def _digests(self) -> list[str]:
        """A row's derived columns as one number, after and before. A column that a view lacks counts as NULL."""
        assert self._before is not None
        views = [{c.name.lower(): c for c in schema} for schema in (self.schema, self._schema_of(self._before))]
        derived = {key: column for key, column in (views[0] | views[1]).items() if key.startswith(_DERIVED)}
        cells = [
            [quoted(view[key].name) if key in view else f"NULL::{sql_type(c.type)}" for key, c in derived.items()]
            for view in views
        ]
        return [f"hash({', '.join(row)})" for row in cells]

    def _schema_of(self, state: ViewState) -> pa.Schema:
        return self._store.select(f"FROM {state.view([], [])} LIMIT 0").schema


def rows_by_day(store: Store, state: ViewState, since: date) -> Counter[date]:
    """The number of requests on each day that are stored now and that the view had in this state."""
    counts, version = Counter[date](), state.requests_version
    for file in store.requests.files:
        if file.day >= since and file.written_in <= version:
            counts[file.day] += file.rows
    if mixed := store.requests.written_after(version, since):
        sql = f"SELECT date, count(*) FROM {scan(mixed, REQUESTS)} WHERE arrival <= {version} GROUP BY 1"
        counts.update(dict(store.rows(sql)))
    return counts
