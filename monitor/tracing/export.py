"""Export of finished spans. Each exporter has a queue and a thread, so that the application never waits for it."""

import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from monitor.common.inbox import Inbox
from monitor.errors import StorageError
from monitor.traces.cells.jsontext import to_json
from monitor.traces.spans.span import Span
from monitor.tracing.diagnostics import drop, dropped_spans, failed, log, warn

PROJECT = "openinference.project.name"
MOST_WAITING = 256 * 2**20  # characters, for each exporter
LARGEST_BATCH = 2 * 2**20
LINGER_SECONDS = 0.5  # `track` may come just after its request has ended, and name the endpoint
LONGEST_WAIT_SECONDS = 600.0
PAUSES = (0.1, 0.4, 1.0, 2.0, 5.0, 15.0)  # seconds, after each failure in a row
STALL_SECONDS = 5.0
EXIT_SECONDS = 30.0
_IDLE_SECONDS = 60.0
_TRIES_IN_A_FLUSH = 3


class TryLaterError(Exception):
    """The export failed, but the same spans may be accepted later."""

    def __init__(self, reason: str, after_seconds: float = 0.0) -> None:
        super().__init__(reason)
        self.after_seconds = after_seconds  # the collector's Retry-After


class Exporter(Protocol):
    def send(self, spans: list[Span]) -> None:
        """Send spans that share one resource. Count those refused for good as dropped, or raise TryLaterError."""


@dataclass(frozen=True)
class InboxExporter:
    home: Path

    def send(self, spans: list[Span]) -> None:
        try:
            Inbox(self.home, spans[0].resource[PROJECT]).put(to_json(spans).encode(), "json")
        except (StorageError, OSError) as error:
            drop(len(spans), "the inbox cannot take them", error)


@dataclass(slots=True)
class SpanGroup:
    """Spans of one request. They are delivered or dropped together: a trace with a step missing would be misjudged."""

    spans: Callable[[], list[Span]]  # called at export, when the endpoint name is known
    count: int
    size: int
    queued_at: float


class _ExportQueue:
    """The spans that wait for one exporter, and the thread that sends them in batches and retries."""

    def __init__(self, exporter: Exporter) -> None:
        self._exporter = exporter
        self._changed = threading.Condition()
        self._waiting: deque[SpanGroup] = deque()  # each stays until it is delivered or given up
        self._size = 0
        self._accepted = self._finished = self._flush_until = 0  # running counts of groups
        self._failures = 0  # in a row
        self._next_try = 0.0
        self._retry_after_until = 0.0  # the collector's Retry-After, which not even a flush cuts short
        self._running = False
        self._last_error = ""

    def accept(self, group: SpanGroup) -> None:
        with self._changed:
            if fits := self._size + group.size <= MOST_WAITING:
                self._waiting.append(group)
                self._size += group.size
                self._accepted += 1
                if len(self._waiting) == 1:
                    self._changed.notify_all()
        if not fits:
            drop(group.count, "too many wait for delivery", self._last_error)
        elif not self._running:
            self._start()

    def request_flush(self) -> int:
        """Export what is queued without delay. Returns the count of groups to pass to `wait`."""
        with self._changed:
            self._flush_until, self._next_try, self._failures = self._accepted, 0.0, 0
            self._changed.notify_all()
            return self._accepted

    def wait(self, groups: int, deadline: float, *, patient: bool) -> bool:
        """Whether that many groups were finished in time. Unless `patient`, it gives up when the export stalls."""
        if self._waiting and not self._start():
            while self._finished < groups and not self._failures and time.monotonic() < deadline:
                self._deliver(self._batch(time.monotonic()))
        with self._changed:
            finished, progress_at = self._finished, time.monotonic()
            while self._finished < groups and self._running:
                now = time.monotonic()
                if self._finished > finished:
                    finished, progress_at = self._finished, now
                if self._retry_after_until - now <= EXIT_SECONDS:  # a short wait that was asked for is no stall
                    progress_at = max(progress_at, self._retry_after_until)
                until = deadline if patient else min(deadline, progress_at + STALL_SECONDS)
                if now >= until or (not patient and self._failures >= _TRIES_IN_A_FLUSH):
                    break
                self._changed.wait(min(until - now, _IDLE_SECONDS))
            return self._finished >= groups

    def abandon(self) -> None:
        with self._changed:
            groups = list(self._waiting)
        if count := self._remove(groups):
            drop(count, "the process ended before they were delivered", self._last_error)

    def _start(self) -> bool:
        with self._changed:
            if self._running:
                return True
            self._running = True
        try:
            threading.Thread(target=self._run, name="monitor-tracing", daemon=True).start()
        except RuntimeError:  # no thread is left, or Python is shutting down
            self._running = False
        return self._running

    def _run(self) -> None:
        while batch := self._next_batch():
            self._deliver(batch)

    def _next_batch(self) -> list[SpanGroup]:
        with self._changed:
            while self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS):
                now = time.monotonic()
                flushing = self._finished < self._flush_until
                due_at = self._waiting[0].queued_at + (0 if flushing else LINGER_SECONDS)
                if (pause := max(due_at, self._next_try, self._retry_after_until) - now) <= 0:
                    return self._batch(now if flushing else now - LINGER_SECONDS / 2)
                self._changed.wait(pause)
            self._running = False
            return []

    def _batch(self, queued_by: float) -> list[SpanGroup]:
        batch: list[SpanGroup] = []
        size = 0
        with self._changed:
            while len(batch) < len(self._waiting) and size < LARGEST_BATCH:
                group = self._waiting[len(batch)]
                if batch and group.queued_at > queued_by:
                    break
                batch.append(group)
                size += group.size
        return batch

    def _deliver(self, batch: list[SpanGroup]) -> None:
        try:
            by_resource: dict[tuple[str, ...], list[Span]] = {}
            for group in batch:
                spans = group.spans()
                by_resource.setdefault(tuple(spans[0].resource.values()), []).extend(spans)
            for spans in by_resource.values():
                self._exporter.send(spans)
        except TryLaterError as error:
            self._postpone(batch, error)
        except Exception as error:
            failed("deliver spans", error, spans_lost=sum(group.count for group in batch))
            self._remove(batch)
        else:
            self._failures, self._last_error = 0, ""
            self._remove(batch)

    def _postpone(self, batch: list[SpanGroup], error: TryLaterError) -> None:
        self._last_error = f"The cause: {error}."
        warn(f"Spans wait in memory, because {error}.")
        now = time.monotonic()
        if stale := [group for group in batch if now - group.queued_at > LONGEST_WAIT_SECONDS]:
            drop(sum(group.count for group in stale), "they waited too long for delivery", self._last_error)
            self._remove(stale)
        with self._changed:
            self._next_try = now + PAUSES[min(self._failures, len(PAUSES) - 1)]
            self._retry_after_until = now + min(error.after_seconds, LONGEST_WAIT_SECONDS)
            self._failures += 1
            self._changed.notify_all()

    def _remove(self, groups: list[SpanGroup]) -> int:
        count = 0
        with self._changed:
            for group in groups:
                if self._waiting and self._waiting[0] is group:  # unless it was abandoned meanwhile
                    self._size -= self._waiting.popleft().size
                    self._finished += 1
                    count += group.count
            self._changed.notify_all()
        return count


class _Process:
    """This process's export queues, which are flushed at exit."""

    def __init__(self) -> None:
        self.reset()
        atexit.register(self.finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        """A forked child starts with no queues: the parent exports what was waiting."""
        self.queues: dict[Exporter, _ExportQueue] = {}
        self.dropped_by_last_flush = 0
        self.ending = False

    def queue(self, exporter: Exporter) -> _ExportQueue:
        if not self.queues and (workers := sys.modules.get("multiprocessing.util")):
            workers.Finalize(None, self.finish, exitpriority=-100)  # its workers end without running `atexit`
        return self.queues.get(exporter) or self.queues.setdefault(exporter, _ExportQueue(exporter))

    def finish(self) -> None:
        self.ending, lost_before = True, self.dropped_by_last_flush
        _wait(EXIT_SECONDS, patient=False)
        for queue in list(self.queues.values()):
            queue.abandon()
        if (lost := _note_losses()) > lost_before:
            log.warning("This process dropped %s spans in all: %s.", f"{lost:,}", dropped_spans())


_process = _Process()


def enqueue(group: SpanGroup, exporters: tuple[Exporter, ...]) -> None:
    for exporter in exporters:
        _process.queue(exporter).accept(group)
    if _process.ending:  # an exit handler that runs after ours
        _process.finish()


def flush(timeout: float | None = None) -> bool:
    """Wait for the delivery of every request that has ended. False if a span still waits, or was dropped since the
    last flush.

    With no `timeout` in seconds, it waits for as long as delivery makes progress.
    """
    delivered = _wait(float("inf") if timeout is None else timeout, patient=timeout is not None)
    lost_before = _process.dropped_by_last_flush
    return _note_losses() == lost_before and delivered


def _wait(seconds: float, *, patient: bool) -> bool:
    deadline = time.monotonic() + seconds
    targets = [(queue, queue.request_flush()) for queue in list(_process.queues.values())]
    outcomes = [queue.wait(groups, deadline, patient=patient) for queue, groups in targets]
    return all(outcomes)


def _note_losses() -> int:
    _process.dropped_by_last_flush = sum(dropped_spans().values())
    return _process.dropped_by_last_flush
