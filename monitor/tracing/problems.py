"""What goes wrong in tracing is counted and logged, and never reaches the application."""

import logging
import os
import threading
import time
from collections import Counter
from contextlib import suppress

QUIET_SECONDS = 60.0

log = logging.getLogger("monitor.tracing")


class _Tally:
    def __init__(self) -> None:
        self.reset()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self.reset)

    def reset(self) -> None:
        # Reentrant, as is every lock here: the garbage collector can close a traced generator at any moment.
        self.lock = threading.RLock()
        self.dropped: Counter[str] = Counter()
        self.logged_at: dict[str, float] = {}


tally = _Tally()


def dropped_spans() -> dict[str, int]:
    """How many spans this process has lost, by reason."""
    with tally.lock:
        return dict(tally.dropped)


def drop(count: int, reason: str, detail: object = "") -> None:
    with tally.lock:
        tally.dropped[reason] += count
        total = tally.dropped[reason]
    warn(f"Spans were dropped ({total:,} so far): {reason}. {detail}".strip(), topic=reason)


def warn(message: str, *, topic: str | None = None, trouble: BaseException | None = None) -> None:
    """At most once a minute for each topic, since whatever fails once will fail on every request."""
    now, topic = time.monotonic(), topic or message
    if now - tally.logged_at.get(topic, -QUIET_SECONDS) >= QUIET_SECONDS:
        tally.logged_at[topic] = now
        with suppress(Exception):
            log.warning("%s", message, exc_info=trouble)


def failed(action: str, trouble: Exception, *, spans_lost: int = 0) -> None:
    with suppress(Exception):  # the stack may be exhausted
        warn(f"Tracing failed to {action}.", trouble=trouble)
        if spans_lost:
            drop(spans_lost, f"tracing failed to {action}")
