"""Changes to the whole process: settings that last only while our work needs them, and its end on a signal."""

import gc
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from typing import TypeVar

_ALLOCATIONS_A_ROUND = 50_000

CUT_OFF_SECONDS = 40.0  # the files in jobs/ allow a process 45 seconds to stop

_SIGNAL_POLL_SECONDS = 0.05

T = TypeVar("T")
log = logging.getLogger(__name__)


def shared_change(change: Callable[[], Iterator[None]]) -> Callable[[], AbstractContextManager[None]]:
    """As `contextmanager`, for blocks that may overlap: the first to enter makes the change, and the last undoes it."""
    lock, undo, users = threading.Lock(), ExitStack(), 0

    @wraps(change)
    def use() -> Iterator[None]:
        nonlocal users
        with lock:
            if not users:
                undo.enter_context(contextmanager(change)())
            users += 1
        try:
            yield
        finally:
            with lock:
                users -= 1
                if not users:
                    undo.close()

    return contextmanager(use)


@shared_change
def collecting_seldom() -> Iterator[None]:
    """Run the garbage collector seldom, for work that makes many objects and few cycles."""
    usual = gc.get_threshold()[0]
    seldom = usual and max(usual, _ALLOCATIONS_A_ROUND)  # 0 turns collection off
    gc.set_threshold(seldom)
    yield
    if gc.get_threshold()[0] == seldom:  # or else the program has chosen another since
        gc.set_threshold(usual)


def stop_on_signal(stop: threading.Event, *, cut_off_status: int) -> None:
    """Set `stop` on SIGTERM or Ctrl-C, so that runs have a limited time to save. A second signal ends the process."""

    def wind_down(signal_number: int, _frame: object) -> None:
        stop.set()
        signal.signal(signal_number, signal.SIG_DFL)
        timer = threading.Timer(CUT_OFF_SECONDS, cut_off, [cut_off_status])
        timer.daemon = True
        timer.start()

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, wind_down)


def result_of(future: Future[T]) -> T:
    """`future.result()` that lets signal handlers run. Once Polars is imported, Ctrl-C wakes no untimed wait."""
    while not future.done():
        wait([future], _SIGNAL_POLL_SECONDS)
    return future.result()


def cut_off(status: int) -> None:
    log.warning("A run did not stop in time. It is safe to cut it off: the next one takes it up.")
    os._exit(status)
