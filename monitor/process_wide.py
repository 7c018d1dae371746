"""Changes to the whole process, which last only as long as some of our work needs them."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps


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
