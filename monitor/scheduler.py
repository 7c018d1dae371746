"""Keeps one APScheduler job for each active monitor, and looks after the alerts between runs."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler

from monitor.config.schedule import trigger_for
from monitor.discovery import adopt_inboxes
from monitor.errors import MonitorError, MonitorNotFoundError
from monitor.pipeline.idle import tidy_idle_monitors
from monitor.refresh import refresh
from monitor.registry import monitors, runs
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.shared_storage import forward_inboxes

WATCH_SECONDS = 1.0
ANNOUNCE_SECONDS = 10.0
_MOST_THREADS = 2000  # made only when needed; with one for each monitor, a slow one holds up no other

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, registry: Registry, url: str) -> None:
        self._registry, self._url, self._id = registry, url, uuid.uuid4().hex
        self._stop, self._wake = threading.Event(), threading.Event()
        self._revisions: dict[int, int] = {}  # by monitor id, as last scheduled
        self._asked_for: set[int] = set()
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
        self._jobs.start()
        self._watcher.start()

    def run_now(self, endpoint_name: str) -> bool:
        """Start a run, or another when the present one ends, and return at once. False if the monitor is paused."""
        with self._registry.read() as db:
            monitor = monitors.get(db, endpoint_name)
        if monitor.active:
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
                forward_inboxes(self._registry.home)
            with self._surviving("follow the registry"):
                self._follow_registry()
            self._wake.wait(WATCH_SECONDS)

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
        """A monitor that is new to this scheduler, or was edited, runs at once and then on its schedule."""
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
        elif self._jobs.get_job(str(monitor.id)):
            self._jobs.remove_job(str(monitor.id))
        self._revisions[monitor.id] = monitor.revision

    def _run(self, monitor: StoredMonitor) -> None:
        with self._running_lock:
            if monitor.id in self._running or self._stop.is_set():
                return
            self._running.add(monitor.id)
        try:
            report = refresh(self._registry, monitor.endpoint_name, self._stop)
            log.log(logging.INFO if report.ok else logging.WARNING, "%s", report)
        except MonitorNotFoundError:
            pass  # deleted a moment ago
        except MonitorError as error:
            log.error("%s: %s", monitor.endpoint_name, error)
        finally:
            self._running.discard(monitor.id)
