"""Starting, timing, killing and reusing the processes that run guarded SQL."""

import atexit
import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

from monitor.common.shared_storage import TABLES_URL
from monitor.errors import QueryError
from monitor.warehouse.sandbox.worker import FRAME, MEMORY_LIMIT_MB, main

MOST_WORKERS = 8
LONGEST_SQL = 100_000
_START_SECONDS = 60.0
_IDLE_SECONDS = 30.0
# These libraries would set address space aside, which counts against the memory limit.
_NO_RESERVATIONS = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {main.__module__} import main; main()"

_places = threading.Semaphore(MOST_WORKERS)
_spare: list["Worker"] = []  # kept warm: one for good, and the others while many monitors run together


class Worker:
    """A child process, replaced when a query has cost it its life."""

    _views: Path | None
    _storage: dict[str, str]

    def __init__(self) -> None:
        self._start()

    def query(self, views: Path, files: list[str], sql: str, now: datetime, most_rows: int, seconds: float) -> pa.Table:
        if len(sql) > LONGEST_SQL:
            raise QueryError(f"The query is longer than {LONGEST_SQL:,} characters.")
        if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in sql):
            raise QueryError("The query holds a NUL or a broken character.")
        if not self.alive or self._storage != _storage_settings():
            self.end()
            self._start()
        if self._views != views:
            self._ask(_START_SECONDS, views=str(views), files=files)
            self._views = views
        return pa.ipc.open_stream(self._ask(seconds, sql=sql, now=now.isoformat(), most_rows=most_rows)).read_all()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close_views(self) -> None:
        if self._views and self.alive:
            with suppress(QueryError):
                self._ask(_START_SECONDS)
        self._views = None

    def end(self) -> None:
        with suppress(OSError), self._process:  # closes the pipes, and waits
            self._process.kill()

    def _start(self) -> None:
        self._views, self._storage = None, _storage_settings()
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, *sys.path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | _NO_RESERVATIONS,
                start_new_session=True,
            )
        except OSError as error:
            raise QueryError(f"Cannot start a process for the query: {error.strerror}.") from None

    def _ask(self, seconds: float, **request: Any) -> bytes:
        process, overran, reply = self._process, threading.Event(), None
        assert process.stdin and process.stdout

        def cut_off() -> None:
            overran.set()
            process.kill()

        timer = threading.Timer(seconds, cut_off)
        timer.start()
        try:
            with suppress(OSError):
                process.stdin.write(json.dumps(request | {"seconds": seconds}).encode() + b"\n")
                process.stdin.flush()
                if len(frame := process.stdout.read(FRAME.size)) == FRAME.size:
                    failed, size = FRAME.unpack(frame)
                    reply = body if len(body := process.stdout.read(size)) == size else None
        finally:
            timer.cancel()
            if reply is None or overran.is_set():
                self.end()
        if overran.is_set():
            raise QueryError(f"The query ran for more than {seconds:g} s and was stopped.")
        if reply is None:
            raise QueryError(f"The query's process died, as it does past {MEMORY_LIMIT_MB:,} MB of memory.")
        if failed:
            raise QueryError(reply.decode())
        return reply


def _storage_settings() -> dict[str, str]:
    """A worker keeps the environment that it started with, and credentials may be renewed in ours."""
    names = (TABLES_URL, "AWS_") if os.environ.get(TABLES_URL) else ()
    return {name: value for name, value in os.environ.items() if name.startswith(names)}


@contextmanager
def borrowed_worker() -> Iterator[Worker]:
    with _places:
        try:
            worker = _spare.pop()
        except IndexError:
            worker = Worker()
        try:
            yield worker
        finally:
            worker.close_views()
            if worker.alive:
                _keep(worker)
            else:
                worker.end()


def _keep(worker: Worker) -> None:
    _spare.append(worker)
    if len(_spare) > 1:
        timer = threading.Timer(_IDLE_SECONDS, _end_spares, [1])
        timer.daemon = True
        timer.start()


@atexit.register
def _end_spares(keep: int = 0) -> None:
    with suppress(IndexError):  # borrowed meanwhile
        while len(_spare) > keep:
            _spare.pop(0).end()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_spare.clear)  # two processes on one pipe would get each other's results
