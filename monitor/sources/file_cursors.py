"""Which files have something new, and where in them it starts.

A file is known by its content, not by its name or inode: by its first bytes, and by the last row that was read.
Anything in doubt is read again from the start, which costs time but never a double row.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import IO, NamedTuple

from monitor.sources.folders import FileInfo, described, neighbours, opened

MARK_BYTES = 1024
UNREADABLE = (OSError, EOFError, zlib.error)


class FileCursor(NamedTuple):
    size: int = -1
    mtime_ns: int = 0
    finished: bool = False
    offset: int = 0
    lines: int = 0
    head: str = ""  # marks; empty for a format that does not grow
    tail: str = ""
    timed: bool = False  # the file has a time column
    first_row: str = ""  # a digest, where ids are made
    followed: bool = False  # it was renamed out of the source's pattern

    def is_of(self, file: FileInfo) -> bool:
        return (self.size, self.mtime_ns) == (file.size, file.mtime_ns)


@dataclass(frozen=True, slots=True)
class Unit:
    """A piece of ingest that needs nothing else: read this file from here."""

    file: FileInfo
    cursor: FileCursor


def mark(data: bytes) -> str:
    return f"{len(data)}:{sha256(data).hexdigest()[:16]}"


def _marked_length(marked: str) -> int:
    return int(marked.partition(":")[0])


def continues(stream: IO[bytes], cursor: FileCursor) -> bool:
    stream.seek(0)
    if not cursor.head or mark(stream.read(_marked_length(cursor.head))) != cursor.head:
        return False
    stream.seek(cursor.offset - _marked_length(cursor.tail))
    return mark(stream.read(_marked_length(cursor.tail))) == cursor.tail


def plan(listed: list[FileInfo], cursors: Mapping[str, FileCursor]) -> tuple[list[Unit], dict[str, FileCursor | None]]:
    """The units to read, newest file first; and the cursors that renamed and vanished files change."""
    files = {file.path: file for file in listed}
    files |= {file.path: file for file in described(p for p, c in cursors.items() if c.followed and p not in files)}
    valid = {path: cursor for path, cursor in cursors.items() if path in files and _still_holds(cursor, files[path])}
    lost = {path: cursor for path, cursor in cursors.items() if path not in valid}
    changes: dict[str, FileCursor | None] = dict.fromkeys(lost)
    if seekers := [cursor for cursor in lost.values() if cursor.head]:
        # Rotation can move a file's last lines out of the pattern before we have read them.
        oldest = min(cursor.mtime_ns for cursor in seekers)
        outside = [file for file in neighbours(lost) if file.path not in files and file.mtime_ns >= oldest]
        for file, cursor in _find_again(seekers, [file for file in files.values() if file.path not in valid] + outside):
            followed = file.path not in files or (file.path in cursors and cursors[file.path].followed)
            changes[file.path] = valid[file.path] = cursor._replace(followed=followed, finished=False)
            files[file.path] = file
    units = [Unit(file, valid.get(path, FileCursor())) for path, file in files.items() if file.size]
    due = [unit for unit in units if not (unit.cursor.finished and unit.cursor.is_of(unit.file))]
    return sorted(due, key=lambda unit: (-unit.file.mtime_ns, unit.file.path)), changes


def _still_holds(cursor: FileCursor, file: FileInfo) -> bool:
    # The same size with a new time is an edit in place, which the marks may not show.
    return cursor.is_of(file) or (cursor.size != file.size and _continues_in(file, cursor))


def _continues_in(file: FileInfo, cursor: FileCursor) -> bool:
    try:
        with opened(file.path) as stream:
            return continues(stream, cursor)
    except UNREADABLE:
        return False


def _find_again(seekers: list[FileCursor], files: list[FileInfo]) -> list[tuple[FileInfo, FileCursor]]:
    by_head: dict[str, list[FileCursor]] = {}
    for cursor in seekers:
        by_head.setdefault(cursor.head, []).append(cursor)
    lengths = set(map(_marked_length, by_head))
    found = []
    for file in files:
        try:
            with opened(file.path) as stream:
                head = stream.read(MARK_BYTES)
        except UNREADABLE:
            continue
        alike = [cursor for length in lengths for cursor in by_head.get(mark(head[:length]), [])]
        if same := next((cursor for cursor in alike if _still_holds(cursor, file)), None):
            by_head[same.head].remove(same)
            found.append((file, same))
    return found
