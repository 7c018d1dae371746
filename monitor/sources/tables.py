"""What database tables and Delta tables have in common: fixed columns, and rows that can be rewritten."""

from collections.abc import Sequence
from typing import Any

from monitor.errors import Cause, SourceError
from monitor.sources.row_parser import MadeIds
from monitor.traces.cells.jsontext import clean
from monitor.traces.model import Trace
from monitor.traces.rows.reader import RowReader

CONTENT = frozenset({"request", "response", "trace"})


class UnknownColumnsError(SourceError):
    cause = Cause("source", "No column of the source is recognised as a request or a response; set source.columns.")

    def __init__(self, names: Sequence[str]) -> None:
        self.columns = listed(names)
        super().__init__(
            f"no column was recognised as request, response or trace among: {self.columns}; "
            "name yours in the source's `columns`"
        )


def recognised(reader: RowReader, names: Sequence[str]) -> dict[str, str]:
    known = reader.recognise(names)
    if not CONTENT & known.keys():
        raise UnknownColumnsError(names)
    for ours, theirs in reader.unfound(dict.fromkeys(names)).items():
        if ours not in known:
            raise SourceError(f"source.columns.{ours} names {theirs!r}, which is not among: {listed(names)}")
    return known


def listed(names: Sequence[str]) -> str:
    return clean(", ".join(name[:60] for name in names[:40])) + (", …" if len(names) > 40 else "")


class TableIds(MadeIds):
    """From what was read of a row, so that a column added or renamed later does not make every row a new one."""

    def __init__(self, telling_column: str | None = None) -> None:
        super().__init__(first_row="table")
        self._telling_column = telling_column

    def want(self, trace: Trace, row: Any) -> None:
        content = (trace.timestamp, trace.request_raw, trace.response, trace.error, trace.session_id)
        super().want(trace, (*content, row.get(self._telling_column)))
