"""Finished spans wait in memory, and a thread for each destination takes them there. The application never waits."""

import atexit
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from opentelemetry import context

from monitor.traces.span import Span
from monitor.tracing.destinations import Destination, TryLaterError
from monitor.tracing.problems import drop, dropped_spans, failed, log, warn

MOST_WAITING = 256 * 2**20  # characters, for each destination
LARGEST_BATCH = 2 * 2**20
LINGER_SECONDS = 0.5  # `track` may come just after its request has ended, and name the endpoint
LONGEST_WAIT_SECONDS = 600.0
PAUSES = (0.1, 0.4, 1.0, 2.0, 5.0, 15.0)  # seconds, after each failure in a row
STALL_SECONDS = 5.0
EXIT_SECONDS = 30.0
_IDLE_SECONDS = 60.0
_TRIES_IN_A_FLUSH = 3


@dataclass(slots=True)
class Parcel:
    """Spans of one request. They are delivered or dropped together: a trace with a step missing would be misjudged."""

    open: Callable[[], list[Span]]
    count: int
    size: int
    queued_at: float


class _Courier:
    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._changed = threading.Condition()
        self._waiting: deque[Parcel] = deque()  # each stays until it is delivered or given up
        self._size = 0
        self._accepted = self._settled = self._hurry_until = 0  # numbers of parcels
        self._failures = 0  # in a row
        self._next_try = 0.0
        self._asked_until = 0.0  # the destination's own wait, which not even a flush cuts short
        self._running = False
        self._trouble = ""

    def accept(self, parcel: Parcel) -> None:
        with self._changed:
            if fits := self._size + parcel.size <= MOST_WAITING:
                self._waiting.append(parcel)
                self._size += parcel.size
                self._accepted += 1
                if len(self._waiting) == 1:
                    self._changed.notify_all()
        if not fits:
            drop(parcel.count, "too many wait for delivery", self._trouble)
        elif not self._running:
            self._start()

    def hurry(self) -> int:
        """The number of parcels to wait for."""
        with self._changed:
            self._hurry_until, self._next_try, self._failures = self._accepted, 0.0, 0
            self._changed.notify_all()
            return self._accepted

    def wait(self, parcels: int, deadline: float, *, patient: bool) -> bool:
        if self._waiting and not self._start():
            while self._settled < parcels and not self._failures and time.monotonic() < deadline:
                self._deliver(self._batch(time.monotonic()))
        with self._changed:
            settled, progress_at = self._settled, time.monotonic()
            while self._settled < parcels and self._running:
                now = time.monotonic()
                if self._settled > settled:
                    settled, progress_at = self._settled, now
                if self._asked_until - now <= EXIT_SECONDS:  # a short wait that was asked for is no stall
                    progress_at = max(progress_at, self._asked_until)
                until = deadline if patient else min(deadline, progress_at + STALL_SECONDS)
                if now >= until or (not patient and self._failures >= _TRIES_IN_A_FLUSH):
                    break
                self._changed.wait(min(until - now, _IDLE_SECONDS))
            return self._settled >= parcels

    def abandon(self) -> None:
        with self._changed:
            parcels = list(self._waiting)
        if count := self._settle(parcels):
            drop(count, "the process ended before they were delivered", self._trouble)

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

    def _next_batch(self) -> list[Parcel]:
        with self._changed:
            while self._changed.wait_for(lambda: self._waiting, _IDLE_SECONDS):
                now = time.monotonic()
                hurried = self._settled < self._hurry_until
                ripe_at = self._waiting[0].queued_at + (0 if hurried else LINGER_SECONDS)
                if (pause := max(ripe_at, self._next_try, self._asked_until) - now) <= 0:
                    return self._batch(now if hurried else now - LINGER_SECONDS / 2)
                self._changed.wait(pause)
            self._running = False
            return []

    def _batch(self, queued_by: float) -> list[Parcel]:
        batch: list[Parcel] = []
        size = 0
        with self._changed:
            while len(batch) < len(self._waiting) and size < LARGEST_BATCH:
                parcel = self._waiting[len(batch)]
                if batch and parcel.queued_at > queued_by:
                    break
                batch.append(parcel)
                size += parcel.size
        return batch

    def _deliver(self, batch: list[Parcel]) -> None:
        # An instrumented HTTP client must not trace the delivery of traces.
        token = context.attach(context.Context({context._SUPPRESS_INSTRUMENTATION_KEY: True}))
        try:
            by_resource: dict[tuple[str, ...], list[Span]] = {}
            for parcel in batch:
                spans = parcel.open()
                by_resource.setdefault(tuple(spans[0].resource.values()), []).extend(spans)
            for spans in by_resource.values():
                self._destination.send(spans)
        except TryLaterError as trouble:
            self._postpone(batch, trouble)
        except Exception as trouble:
            failed("deliver spans", trouble, spans_lost=sum(parcel.count for parcel in batch))
            self._settle(batch)
        else:
            self._failures, self._trouble = 0, ""
            self._settle(batch)
        finally:
            context.detach(token)

    def _postpone(self, batch: list[Parcel], trouble: TryLaterError) -> None:
        self._trouble = f"The cause: {trouble}."
        warn(f"Spans wait in memory, because {trouble}.")
        now = time.monotonic()
        if stale := [parcel for parcel in batch if now - parcel.queued_at > LONGEST_WAIT_SECONDS]:
            drop(sum(parcel.count for parcel in stale), "they waited too long for delivery", self._trouble)
            self._settle(stale)
        with self._changed:
            self._next_try = now + PAUSES[min(self._failures, len(PAUSES) - 1)]
            self._asked_until = now + min(trouble.after_seconds, LONGEST_WAIT_SECONDS)
            self._failures += 1
            self._changed.notify_all()

    def _settle(self, parcels: list[Parcel]) -> int:
        count = 0
        with self._changed:
            for parcel in parcels:
                if self._waiting and self._waiting[0] is parcel:  # unless it was abandoned meanwhile
                    self._size -= self._waiting.popleft().size
                    self._settled += 1
                    count += parcel.count
            self._changed.notify_all()
        return count


class _Process:
    def __init__(self) -> None:
        self.reset()
        atexit.register(self.finish)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        """What waited at a fork is the parent's to deliver."""
        self.couriers: dict[Destination, _Courier] = {}
        self.dropped_by_last_flush = 0
        self.ending = False

    def courier(self, destination: Destination) -> _Courier:
        if not self.couriers and (workers := sys.modules.get("multiprocessing.util")):
            workers.Finalize(None, self.finish, exitpriority=-100)  # its workers end without running `atexit`
        return self.couriers.get(destination) or self.couriers.setdefault(destination, _Courier(destination))

    def finish(self) -> None:
        self.ending, lost_before = True, self.dropped_by_last_flush
        _wait(EXIT_SECONDS, patient=False)
        for courier in list(self.couriers.values()):
            courier.abandon()
        if (lost := _note_losses()) > lost_before:
            log.warning("This process dropped %s spans in all: %s.", f"{lost:,}", dropped_spans())


_process = _Process()


def post(parcel: Parcel, destinations: tuple[Destination, ...]) -> None:
    for destination in destinations:
        _process.courier(destination).accept(parcel)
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
    targets = [(courier, courier.hurry()) for courier in list(_process.couriers.values())]
    outcomes = [courier.wait(parcels, deadline, patient=patient) for courier, parcels in targets]
    return all(outcomes)


def _note_losses() -> int:
    _process.dropped_by_last_flush = sum(dropped_spans().values())
    return _process.dropped_by_last_flush
