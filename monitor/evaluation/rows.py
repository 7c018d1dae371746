"""Rows of a file or a table as items, and items as rows."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from functools import lru_cache
from typing import Any, NamedTuple

from monitor.errors import BadRowError, ConfigError
from monitor.registry.items import Item
from monitor.traces.cells.jsontext import as_list, as_text, clean, decoded, dicts_in, shown
from monitor.traces.cells.values import read_id
from monitor.traces.model import ToolCall, Trace
from monitor.traces.payloads.conversation import history_of
from monitor.traces.payloads.messages import Message, read_messages
from monitor.traces.rows.columns import COLUMN_NAMES, column_named
from monitor.traces.rows.reader import RowReader
from monitor.traces.usage import Prices

MOST_ITEMS = 100_000
TOO_MANY_ITEMS = f"At most {MOST_ITEMS:,} items can be taken at once; take a sample, or split them."
LONGEST_ID = 500
# The earliest wins. Beside one of the others, `answer` is what the app said.
_REFERENCES = (
    *("reference", "reference_answer", "ground_truth", "expected_answer", "expected_response", "expected_output"),
    *("correct_answer", "gold_answer", "ideal_answer", "ground_truth_answer", "expected", "ideal", "answer"),
)
_MEASURES = ("error", "execution_time_ms", "model", "input_tokens", "output_tokens", "cost_usd")


class _ItemColumns(NamedTuple):
    id: str | None
    reference: str | None
    history: str | None


def reference_column(names: Sequence[str]) -> str | None:
    return next(filter(None, (column_named(names, name) for name in _REFERENCES)), None)


def read_words(value: Any) -> str | None:
    """Only a blank is missing: "None" and "N/A" are fair answers to a question."""
    return as_text(value).strip() or None


class _ItemReader(RowReader):
    def recognise(self, names: Iterable[str]) -> dict[str, str]:
        """With the reference, so that a file with two such columns is refused."""
        reference = reference_column(names := list(names))
        return super().recognise(names) | ({"reference": reference} if reference else {})


def row_reader(prices: Prices) -> RowReader:
    """A reader of items' rows. It ignores times, so that a column of dates is never a reason to refuse one."""
    return _ItemReader({"timestamp": None}, prices=prices)


def items_from(rows: Iterable[tuple[str, Any]], reader: RowReader) -> list[Item]:
    """Each row comes with its place, for messages. One bad row refuses all: a score must cover what was given."""
    items: list[Item] = []
    places: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    for place, row in rows:
        if len(items) == MOST_ITEMS:
            raise ConfigError(TOO_MANY_ITEMS)
        try:
            item = _item_from(row, reader)
        except BadRowError as error:
            raise ConfigError(f"{place}: {error}.") from None
        if not item.id:  # from its words, so that it is the same item wherever it stands in the file
            item.id = hashlib.sha256(repr((item.question, item.trace.history)).encode()).hexdigest()[:10]
            repeats[item.id] += 1
            item.id += f"-{repeats[item.id]}" if repeats[item.id] > 1 else ""
        if item.id in places:
            raise ConfigError(f"{place}: the id {shown(item.id)} was already used ({places[item.id]}).")
        places[item.id] = place
        items.append(item)
    return items


def _item_from(row: Any, reader: RowReader) -> Item:
    if isinstance(row, BadRowError):
        raise row
    row = {"question": row} if isinstance(row, str) else row
    if not isinstance(row, Mapping):
        raise BadRowError(f"expected a question, or an object with one, not {row!r:.60}")
    layout = _item_columns(tuple(row))
    cells = {name: cell for name, cell in row.items() if name != layout.reference}
    if not cells.get("trace"):  # an empty cell would hide the steps of a workflow_output.json
        cells.pop("trace", None)
    try:
        trace = reader.read(cells)
    except BadRowError:
        found = reader.recognise(cells)
        if any(read_words(cells.get(found.get(ours))) for ours in ("request", "trace")):
            raise
        trace = Trace()  # the missing question is the fault to name
    if not (trace.request or "").strip():
        raise BadRowError(_no_question(row))
    if layout.history and (earlier := read_messages(decoded(row[layout.history]))):
        trace.history = history_of([*earlier, Message("user", trace.request or "")])
    _add_tools(trace, row)
    item_id = read_id(row[layout.id]) if layout.id else trace.request_id
    if item_id and len(item_id) > LONGEST_ID:
        raise BadRowError(f"the id is longer than {LONGEST_ID} characters")
    endpoint_name = as_text(row.get("endpoint_name")) or None
    request_id = read_id(row.get("request_id")) if endpoint_name else None
    reference = read_words(row[layout.reference]) if layout.reference else None
    return Item(item_id or "", trace.request or "", reference, trace, endpoint_name, request_id, trace.session_id)


@lru_cache(maxsize=64)
def _item_columns(columns: tuple[Any, ...]) -> _ItemColumns:
    names = [name for name in columns if isinstance(name, str)]
    item_id = column_named(names, "id") or column_named(names, "item_id", "question_id")
    return _ItemColumns(item_id, reference_column(names), column_named(names, "history", "chat_history"))


def _no_question(columns: Iterable[Any]) -> str:
    names = [clean(as_text(name)) for name in columns]
    if column_named(names, *COLUMN_NAMES["request"]):
        return "the question is empty"
    return f"no column is named question among: {', '.join(name[:60] for name in names[:40]) or '(none)'}"


def _add_tools(trace: Trace, row: Mapping[str, Any]) -> None:
    if calls := [call for call in dicts_in(decoded(row.get("tool_calls"))) if call.get("name")]:
        trace.tool_calls = [ToolCall(as_text(call["name"]), as_text(call.get("arguments"))) for call in calls]
    if results := as_list(decoded(row.get("tool_results"))):
        trace.tool_results = list(map(as_text, results))


def row_of(item: Item) -> dict[str, Any]:
    """What `items_from` reads back. Beyond the first three, a cell is None if it has nothing to say."""
    trace = item.trace
    return {
        "id": item.id,
        "question": item.question,
        "answer": item.answer,
        "generated_answer": trace.response,
        "retrieved_context": [{"content": c.content, "doc_uri": c.doc_uri} for c in trace.chunks] or None,
        "history": [{"role": turn.role, "content": turn.content} for turn in trace.history] or None,
        "tool_calls": list(map(asdict, trace.tool_calls)) or None,
        "tool_results": trace.tool_results or None,
        **{name: getattr(trace, name) for name in _MEASURES},
        "endpoint_name": item.endpoint_name,
        "request_id": item.request_id,
        "session_id": item.session_id,
        "trace": trace.trace,
    }


def columns_of(items: Sequence[Item]) -> dict[str, list[Any]]:
    """`id`, `question`, `answer`, and the other columns that hold anything."""
    rows = list(map(row_of, items))
    columns = {name: [row[name] for row in rows] for name in row_of(Item("", ""))}
    always = list(columns)[:3]
    return {name: cells for name, cells in columns.items() if name in always or any(c is not None for c in cells)}


def rows_of(items: Sequence[Item]) -> list[dict[str, Any]]:
    columns = columns_of(items)
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]
