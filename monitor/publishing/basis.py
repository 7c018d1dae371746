"""Everything that a monitor's view depends on, so that the view of an earlier moment can be made again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Self

from monitor.sampling.selection import Selection
from monitor.warehouse.catalog import Snapshot
from monitor.warehouse.engine import literal, scan
from monitor.warehouse.evaluated import REPLY_WAIT, EvaluatedTraces, ViewInputs
from monitor.warehouse.rows import ASSESSMENTS, REQUESTS
from monitor.warehouse.table import DataFile


@dataclass(frozen=True, slots=True)
class Basis:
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
            monitor.judged_through if monitor.judged_revision == monitor.revision else 0,
            awaiting["date"].to_pylist(),
        )

    def view(self, requests: Sequence[DataFile], assessments: Sequence[DataFile], only: str = "true") -> str:
        """The wide view of these files. A request that was replaced since is left out, for a later basis to hold."""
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
