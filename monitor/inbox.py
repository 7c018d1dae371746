"""Where spans wait on disk for the next run: a folder for each endpoint, a file for each delivery.

Applications write here through the Tracer, so this module imports nothing heavy.
"""

import time
import uuid
from hashlib import sha256
from pathlib import Path
from typing import Literal

from monitor.home import private_folder, sync_to_disk

# An OTLP export request; a JSON list of spans; traces that a run found unfinished.
Kind = Literal["pb", "json", "waiting"]
_NAME_FILE = "endpoint"


def folder_name(endpoint_name: str) -> str:
    return sha256(endpoint_name.encode()).hexdigest()[:24]


class Inbox:
    def __init__(self, home: Path, endpoint_name: str) -> None:
        self._home, self._endpoint_name = home, endpoint_name
        self.folder = home / "inbox" / folder_name(endpoint_name)

    def put(self, content: bytes, kind: Kind, arrived_ns: int | None = None) -> Path:
        """Once this returns, the content survives a power cut. A reader never sees a part of it."""
        if not (self.folder / _NAME_FILE).exists():
            for folder in (self._home, self.folder.parent, self.folder):
                private_folder(folder)
            _write_whole(self.folder / _NAME_FILE, self._endpoint_name.encode())
            sync_to_disk(self.folder.parent)
        path = self.folder / f"{arrived_ns or time.time_ns():020}-{uuid.uuid4().hex}.{kind}"
        _write_whole(path, content)
        return path

    def files(self) -> list[Path]:
        """In order of arrival."""
        return sorted(self.folder.glob("[0-9]*-*"), key=lambda path: path.name)


def arrival_ns(file: Path) -> int:
    return int(file.name.partition("-")[0])


def endpoints(home: Path, *, except_folders: set[str]) -> list[str]:
    """The names that have an inbox."""
    names = home.glob(f"inbox/*/{_NAME_FILE}")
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
