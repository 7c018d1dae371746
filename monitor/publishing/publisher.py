"""Bringing a published table (the target) from the state of the view that it holds to the current one.

A pass is recorded before its first write and finished before the next begins, so what the target holds is always
known, wherever a run was cut off.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date
from hashlib import sha256

from pydantic import BaseModel

from monitor.common import databases, secrets
from monitor.config.source import PublishConfig, is_database, why_unfit
from monitor.errors import Cause, ConfigError, MonitorError, PublishError
from monitor.publishing.changes import Changes, ViewState, rows_by_day
from monitor.publishing.database import open_database
from monitor.publishing.delta import open_delta
from monitor.publishing.target import Target, Unusable
from monitor.registry import publishing
from monitor.registry.leases import Lease
from monitor.warehouse.views.catalog import Snapshot

DEFAULT_TABLE = "evaluated_traces"


class Pass(BaseModel):
    to: ViewState
    whole_days: list[date]  # of which the target had lost rows
    done_from: date = date.max  # it goes from the newest day to the oldest


class PublishProgress(BaseModel):
    target: str
    held: ViewState | None = None
    newest_day: date = date.min
    unfinished: Pass | None = None


class Publisher:
    def __init__(self, lease: Lease, snapshot: Snapshot, target: Target, identity: str) -> None:
        self._lease, self._snapshot, self._store, self._target = lease, snapshot, snapshot.store, target
        with lease.registry.read() as db:
            saved = publishing.load(db, lease.monitor_id).progress
        self._progress = PublishProgress.model_validate(saved) if saved else PublishProgress(target=identity)
        if not target.exists() or self._progress.target != identity or self._tables_went_back():
            self._progress = PublishProgress(target=identity)

    def advance(self, seconds: float, interrupted: Callable[[], bool]) -> bool:
        """Publish for about this long. True if the target is now equal to the view."""
        progress, deadline = self._progress, time.monotonic() + seconds
        cut_off = progress.unfinished
        if cut_off and not self._finish(cut_off, deadline, interrupted):
            return False
        current = ViewState.of(self._snapshot, progress.held)
        new_day = progress.held is not None and progress.held.taken_at.date() != current.taken_at.date()
        if new_day:
            self._target.tidy()
        lacking = self._days_lacking_rows(check_all=new_day or cut_off is not None)
        return self._finish(Pass(to=current, whole_days=lacking), deadline, interrupted)

    def _finish(self, step: Pass, deadline: float, interrupted: Callable[[], bool]) -> bool:
        progress = self._progress
        changes = Changes(self._store, progress.held, step.to, step.whole_days)
        progress.unfinished = step
        days = [day for day in changes.days() if day < step.done_from]
        if days:
            self._save()
        self._target.prepare(changes.schema)
        for day in days:
            for rows in changes.pages(day):
                if interrupted():
                    return False
                self._target.write(day, rows)
            if day != days[-1]:
                step.done_from = day
                self._save()
                if time.monotonic() > deadline:
                    return False
        progress.held, progress.unfinished = step.to, None
        progress.newest_day = max((file.day for file in self._store.requests.files), default=date.min)
        self._save()
        return True

    def _days_lacking_rows(self, *, check_all: bool) -> list[date]:
        """The days of which the target has lost rows. An emptied table shows in its newest day, so that goes first."""
        held = self._progress.held
        if held is None:
            return []
        since = date.min if check_all else self._progress.newest_day
        expected, found = rows_by_day(self._store, held, since), self._target.rows_by_day(since)
        lacking = [day for day, rows in expected.items() if found.get(day, 0) < rows]
        return lacking if check_all or (expected and not lacking) else self._days_lacking_rows(check_all=True)

    def _tables_went_back(self) -> bool:
        """Whether the monitor's tables are older than what was published, as after a restore from a backup."""
        latest = self._progress.unfinished.to if self._progress.unfinished else self._progress.held
        return latest is not None and (
            self._store.requests.version < latest.requests_version
            or self._store.assessments.version < latest.assessments_version
        )

    def _save(self) -> None:
        with self._lease.write() as db:
            publishing.note(db, self._lease.monitor_id, progress=self._progress.model_dump(mode="json"))


@contextmanager
def open_target(config: PublishConfig, lease: Lease, endpoint_name: str) -> Iterator[Target]:
    try:
        location = secrets.expand(config.url)
        if reason := why_unfit(location):
            raise Unusable(f"{reason}.")
        if is_database(location):
            opened = open_database(config.url, config.table or DEFAULT_TABLE, lease, endpoint_name)
        else:
            opened = open_delta(f"{location.rstrip('/')}/{config.table or ''}".rstrip("/"), lease, endpoint_name)
        with opened as target:
            yield target
    except (Unusable, ConfigError) as error:
        raise _failure(config, str(error), error.cause if isinstance(error, Unusable) else None) from None
    except MonitorError:
        raise
    except Exception as error:  # a driver may raise anything, and the rest of the run must go on
        raise _failure(config, f"{type(error).__name__}: {str(error).partition(chr(10))[0].rstrip('.')}.") from None


def _failure(config: PublishConfig, reason: str, cause: Cause | None = None) -> PublishError:
    return PublishError(f"Cannot publish to {described(config)}: {secrets.scrub(reason, config.url)}", cause=cause)


def described(config: PublishConfig) -> str:
    place = databases.shown(config.url)
    return f"{config.table} in {place}" if config.table else place


def identity(config: PublishConfig) -> str:
    """A hash that is equal for the same table, also after its password has changed."""
    return sha256(f"{secrets.scrub(secrets.expand(config.url))}\0{config.table}".encode()).hexdigest()
