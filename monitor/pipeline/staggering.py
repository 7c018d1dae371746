"""Runs that fall due together start a few at a time, or they would fight for the registry and for memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

AT_ONCE = 4
HEAD_START_SECONDS = 3.0  # after this a run gives its place up, so that a slow one holds up no other

_places = threading.Semaphore(AT_ONCE)


@contextmanager
def staggered() -> Iterator[None]:
    given_up = threading.Lock()

    def give_up_the_place() -> None:
        if given_up.acquire(blocking=False):
            _places.release()

    timer = threading.Timer(HEAD_START_SECONDS, give_up_the_place)
    _places.acquire()
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        give_up_the_place()
