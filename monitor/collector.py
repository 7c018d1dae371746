"""Calls in flight, and a slice's rows, outlive many rounds of the garbage collector, which wastes much CPU on them."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ALLOCATIONS_A_ROUND = 50_000
_lock = threading.Lock()
_earlier: list[tuple[int, int, int]] = []  # one for each run under way; the first is the process's own setting


@contextmanager
def collecting_seldom() -> Iterator[None]:
    with _lock:
        _earlier.append(usual := gc.get_threshold())
        if usual[0]:  # 0 turns collection off
            gc.set_threshold(max(usual[0], _ALLOCATIONS_A_ROUND))
    try:
        yield
    finally:
        with _lock:
            gc.set_threshold(*_earlier.pop())
