"""What the steps of one refresh share: its lease, monitor, report and tables, and the engine for heavy steps."""

import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any, Protocol, TypedDict, Unpack

import sqlalchemy as sa

from monitor.common import clock
from monitor.config.judge import JudgeConfig
from monitor.config.schedule import longest_pause
from monitor.errors import StorageError
from monitor.judges.base import Budget, Rejections, Tag, Task, TaskResult
from monitor.judges.halts import Halt
from monitor.judges.runner import judge_traces
from monitor.metrics.verdicts import Check, checks_for
from monitor.privacy.redact import redactor_for
from monitor.registry import monitors, runs, selections, source_state
from monitor.registry.database import Registry
from monitor.registry.leases import Lease
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport
from monitor.sources.base import Spread
from monitor.warehouse.queue import Queue
from monitor.warehouse.store import Store
from monitor.warehouse.views.selected import asked_checks

MOVE_UNDER_WAY = "moving"  # a key of `cursors_for`, while stored rows are being given corrected times
_EDIT_POLL_SECONDS = 1.0
_LONGEST_STEP = timedelta(hours=12)
_RUNS_THAT_SHOW_A_HABIT, _LONGEST_HABIT = 6, timedelta(days=1)
_SET_BACK_SECONDS = 3600  # more than the clocks of two machines differ


class JudgeTraces(Protocol):
    """`judge_traces`, or another way to do the same."""

    def __call__(
        self,
        config: JudgeConfig,
        tasks: Iterable[Task[Tag]],
        *,
        expected: int,
        budget: Budget,
        save: Callable[[list[TaskResult[Tag]]], None],
        stop: Callable[[], bool],
        rejections: Rejections,
    ) -> Halt | None: ...


@dataclass(frozen=True, slots=True)
class Engine:
    """Where a run's judging and reading are done: on this machine, or on Spark's executors."""

    judge: JudgeTraces
    # The budget is drawn for this many reservations at once: fewer writes, and the most that a kill leaves reserved.
    reservations_ahead: int
    spread: Spread | None = None


THIS_MACHINE = Engine(judge_traces, reservations_ahead=32)


class _Progress(TypedDict, total=False):
    """The fields of a StoredMonitor that a run writes."""

    first_run_at: datetime
    cursors_for: dict[str, Any]
    selected_through: int
    judged_through: int
    judged_revision: int
    waiting_reason: str | None
    vacuumed_at: datetime
    clock_readings: clock.Readings


@dataclass
class Run:
    """One refresh of one monitor, as each of its steps is given it."""

    lease: Lease
    monitor: StoredMonitor
    report: RefreshReport
    stop: threading.Event
    on_progress: Callable[[RefreshReport], None]
    engine: Engine = THIS_MACHINE
    _polled_at: float = field(default_factory=time.monotonic, init=False)
    _edited: bool = field(default=False, init=False)

    @cached_property
    def store(self) -> Store:
        store = Store(self.lease.registry.home, self.monitor.folder, finds_expired=True)
        if store.requests.version < self.monitor.selected_through:  # going on would skip the rows that it lacks
            raise StorageError(
                f"The table in {store.requests.folder} is missing, or older than the registry. Check "
                "MONITOR_TABLES_URL, or restore the table; to read the source afresh instead, delete the monitor and "
                "create it again."
            )
        return store

    @property
    def checks(self) -> dict[str, Check]:
        return {check.key: check for check in checks_for(self.monitor.config)}

    @property
    def kept_since(self) -> datetime | None:
        """The time before which no row is stored. One that only a doubted clock calls expired is stored, and hidden."""
        return self.monitor.config.kept_since(self.sure_now)

    @cached_property
    def longest_step(self) -> timedelta:
        """The most that the clock can advance between two runs without that counting as a jump."""
        with self.lease.registry.read() as db:  # cron keeps to a schedule of its own
            starts = [run.started_at for run in runs.latest(db, self.monitor.id, _RUNS_THAT_SHOW_A_HABIT)]
        gaps = sorted(later - earlier for later, earlier in pairwise(starts))
        usual = min(gaps[(len(gaps) - 1) // 2], _LONGEST_HABIT) if len(gaps) >= 3 else timedelta()
        by_habit = 1.5 * usual if usual > _LONGEST_STEP else _LONGEST_STEP
        return max(by_habit, 1.5 * longest_pause(self.monitor.config.schedule))

    @cached_property
    def sure_now(self) -> datetime:
        """The earliest time that it may be. Whatever cannot be undone goes by this, and not by the clock."""
        monitor = self.monitor
        earlier = monitor.clock_readings or [(int((monitor.vacuumed_at or monitor.created_at).timestamp()), 0)]
        readings = clock.with_reading(earlier, clock.now(), self.longest_step)
        with self.lease.write() as db:
            if readings[-1][0] < earlier[-1][0] - _SET_BACK_SECONDS:  # it was ahead, and may have had rows skipped
                source_state.start_over(db, monitor.id, retry_bad_rows=False)
            self.note(db, clock_readings=readings)
        return datetime.fromtimestamp(readings[0][0], UTC)

    def reload(self) -> None:
        with self.lease.registry.read() as db:
            self.monitor, self._edited = monitors.reload(db, self.monitor.id), False

    def note(self, db: sa.Connection, **columns: Unpack[_Progress]) -> None:
        """Record the run's progress in the monitor's row, without taking up edits that a user made meanwhile."""
        monitors.note_progress(db, self.monitor.id, **columns)
        self.monitor = replace(self.monitor, **columns)

    def interrupted(self) -> bool:
        """Whether to wind the step down: the process is stopping, or the monitor was edited, paused or deleted."""
        if time.monotonic() - self._polled_at > _EDIT_POLL_SECONDS:
            self._polled_at = time.monotonic()
            with self.lease.registry.read() as db:
                self._edited = monitors.reload(db, self.monitor.id).revision != self.monitor.revision
        return self._edited or self.stop.is_set()

    def queue(self) -> Queue:
        if MOVE_UNDER_WAY in (self.monitor.cursors_for or {}):  # a moved request would seem to lack its verdicts
            raise StorageError("Judging waits until the stored rows have been moved to their corrected times.")
        return queue_of(self.lease.registry, self.monitor, self.store)


def queue_of(registry: Registry, monitor: StoredMonitor, store: Store) -> Queue:
    with registry.read() as db:
        chosen = selections.load(db, monitor.id)
    checks = asked_checks(monitor.config, chosen)
    return Queue(store, chosen, checks, monitor.nothing_waits_through, redactor=redactor_for(monitor.config.redact))
