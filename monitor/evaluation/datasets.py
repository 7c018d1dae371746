"""Filling and editing datasets. Each change is made whole or not at all."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import sqlalchemy as sa

from monitor.config.evaluation import checked_dataset_name
from monitor.errors import ConfigError, QueryError
from monitor.evaluation.rows import MOST_ITEMS, TOO_MANY_ITEMS, read_words, reference_column
from monitor.registry import datasets, monitors
from monitor.registry.database import Registry, storable_text
from monitor.registry.items import Item
from monitor.traces.cells.jsontext import as_text
from monitor.traces.cells.values import read_id
from monitor.traces.rows.columns import column_named
from monitor.warehouse.store import Store
from monitor.warehouse.views.catalog import executed
from monitor.warehouse.writer import stored_traces


@dataclass(frozen=True, slots=True)
class Added:
    dataset: str
    added: int
    updated: int
    unchanged: int
    without_question: int = 0  # requests that were left out

    def __str__(self) -> str:
        others = {
            "updated": self.updated,
            "already there": self.unchanged,
            "left out because no question was logged": self.without_question,
        }
        rest = "".join(f", {count:,} {what}" for what, count in others.items() if count)
        return f"{self.dataset}: {self.added:,} added{rest}."


class _Wanted(NamedTuple):
    endpoint_name: str | None
    request_id: str
    question: str | None = None
    answer: str | None = None


def add_requests(registry: Registry, name: str, endpoint_name: str, request_ids: Iterable[object]) -> Added:
    """What the app answered is kept beside each question, and never as its reference."""
    return _add_requests(registry, name, [_Wanted(endpoint_name, str(request_id)) for request_id in request_ids])


def add_query(registry: Registry, name: str, sql: str) -> Added:
    """The requests that a query names. Its columns `question` and `answer`, if any, are taken too."""
    with executed(registry, sql) as result:
        names = result.columns
        ids = column_named(names, "request_id", "databricks_request_id")
        if not ids:
            raise QueryError("The query must select request_id, so that each item knows the request it came from.")
        chosen = column_named(names, "endpoint_name"), ids, column_named(names, "question"), reference_column(names)
        places = (f"#{names.index(column) + 1}" if column else "NULL" for column in chosen)
        rows = result.limit(MOST_ITEMS + 1).project(", ".join(places)).fetchall()
    wanted = [
        _Wanted(as_text(endpoint) or None, read_id(request_id) or "", read_words(question), read_words(answer))
        for endpoint, request_id, question, answer in rows
    ]
    return _add_requests(registry, name, wanted)


def _add_requests(registry: Registry, name: str, wanted: Sequence[_Wanted]) -> Added:
    name = checked_dataset_name(name)
    found = _look_up(registry, wanted)
    asked = [item for item in found if item.question.strip()]
    with registry.write() as db:
        datasets.create_if_missing(db, name)
        longer = [f"{item.endpoint_name}/{item.id}" for item in asked]
        stored = datasets.find_items(db, name, [*(item.id for item in asked), *longer])
        holders = dict(stored)
        for item, longer_id in zip(asked, longer, strict=True):
            # Another monitor's request, or a line of a file, may have the same id.
            if longer_id in stored or _origin(holders.setdefault(item.id, item)) != _origin(item):
                item.id = longer_id
        # A stored item may have been edited since, so only a reference is taken again.
        new = [
            replace(old, answer=item.answer or old.answer) if (old := stored.get(item.id)) else item for item in asked
        ]
        return replace(_put(db, name, new, stored), without_question=len(found) - len(asked))


def _look_up(registry: Registry, wanted: Sequence[_Wanted]) -> list[Item]:
    if len(wanted) > MOST_ITEMS:
        raise ConfigError(TOO_MANY_ITEMS)
    with registry.read() as db:
        folders = {each.endpoint_name: each.folder for each in monitors.all_monitors(db, with_deleted=True)}
        for stranger in {each.endpoint_name for each in wanted if each.endpoint_name} - folders.keys():
            monitors.get(db, storable_text(stranger))  # raises, with the nearest name
    traces = {
        name: stored_traces(Store(registry.home, folder), ids)
        for name, folder in folders.items()
        if (ids := [storable_text(w.request_id) for w in wanted if w.endpoint_name in (None, name)])
    }
    items: dict[tuple[str, str], Item] = {}
    for endpoint_name, request_id, question, answer in wanted:
        homes = [home for home in ([endpoint_name] if endpoint_name else traces) if request_id in traces[home]]
        if not homes:
            who = f"{endpoint_name!r} has no" if endpoint_name else "No monitor has a"
            raise ConfigError(f"{who} request with the id {request_id!r:.80}.")
        if len(homes) > 1:
            raise QueryError(f"Several monitors have a request {request_id!r:.80}; select endpoint_name too.")
        trace = traces[homes[0]][request_id]
        item = Item(request_id, question or trace.request or "", answer, trace, homes[0], request_id, trace.session_id)
        items.setdefault((homes[0], request_id), item)
    return list(items.values())


def add_items(registry: Registry, name: str, items: Sequence[Item], *, overwrite: bool = False) -> Added:
    """An item with a stored id fills that one in, so that a dataset can be exported, given references and added."""
    name = checked_dataset_name(name)
    with registry.write() as db:
        datasets.create_if_missing(db, name)
        stored = datasets.find_items(db, name, [item.id for item in items])
        new = [_merged(stored[item.id], item, overwrite) if item.id in stored else item for item in items]
        return _put(db, name, new, stored)


def _merged(old: Item, new: Item, overwrite: bool) -> Item:
    if overwrite:
        origin = new if new.request_id or not old.request_id else old
        return replace(origin, question=new.question, answer=new.answer, trace=new.trace)
    if not _same_words(old.question, new.question):
        raise ConfigError(
            f"The dataset already has an item {old.id!r:.80} with another question; "
            "give the new one an id of its own, or overwrite it (--overwrite)."
        )
    answered_anew = new.trace.has_reply and not _same_words(old.trace.response, new.trace.response)
    trace = replace(new.trace, history=new.trace.history or old.trace.history) if answered_anew else old.trace
    return replace(old, answer=new.answer or old.answer, trace=trace)


def _same_words(one: str | None, other: str | None) -> bool:
    return (one or "").split() == (other or "").split()  # a spreadsheet may change line ends


def _origin(item: Item) -> tuple[str | None, str | None]:
    return item.endpoint_name, item.request_id


def _put(db: sa.Connection, name: str, new: Sequence[Item], stored: dict[str, Item]) -> Added:
    changed = [item for item in new if item != stored.get(item.id)]
    if changed:
        datasets.put(db, name, changed)
    updated = sum(item.id in stored for item in changed)
    return Added(name, len(changed) - updated, updated, len(new) - len(changed))


def set_reference(registry: Registry, name: str, item_id: str, answer: str | None) -> None:
    """None, or blank text, takes the reference away."""
    with registry.write() as db:
        [item] = _existing(db, name, [item_id])
        datasets.put(db, name, [replace(item, answer=read_words(answer))])


def remove_items(registry: Registry, name: str, ids: Collection[str]) -> None:
    with registry.write() as db:
        datasets.remove(db, name, [item.id for item in _existing(db, name, ids)])


def _existing(db: sa.Connection, name: str, ids: Collection[str]) -> list[Item]:
    found = datasets.find_items(db, name, ids)
    for item_id in ids:
        if item_id not in found:
            raise ConfigError(f"The dataset {name!r} has no item with the id {item_id!r:.80}.")
    return list(found.values())
