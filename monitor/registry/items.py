"""The items of datasets and of evaluation runs, which are stored alike."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, Literal

import orjson
import sqlalchemy as sa
from pydantic import TypeAdapter

from monitor.registry.database import storable_text
from monitor.registry.schema import dataset_items, evaluation_items
from monitor.traces.model import Trace, Turn

_ROWS_A_STATEMENT = 500
_TEXTS = ("id", "question", "answer", "endpoint_name", "request_id", "session_id")
_TRACE = TypeAdapter(Trace)


@dataclass(frozen=True, slots=True)
class Score:
    """A `Verdict` on one item, as evaluations store and show it. Only `rated` has a value, from 0 to 1."""

    outcome: Literal["rated", "not_applicable", "judge_error", "app_error"]
    value: float | None = None
    rationale: str | None = None
    error_message: str | None = None


@dataclass(slots=True)
class Item:
    id: str
    question: str
    answer: str | None = None  # the reference; never what the app said, which is `trace.response`
    trace: Trace = field(default_factory=Trace)  # as logged, in a dataset; as the app ran, in an evaluation
    endpoint_name: str | None = None
    request_id: str | None = None
    session_id: str | None = None
    scores: dict[str, Score] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in _TEXTS:  # now, so that an item equals its stored copy
            if text := getattr(self, name):
                setattr(self, name, storable_text(text))

    @property
    def earlier_turns(self) -> list[Turn]:
        """The conversation before the question. A logged system prompt belongs to one version, and is no part of it."""
        return [turn for turn in self.trace.history if turn.role in ("user", "assistant")]


def insert(db: sa.Connection, table: sa.Table, owner_id: int, placed: Iterable[tuple[int, Item]]) -> None:
    rows = ({"owner_id": owner_id, "position": position, **_row_of(item)} for position, item in placed)
    while some := list(islice(rows, _ROWS_A_STATEMENT)):
        db.execute(table.insert(), some)


def load(
    db: sa.Connection, table: sa.Table, owner_id: int, *, spans: bool, offset: int = 0, limit: int | None = None
) -> list[Item]:
    columns = [column for column in table.columns if spans or column.name != "spans"]
    select = sa.select(*columns).where(table.c.owner_id == owner_id).order_by(table.c.position)
    return [_item_of(row) for row in db.execute(select.offset(offset).limit(limit)).mappings()]


def find(db: sa.Connection, table: sa.Table, owner_id: int, ids: Collection[str]) -> Iterable[tuple[int, Item]]:
    """The position and item for each of these ids that is stored."""
    for chosen in _by_id(table, owner_id, ids):
        yield from ((row["position"], _item_of(row)) for row in db.execute(table.select().where(chosen)).mappings())


def delete(db: sa.Connection, table: sa.Table, owner_id: int, ids: Collection[str]) -> None:
    for chosen in _by_id(table, owner_id, ids):
        db.execute(table.delete().where(chosen))


def forget(
    db: sa.Connection, endpoint_name: str, request_ids: Collection[str] = (), session_ids: Collection[str] = ()
) -> int:
    """Remove what was made of these requests or sessions from every dataset and run. Returns the number of items."""
    return sum(
        db.execute(table.delete().where(table.c.endpoint_name == storable_text(endpoint_name), chosen)).rowcount
        for table in (dataset_items, evaluation_items)
        for chosen in (*_among(table.c.request_id, request_ids), *_among(table.c.session_id, session_ids))
    )


def _by_id(table: sa.Table, owner_id: int, ids: Collection[str]) -> Iterable[sa.ColumnElement[bool]]:
    return ((table.c.owner_id == owner_id) & chosen for chosen in _among(table.c.id, ids))


def _among(column: sa.ColumnElement[str], values: Collection[str]) -> Iterable[sa.ColumnElement[bool]]:
    """IN conditions that together cover the values, since a statement takes only so many parameters."""
    remaining = map(storable_text, values)
    while some := list(islice(remaining, _ROWS_A_STATEMENT)):
        yield column.in_(some)


def _row_of(item: Item) -> dict[str, Any]:
    trace = item.trace.storable()
    return {name: getattr(item, name) for name in _TEXTS} | {
        "scores": orjson.dumps(item.scores).decode() if item.scores else None,
        "trace": orjson.dumps(replace(trace, request=None, request_raw=None, trace=None)).decode(),
        "spans": trace.trace and storable_text(trace.trace),
    }


def _item_of(row: sa.RowMapping) -> Item:
    trace = _TRACE.validate_json(row["trace"])
    trace.request, trace.trace = row["question"], row.get("spans")
    scores = {metric: Score(**score) for metric, score in orjson.loads(row["scores"] or "{}").items()}
    return Item(**{name: row[name] for name in _TEXTS}, trace=trace, scores=scores)
