"""Finding and opening the files that a path, folder or glob names."""

import glob
import gzip
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import IO, cast

from monitor.errors import SourceError
from monitor.sources.formats import BY_EXTENSION, ROTATION_SUFFIX, extension_of

_ROTATED = re.compile(rf"(?:{ROTATION_SUFFIX})?(?:\.gz)?")
_GZIP = b"\x1f\x8b"
_NOT_FINISHED = (".tmp", ".part", ".partial", ".swp", ".crc", ".lock", "~")


@dataclass(frozen=True, slots=True)
class FileInfo:
    path: str
    size: int
    mtime_ns: int


def matching_files(location: str, home: Path) -> list[FileInfo]:
    """The files at `location`, with those that logrotate made of them. The monitor's own files are never among them."""
    if "://" in location and not location.startswith("file://"):
        raise SourceError(f"{location.partition('://')[0]}:// is not a kind of source that can be read")
    location = location.removeprefix("file://")
    literal = not glob.has_magic(location) or Path(location).exists()
    pattern = glob.escape(location) if literal else location
    paths: set[str] = set()
    for match in glob.iglob(pattern, recursive=True):  # noqa: PTH207 - Path.glob takes no absolute pattern
        if Path(match).is_dir():
            paths.update(_logs_under(match))
        elif literal or not match.endswith(_NOT_FINISHED):
            paths.add(match)
    for ending in () if pattern.endswith(("*", "/")) else ("[._-][0-9]*", ".gz"):
        rotated = glob.iglob(pattern + ending, recursive=True)  # noqa: PTH207
        paths.update(path for path in rotated if _is_rotation_of(path, pattern))
    own = (f"{home}/tables/", f"{home}/inbox/")
    return described(path for path in paths if not path.startswith(own))


def _is_rotation_of(path: str, pattern: str) -> bool:
    name, wanted = Path(path).name, Path(pattern).name
    return any(_ROTATED.fullmatch(name[end:]) and fnmatchcase(name[:end], wanted) for end in range(1, len(name)))


def _logs_under(folder: str) -> Iterator[str]:
    def unreadable(error: OSError) -> None:
        raise SourceError(f"cannot list {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=unreadable):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        logs = (name for name in names if not name.startswith((".", "_")) and extension_of(name) in BY_EXTENSION)
        yield from (f"{parent.rstrip('/')}/{name}" for name in logs)


def neighbours(paths: Iterable[str]) -> list[FileInfo]:
    """Every file in the folders of these."""
    folders = {glob.escape(str(Path(path).parent)) for path in paths}
    return described(path for folder in folders for path in glob.iglob(f"{folder}/*"))  # noqa: PTH207


def described(paths: Iterable[str]) -> list[FileInfo]:
    """Those that are regular files now. A pipe would hang the run."""
    files = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 - a Path for each of many thousand files costs more than the call
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISREG(status.st_mode):
            files.append(FileInfo(path, status.st_size, status.st_mtime_ns))
    return files


@contextmanager
def opened(path: str) -> Iterator[IO[bytes]]:
    with Path(path).open("rb", buffering=2**18) as stream:
        yield cast(IO[bytes], gzip.GzipFile(fileobj=stream)) if stream.peek(2).startswith(_GZIP) else stream
