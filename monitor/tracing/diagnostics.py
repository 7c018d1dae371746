"""Counts dropped spans and logs the Tracer's own failures, which must never raise into the application."""

import logging
import os
import threading
import time
from collections import Counter
from contextlib import suppress

QUIET_SECONDS = 60.0

log = logging.getLogger("monitor.tracing")


class _Counters:
    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        # Reentrant, as is every lock here: the garbage collector can close a traced generator at any moment.
        self.lock = threading.RLock()
        self.dropped: Counter[str] = Counter()
        self.logged_at: dict[str, float] = {}


counters = _Counters()


def dropped_spans() -> dict[str, int]:
    """How many spans this process has lost, by reason."""
    with counters.lock:
        return dict(counters.dropped)


def drop(count: int, reason: str, detail: object = "") -> None:
    with counters.lock:
        counters.dropped[reason] += count
        total = counters.dropped[reason]
    warn(f"Spans were dropped ({total:,} so far): {reason}. {detail}".strip(), topic=reason)


def warn(message: str, *, topic: str | None = None, error: BaseException | None = None) -> None:
    """Log at most once a minute for each topic, since whatever fails once may fail on every request."""
    now, topic = time.monotonic(), topic or message
    if now - counters.logged_at.get(topic, -QUIET_SECONDS) >= QUIET_SECONDS:
        counters.logged_at[topic] = now
        with suppress(Exception):
            log.warning("%s", message, exc_info=error)


def failed(action: str, error: Exception, *, spans_lost: int = 0) -> None:
    with suppress(Exception):  # the stack may be exhausted
        warn(f"Tracing failed to {action}.", error=error)
        if spans_lost:
            drop(spans_lost, f"tracing failed to {action}")
