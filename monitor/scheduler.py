"""Keeps one APScheduler job for each active monitor, and looks after the alerts between runs."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.jobstores.base import JobLookupError
from apscheduler.schedulers.background import BackgroundScheduler

from monitor.alerts.delivery import deliver
from monitor.alerts.own_failures import is_stale, report_if_stale
from monitor.common import clock
from monitor.config.schedule import trigger_for
from monitor.errors import MonitorError, MonitorNotFoundError
from monitor.pipeline.between_runs import prepare_local_inboxes, tidy_idle_monitors
from monitor.refresh import refresh
from monitor.registry import alerts, monitors, outbox, runs
from monitor.registry.database import Registry
from monitor.registry.discovery import adopt_inboxes
from monitor.registry.monitors import StoredMonitor

WATCH_SECONDS = 1.0
INBOX_SECONDS = 5.0
ANNOUNCE_SECONDS = 10.0
STALE_CHECK_SECONDS = 60.0
WHILE_BUSY = timedelta(seconds=3)  # between looks at a monitor that is running elsewhere
_CLOCK_SLACK = timedelta(minutes=1)
_MOST_THREADS = 2000  # made only when needed; with one for each monitor, a slow one holds up no other

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, registry: Registry, url: str) -> None:
        self._registry, self._url, self._id = registry, url, uuid.uuid4().hex
        self._stop, self._wake = threading.Event(), threading.Event()
        self._revisions: dict[int, int] = {}  # by monitor id, as last scheduled
        self._watched: dict[int, tuple[StoredMonitor, datetime]] = {}  # the active ones, and since when
        self._asked_for: set[int] = set()
        self._asked_at: dict[int, datetime] = {}
        self._started_at = self._last_looked_at = clock.now()
        self._delivering: set[int] = set()
        self._running: set[int] = set()
        self._running_lock = threading.Lock()
        self._last_failures: dict[str, str] = {}
        self._announced_at = -ANNOUNCE_SECONDS
        self._jobs = BackgroundScheduler(
            executors={"default": ThreadPoolExecutor(_MOST_THREADS)},
            # By default a run that starts over a second late, as after a suspend, would be dropped. `_run` keeps
            # runs apart itself, since APScheduler still counts an instance for a moment after it has ended.
            job_defaults={"misfire_grace_time": None, "coalesce": True, "max_instances": 3},
            timezone=UTC,
        )
        self._watcher = threading.Thread(target=self._watch, name="watch-registry", daemon=True)

    def start(self) -> None:
        self._jobs.add_job(self._tidy_idle, "interval", minutes=15, next_run_time=datetime.now(UTC))
        self._jobs.add_job(self._look_for_stale_monitors, "interval", seconds=STALE_CHECK_SECONDS)
        self._jobs.start()
        self._watcher.start()
        threading.Thread(target=self._watch_inboxes, name="watch-inboxes", daemon=True).start()

    def run_now(self, endpoint_name: str) -> bool:
        """Start a run, or another when the present one ends, and return at once. False if the monitor is paused."""
        with self._registry.read() as db:
            monitor = monitors.get(db, endpoint_name)
        if monitor.active:
            self._asked_at[monitor.id] = clock.now()
            self._asked_for.add(monitor.id)
            self._wake.set()
        return monitor.active

    def stop(self, wait_seconds: float) -> bool:
        """Have the runs save their work and end. False if one is still going after the wait."""
        deadline = time.monotonic() + wait_seconds
        self._stop.set()
        self._wake.set()
        self._watcher.join(wait_seconds)
        self._jobs.shutdown(wait=False)
        while self._running and time.monotonic() < deadline:
            time.sleep(0.05)
        with self._registry.write() as db:
            runs.withdraw_scheduler(db, self._id)
        return not self._running

    def _tidy_idle(self) -> None:
        with self._surviving("tidy paused and deleted monitors"):
            tidy_idle_monitors(self._registry)

    def _watch(self) -> None:
        # On a thread with a monotonic timer, and not a job, so that a clock set back cannot put it to sleep.
        while not self._stop.is_set():
            self._wake.clear()
            with self._surviving("take up new inboxes"):
                adopt_inboxes(self._registry)
            with self._surviving("follow the registry"):
                self._follow_registry()
            with self._surviving("look for undelivered notices"):
                self._retry_notices()
            self._wake.wait(WATCH_SECONDS)

    def _watch_inboxes(self) -> None:
        while not self._stop.wait(INBOX_SECONDS):
            with self._surviving("mask or hand on what Tracers wrote"):
                prepare_local_inboxes(self._registry, self._stop.is_set)

    @contextmanager
    def _surviving(self, task: str) -> Iterator[None]:
        """Log a failure, once for as long as it stays the same, and go on."""
        try:
            yield
            self._last_failures.pop(task, None)
        except Exception as error:
            if self._last_failures.get(task) != str(error):
                log.error("Cannot %s: %s", task, error, exc_info=not isinstance(error, MonitorError))
            self._last_failures[task] = str(error)

    def _follow_registry(self) -> None:
        if time.monotonic() - self._announced_at > ANNOUNCE_SECONDS:
            with self._registry.write() as db:
                runs.announce_scheduler(db, self._id, self._url)
            self._announced_at = time.monotonic()
        if clock.now() < self._last_looked_at - _CLOCK_SLACK:  # the jobs would sleep for as long as it was set back
            self._revisions.clear()
        self._last_looked_at = clock.now()
        with self._registry.read() as db:
            revisions = monitors.revisions(db)
        for monitor_id, revision in revisions.items():
            # An edit during a run is taken up when the run ends.
            due = revision != self._revisions.get(monitor_id) or monitor_id in self._asked_for
            if due and monitor_id not in self._running:
                with self._surviving(f"schedule monitor {monitor_id}"), self._registry.read() as db:
                    self._asked_for.discard(monitor_id)
                    self._schedule(monitors.reload(db, monitor_id))

    def _schedule(self, monitor: StoredMonitor) -> None:
        """Add, replace or remove a monitor's job. A new or edited monitor runs at once, and then on its schedule."""
        if monitor.active:
            self._jobs.add_job(
                self._run,
                trigger_for(monitor.config.schedule),
                args=[monitor],
                id=str(monitor.id),
                name=monitor.endpoint_name,
                next_run_time=datetime.now(UTC),
                replace_existing=True,
            )
            self._watched[monitor.id] = monitor, clock.now()
        elif self._watched.pop(monitor.id, None):
            self._jobs.remove_job(str(monitor.id))
        self._revisions[monitor.id] = monitor.revision

    def _run(self, monitor: StoredMonitor) -> None:
        with self._running_lock:
            if monitor.id in self._running or self._stop.is_set():
                return
            self._running.add(monitor.id)
        try:
            self._take_turn(monitor)
        except MonitorNotFoundError:
            pass  # deleted a moment ago
        except MonitorError as error:
            log.error("%s: %s", monitor.endpoint_name, error)
        finally:
            self._running.discard(monitor.id)

    def _take_turn(self, monitor: StoredMonitor) -> None:
        """Run the monitor if it is due, or else move its job. Of replicas that try at once, the lease picks one."""
        if not self._time_until_due(monitor):
            name = monitor.endpoint_name
            report = refresh(self._registry, name, self._stop, still_due=lambda: not self._time_until_due(monitor))
            if report.status != "busy":
                log.log(logging.INFO if report.ok else logging.WARNING, "%s", report)
                return
        with suppress(JobLookupError):  # paused meanwhile
            wait = self._time_until_due(monitor) or WHILE_BUSY
            self._jobs.modify_job(str(monitor.id), next_run_time=datetime.now(UTC) + wait)

    def _time_until_due(self, monitor: StoredMonitor) -> timedelta | None:
        """The wait until the next run, or None if one is due. A run that has not ended may be dead, and is ignored."""
        with self._registry.read() as db:
            last = next(iter(runs.latest(db, monitor.id)), None)
        if not (last and last.report) or last.report["status"] == "stopped" or last.revision < monitor.revision:
            return None
        now = clock.now()
        if not self._asked_at.get(monitor.id, self._started_at) <= last.started_at <= now + _CLOCK_SLACK:
            return None
        due = trigger_for(monitor.config.schedule).get_next_fire_time(last.started_at, last.started_at)
        wait: timedelta = due - now if due else timedelta(days=1)
        return wait if wait > timedelta() else None

    def _retry_notices(self) -> None:
        """Retry undelivered notices between runs, each monitor's on a thread of its own."""
        with self._registry.read() as db:
            due = set(outbox.monitors_with_notices_due(db)) - self._delivering
        for monitor_id in due:
            self._delivering.add(monitor_id)
            threading.Thread(target=self._deliver, args=[monitor_id], name="deliver", daemon=True).start()

    def _deliver(self, monitor_id: int) -> None:
        with self._surviving(f"deliver the notices of monitor {monitor_id}"):
            with self._registry.read() as db:
                monitor = monitors.reload(db, monitor_id)
            for problem in deliver(self._registry, monitor, by_run=False):
                log.warning("%s: %s", monitor.endpoint_name, problem)
        self._delivering.discard(monitor_id)

    def _look_for_stale_monitors(self) -> None:
        """Raise the alert of each monitor whose runs are overdue, since a run that hangs cannot report itself."""
        with self._surviving("look for stale monitors"):
            with self._registry.read() as db:
                checked = alerts.checks(db)
            for monitor, since in list(self._watched.values()):
                if is_stale(monitor, max(since, checked.get(monitor.id, since))):
                    with self._registry.write() as db:
                        if monitors.reload(db, monitor.id).active:  # a run that hangs holds back the news of a pause
                            report_if_stale(db, monitor, alerts.checks(db).get(monitor.id, since))
