"""Keeps an evaluation's capture with the work that its app hands to other threads, and to child processes.

A new thread starts with no context, so its spans would miss the trajectory and pass for live traffic. Work that does
not come from an evaluation is left as it is, since the same process may be serving real requests.
"""

import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from opentelemetry import context

from monitor.process_wide import shared_change
from monitor.tracing import active


def _in_capture() -> bool:
    return active.capture_in(context.get_current()) is not None


@shared_change
def following_threads() -> Iterator[None]:
    plain_start, plain_submit, plain_popen = (
        threading.Thread.start,
        ThreadPoolExecutor.submit,
        subprocess.Popen.__init__,
    )

    def start(thread: threading.Thread) -> None:
        if _in_capture():
            vars(thread)["run"] = partial(copy_context().run, thread.run)
        plain_start(thread)

    def submit(pool: ThreadPoolExecutor, work: Callable[..., Any], /, *values: Any, **named: Any) -> Future[Any]:
        if not _in_capture():
            return plain_submit(pool, work, *values, **named)
        # The pool's own thread is started outside the capture, as it may serve real requests later.
        return Context().run(plain_submit, pool, partial(copy_context().run, work, *values, **named))

    def popen(*values: Any, **named: Any) -> None:
        if _in_capture():  # a child cannot hand its spans back, so it makes none
            given = named.get("env")
            named["env"] = {**(os.environ if given is None else given), "MONITOR_TRACING": "off"}
        plain_popen(*values, **named)

    replacements: list[tuple[type, str, object, object]] = [
        (threading.Thread, "start", plain_start, start),
        (ThreadPoolExecutor, "submit", plain_submit, submit),
        (subprocess.Popen, "__init__", plain_popen, popen),
    ]
    for owner, name, _, ours in replacements:
        setattr(owner, name, ours)
    yield
    for owner, name, plain, ours in replacements:
        if vars(owner)[name] is ours:  # or else the app has wrapped it since, and its wrapper must stay
            setattr(owner, name, plain)
