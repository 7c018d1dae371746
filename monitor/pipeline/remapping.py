"""A new way to read a source is tried on the stored rows first, since none of them can be given another id or time."""

from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta

from monitor import secrets
from monitor.config.source import SourceConfig
from monitor.errors import ConfigError
from monitor.registry import leases
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.sources.kinds import read_source
from monitor.sources.slices import Context
from monitor.warehouse.intake import stored_times
from monitor.warehouse.store import Store

_READING = ("columns", "timezone", "date_order")


def refuse_unsafe_remapping(registry: Registry, monitor: StoredMonitor, source: SourceConfig) -> None:
    """It may read the whole source twice, so call it outside a transaction."""
    before = _last_read(monitor)
    changed = [key for key in _READING if before and getattr(before, key) != getattr(source, key)]
    if not (before and changed) or source == monitor.config.source:
        return
    refusal = f"Cannot change {' and '.join(f'source.{key}' for key in changed)} of {monitor.endpoint_name!r}"
    with registry.read() as db:
        running = leases.is_held(registry, db, monitor.id)
    store = Store(registry.home, monitor.folder)
    if not store.requests.files:
        if running:
            raise ConfigError(f"{refusal} while a run may be storing its first rows; try again when that has ended.")
        return
    first_day = datetime.combine(min(file.day for file in store.requests.files), time(), UTC)
    context = Context(registry.home, {}, monitor.config.prices, first_day - timedelta(days=1), lambda _: {})
    as_before = source.model_copy(update={key: getattr(before, key) for key in _READING})
    old, new = _Reading(as_before, context, store), _Reading(source, context, store)
    kept, altered = _compare(old, new)
    way_out = "create a monitor with a new name for these settings, and delete this one, whose table stays"
    if new.problem and not kept:
        cause = secrets.scrub(new.problem, source.url)
        raise ConfigError(f"{refusal} until it can be tried on the stored rows. {cause}")
    if altered:
        raise ConfigError(
            f"{refusal}: {len(altered):,} of its stored rows, such as {min(altered)!r:.80}, would be stored twice or "
            f"keep a wrong time; {way_out}."
        )
    same_place = (before.url, before.table) == (source.url, source.table)
    if same_place and not kept and (old.problem or _may_move_times(before, source)):
        raise ConfigError(f"{refusal}: none of its stored rows is found in the source to try that on; {way_out}.")


def _last_read(monitor: StoredMonitor) -> SourceConfig | None:
    settings = {key: value for key, value in (monitor.cursors_for or {}).items() if key in SourceConfig.model_fields}
    return SourceConfig.model_validate(settings) if settings else monitor.config.source


def _may_move_times(before: SourceConfig, after: SourceConfig) -> bool:
    return (
        before.timezone != after.timezone
        or before.date_order not in (None, after.date_order)  # with none, only unambiguous dates were stored
        or before.columns.get("timestamp", "") != after.columns.get("timestamp", "")
    )


class _Reading:
    def __init__(self, source: SourceConfig, context: Context, store: Store) -> None:
        self._source, self._context, self._store = source, context, store
        self.problem: str | None = None

    def stored_rows(self) -> Iterator[tuple[str, datetime | None, datetime]]:
        """Of each row that is stored: its id, its time as read now, and its stored time."""
        for piece in read_source(self._source, self._context):
            self.problem = self.problem or next(map(str, piece.problems), None)
            read = [(row.trace.request_id or "", row.trace.timestamp) for row in piece.found]
            stored = stored_times(self._store, [request_id for request_id, _ in read])
            yield from ((request_id, moment, stored[request_id]) for request_id, moment in read if request_id in stored)


def _compare(old: _Reading, new: _Reading) -> tuple[set[str], set[str]]:
    """The stored ids that the new reading gives with their time, and those that it loses or dates otherwise."""
    # A resend may have another time than the stored row, so the old reading's time is as good as the stored one.
    old_times = {request_id: moment for request_id, moment, _ in old.stored_rows()}
    met, kept = set(old_times), set[str]()
    for request_id, moment, stored in new.stored_rows():
        met.add(request_id)
        if moment in (stored, old_times.get(request_id)):
            kept.add(request_id)
    return kept, met - kept
