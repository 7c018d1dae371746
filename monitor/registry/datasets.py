"""Named datasets: ordered lists of items on which an app is evaluated."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from monitor.common import clock
from monitor.config.base import unknown
from monitor.errors import UnknownNameError
from monitor.registry import items
from monitor.registry.database import storable_text
from monitor.registry.items import Item
from monitor.registry.schema import dataset_items, datasets


@dataclass(frozen=True, slots=True)
class Dataset:
    name: str
    item_count: int
    reference_count: int  # items that have a reference answer
    changed_at: datetime


def all_datasets(db: sa.Connection) -> list[Dataset]:
    counts = sa.func.count(dataset_items.c.id), sa.func.count(dataset_items.c.answer)
    select = sa.select(datasets.c.name, *counts, datasets.c.changed_at).outerjoin_from(datasets, dataset_items)
    return [Dataset(*row) for row in db.execute(select.group_by(*datasets.columns).order_by(datasets.c.name))]


def items_of(
    db: sa.Connection, name: str, *, spans: bool = False, offset: int = 0, limit: int | None = None
) -> list[Item]:
    return items.load(db, dataset_items, _id_of(db, name), spans=spans, offset=offset, limit=limit)


def find_items(db: sa.Connection, name: str, ids: Collection[str]) -> dict[str, Item]:
    return {item.id: item for _, item in items.find(db, dataset_items, _id_of(db, name), ids)}


def create_if_missing(db: sa.Connection, name: str) -> None:
    if db.scalar(sa.select(datasets.c.id).where(datasets.c.name == name)) is None:
        db.execute(datasets.insert().values(name=name, changed_at=clock.now()))


def put(db: sa.Connection, name: str, new: Sequence[Item]) -> None:
    """Store the items. Each takes the place of the one with its id, or else goes last."""
    dataset_id = _touched(db, name)
    last = db.scalar(sa.select(sa.func.max(dataset_items.c.position)).where(dataset_items.c.owner_id == dataset_id))
    old = {item.id: position for position, item in items.find(db, dataset_items, dataset_id, [item.id for item in new])}
    items.delete(db, dataset_items, dataset_id, old)
    placed = [(old.get(item.id, position), item) for position, item in enumerate(new, (last or 0) + 1)]
    items.insert(db, dataset_items, dataset_id, placed)


def remove(db: sa.Connection, name: str, ids: Collection[str]) -> None:
    items.delete(db, dataset_items, _touched(db, name), ids)


def delete(db: sa.Connection, name: str) -> None:
    dataset_id = _id_of(db, name)
    db.execute(dataset_items.delete().where(dataset_items.c.owner_id == dataset_id))
    db.execute(datasets.delete().where(datasets.c.id == dataset_id))


def _touched(db: sa.Connection, name: str) -> int:
    dataset_id = _id_of(db, name)
    db.execute(datasets.update().where(datasets.c.id == dataset_id).values(changed_at=clock.now()))
    return dataset_id


def _id_of(db: sa.Connection, name: str) -> int:
    dataset_id: int | None = db.scalar(sa.select(datasets.c.id).where(datasets.c.name == storable_text(str(name))))
    if dataset_id is not None:
        return dataset_id
    known = list(db.scalars(sa.select(datasets.c.name).order_by(datasets.c.name)))
    if not known:
        raise UnknownNameError(f"No dataset is named {name!r}; `monitor datasets add` makes one.")
    raise UnknownNameError(f"U{unknown('dataset', name, known)[1:]}")
