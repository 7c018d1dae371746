"""Where spans wait on disk for the next run: a folder for each endpoint, a file for each delivery.

Applications write here through the Tracer, so this module imports nothing heavy.
"""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Literal, Protocol

from monitor.common.home import private_folder, sync_to_disk
from monitor.errors import StorageError

# An OTLP export request; a JSON list of spans; traces that a run found unfinished.
Kind = Literal["pb", "json", "waiting"]
DEFAULT_LIMIT_MB = 2048  # for each endpoint
NAME_FILE = "endpoint"
_SMALLEST_FILE = 16 * 2**10  # what a file counts as, so that the limit bounds their number too
_SPARE_BYTES, _SPARE_SHARE = 2**30, 0.02  # the lesser of these is left free on the disk
_RECOUNT_SECONDS = 2.0
_ABANDONED_SECONDS = 3600


def folder_name(endpoint_name: str) -> str:
    return sha256(endpoint_name.encode()).hexdigest()[:24]


class InboxFile(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def suffix(self) -> str: ...
    def read_bytes(self) -> bytes: ...
    def unlink(self, missing_ok: bool = ...) -> None: ...


@dataclass(slots=True)
class _KnownSize:
    """An inbox's size when it was last measured, and what this process has added since."""

    size: int
    changed_ns: int
    holds_until: float


_known_sizes: dict[tuple[type, Path], _KnownSize] = {}


class Inbox:
    def __init__(self, home: Path, endpoint_name: str) -> None:
        self._home, self._endpoint_name = home, endpoint_name
        self.folder = home / "inbox" / folder_name(endpoint_name)

    def put(
        self, content: bytes, kind: Kind, arrived_ns: int | None = None, *, masked_by: str | None = None
    ) -> InboxFile:
        """Add a file. Once this returns, it survives a power cut, and a reader never sees a part of it.

        `masked_by` is the fingerprint of the Redactor that has masked it. Raises StorageError if the inbox is full.
        """
        self._prepare(len(content) if kind != "waiting" else None)
        if kind != "waiting":  # that one replaces larger files, and a run must be able to empty a full inbox
            self._reserve(len(content))
        name = "-".join(filter(None, [f"{arrived_ns or time.time_ns():020}", uuid.uuid4().hex, masked_by]))
        return self._write(f"{name}.{kind}", content)

    def replace(self, file: InboxFile, name: str, content: bytes) -> None:
        """Write a file of this name, and only then delete the file that it replaces."""
        self._write(name, content)
        file.unlink(missing_ok=True)

    def remove_abandoned_files(self) -> None:
        """Delete the half-written files that killed writers left, which nothing reads."""
        for path in self.folder.glob(".*.tmp"):
            with suppress(FileNotFoundError):
                if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                    path.unlink()

    def files(self) -> list[InboxFile]:
        """The files that wait, in order of arrival."""
        return sorted(self.folder.glob("[0-9]*-*"), key=lambda path: path.name)

    def _reserve(self, size: int) -> None:
        """Count a new file against the size limit, which keeps an inbox that no run reads from growing without end."""
        size, limit_mb, key = max(size, _SMALLEST_FILE), _limit_mb(), (type(self), self.folder)
        use = _known_sizes.get(key)
        if (
            use is None
            or time.monotonic() > use.holds_until
            or (use.size + size > limit_mb * 2**20 and self._changed_ns() != use.changed_ns)
        ):
            use = _known_sizes[key] = self._measured()
        if use.size + size > limit_mb * 2**20:
            raise StorageError(
                f"The inbox of {self._endpoint_name!r} has reached its limit of {limit_mb:,g} MB. See that its monitor "
                "exists and that `monitor serve` or `monitor run` is running, or raise MONITOR_INBOX_MB."
            )
        use.size += size

    def _measured(self) -> _KnownSize:
        started, changed_ns = time.monotonic(), self._changed_ns()
        size = sum(max(size, _SMALLEST_FILE) for size in self._sizes())
        now = time.monotonic()
        return _KnownSize(
            size, changed_ns, now + max(_RECOUNT_SECONDS, 100 * (now - started))
        )  # at most 1% of the time

    def _prepare(self, new_bytes: int | None) -> None:
        if not (self.folder / NAME_FILE).exists():
            for folder in (self._home, self.folder.parent, self.folder):
                private_folder(folder)
            _write_whole(self.folder / NAME_FILE, self._endpoint_name.encode())
            sync_to_disk(self.folder.parent)
        if new_bytes is not None:
            disk = shutil.disk_usage(self.folder)
            if disk.total and disk.free - new_bytes < min(_SPARE_BYTES, disk.total * _SPARE_SHARE):
                raise StorageError(f"The disk of {self._home} is nearly full.")

    def _write(self, name: str, content: bytes) -> InboxFile:
        _write_whole(self.folder / name, content)
        return self.folder / name

    def _changed_ns(self) -> int:
        return self.folder.stat().st_mtime_ns

    def _sizes(self) -> Iterator[int]:
        self.remove_abandoned_files()
        with os.scandir(self.folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # a run took it
                    if entry.name != NAME_FILE:
                        yield entry.stat().st_size


def _limit_mb() -> float:
    text = os.environ.get("MONITOR_INBOX_MB", "").strip()
    with suppress(ValueError):
        if (limit := float(text or DEFAULT_LIMIT_MB)) > 0:
            return limit
    raise StorageError(f"MONITOR_INBOX_MB must be a number of megabytes above 0, not {text!r}.")


def arrival_ns(file: InboxFile) -> int:
    return int(file.name.partition("-")[0])


def endpoints(home: Path, *, except_folders: set[str]) -> list[str]:
    """The endpoint names that have an inbox."""
    names = home.glob(f"inbox/*/{NAME_FILE}")
    return [name.read_bytes().decode(errors="replace") for name in names if name.parent.name not in except_folders]


def _write_whole(path: Path, content: bytes) -> None:
    unfinished = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        unfinished.write_bytes(content)
        sync_to_disk(unfinished)
        unfinished.replace(path)
        sync_to_disk(path.parent)
    finally:
        unfinished.unlink(missing_ok=True)
