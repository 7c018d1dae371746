"""Keeps an evaluation's capture with the work that its app hands to other threads.

A new thread starts with no context, so its spans would miss the trajectory and pass for live traffic. Work that does
not come from an evaluation is left as it is, since the same process may be serving real requests.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from functools import cache, partial
from typing import Any

from opentelemetry import context

from monitor.tracing import places


def _in_capture() -> bool:
    return places.capture_in(context.get_current()) is not None


@cache
def follow_threads() -> None:
    """For the rest of the process: a call that timed out may start threads after its evaluation has ended."""
    plain_start, plain_submit = threading.Thread.start, ThreadPoolExecutor.submit

    def start(thread: threading.Thread) -> None:
        if _in_capture():
            vars(thread)["run"] = partial(copy_context().run, thread.run)
        plain_start(thread)

    def submit(pool: ThreadPoolExecutor, work: Callable[..., Any], /, *values: Any, **named: Any) -> Future[Any]:
        if not _in_capture():
            return plain_submit(pool, work, *values, **named)
        # The pool's own thread is started outside the capture, as it may serve real requests later.
        return Context().run(plain_submit, pool, partial(copy_context().run, work, *values, **named))

    threading.Thread.start = start  # type: ignore[method-assign, assignment]
    ThreadPoolExecutor.submit = submit  # type: ignore[method-assign, assignment]
