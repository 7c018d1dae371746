"""Which files have something new, and where in them it starts.

A file is known by its content, not by its name or inode: by its first bytes, and by the last row that was read.
Anything in doubt is read again from the start, which costs time but never a double row.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import PurePath
from typing import IO, Literal, NamedTuple

from monitor.errors import SourceError
from monitor.sources.files.folders import UNREADABLE, FileInfo, described, neighbours, opened
from monitor.sources.formats import COMPRESSION_SUFFIX, ROTATION_SUFFIX

MARK_BYTES = 1024
_ROUNDING_NS = 2 * 10**9  # bzip2 and some file systems keep only the whole seconds of a file's time
_ROTATION = re.compile(ROTATION_SUFFIX)
_DATE = re.compile(r"(?<!\d)(?:20\d\d[-_.]?[01]\d[-_.]?[0-3]\d|[12]\d{9})")
_ARCHIVE_FOLDERS = frozenset(("archive", "archived", "archives", "old", "rotated"))
_OTHER_COMPRESSION = (".zip", ".7z", ".lz4", ".lz", ".lzma", ".lzo", ".br", ".Z", ".tar", ".tgz")

FromTop = Literal["", "reading", "waiting"]  # a reading from the top is over, is unfinished, or waits at its last row


class FileCursor(NamedTuple):
    """How far a file was read, and how to know it again. Stored as a list: a new field goes last, with a default."""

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
    # What shows the file to be a log, and no export: it grew before the last run, grew earlier, or was rotated away.
    log: Literal["", "growing", "idle", "rotated"] = ""
    last_row: str = ""  # a mark of its time and request, which a new export of the same rows has too
    header: Sequence[str] = ()  # of a CSV file: the delimiter, and then the names
    from_top: FromTop = ""
    replaced_whole: bool = False  # the file before it under this name was, as each export is

    def is_of(self, file: FileInfo) -> bool:
        return (self.size, self.mtime_ns) == (file.size, file.mtime_ns)


@dataclass(frozen=True, slots=True)
class FileUnit:
    """A unit of work that any process can do by itself: read this file from this cursor on."""

    file: FileInfo
    cursor: FileCursor


def mark(data: bytes) -> str:
    """A fingerprint of some bytes of a file: their length and digest."""
    return f"{len(data)}:{sha256(data).hexdigest()[:16]}"


def _marked_length(marked: str) -> int:
    return int(marked.partition(":")[0])


def starts_alike(stream: IO[bytes], cursor: FileCursor) -> bool:
    stream.seek(0)
    return bool(cursor.head) and mark(stream.read(_marked_length(cursor.head))) == cursor.head


def continues(stream: IO[bytes], cursor: FileCursor) -> bool:
    if not starts_alike(stream, cursor):
        return False
    stream.seek(cursor.offset - _marked_length(cursor.tail))
    return mark(stream.read(_marked_length(cursor.tail))) == cursor.tail


def log_name(path: str) -> str:
    """`app.csv` for app.csv.2.gz and for app-2027-01-31.csv."""
    return _ROTATION.sub(lambda found: "." * found[0].endswith("."), COMPRESSION_SUFFIX.sub("", PurePath(path).name))


class FilePlan:
    """Matches the listed files, and those that rotation made of them, to cursors, to find what a run must read."""

    def __init__(self, listed: list[FileInfo], cursors: Mapping[str, FileCursor], named: str, encoding: str) -> None:
        """`named` is the source's location, which may be one file."""
        self._before, self._encoding = cursors, encoding
        self._listed = {file.path for file in listed}
        followed = described(path for path, cursor in cursors.items() if cursor.followed and path not in self._listed)
        self.files = {file.path: file for file in (*listed, *followed)}
        self._cursors = {
            path: _with_growth_noted(cursor, file)
            for path, cursor in cursors.items()
            if (file := self.files.get(path)) and self._still_holds(cursor, file)
        }
        lost = {path: cursor for path, cursor in cursors.items() if path not in self._cursors}
        self.unfound: dict[str, FileCursor] = {}  # logs that may have got more lines before they went
        moved = self._follow_rotations(lost, named)
        self._start_new_files(lost, moved, named)

    def units(self) -> list[FileUnit]:
        """The files that have something to read, each with its cursor, newest first."""
        units = (FileUnit(file, self._cursors[path]) for path, file in self.files.items() if file.size)
        due = [
            unit for unit in units if not (unit.cursor.finished and unit.cursor.is_of(unit.file)) or _lacks_header(unit)
        ]
        return sorted(due, key=lambda unit: (-unit.file.mtime_ns, unit.file.path))

    def changes(self) -> dict[str, FileCursor | None]:
        """The cursors to store before anything is read."""
        after = {path: cursor for path, cursor in self._cursors.items() if cursor != FileCursor()}
        return {path: after.get(path) for path in {*self._before, *after} if after.get(path) != self._before.get(path)}

    def _follow_rotations(self, lost: dict[str, FileCursor], named: str) -> dict[str, str]:
        """Find the lost files again, and the generations after them. Returns the new path of each that is found."""
        lost = {path: cursor for path, cursor in lost.items() if cursor.head or not cursor.offset}  # files of lines
        if not lost:
            return {}
        # Rotation can move a file's last lines out of the pattern before we have read them.
        oldest = min(cursor.mtime_ns for cursor in lost.values()) - _ROUNDING_NS
        outside = [file for file in neighbours(lost) if file.path not in self.files and file.mtime_ns >= oldest]
        new = [file for path, file in self.files.items() if path not in self._cursors]
        moved = {}
        for path, file in self._find_again(lost, new + outside):
            cursor, moved[path] = lost[path], file.path
            cursor = cursor._replace(followed=file.path not in self._listed, log="rotated" if cursor.log else "")
            # With nothing new, only its time may differ. Otherwise the size says nothing, since it may be compressed.
            same = cursor.size == file.size
            self._add(file, cursor._replace(mtime_ns=file.mtime_ns) if same else cursor._replace(finished=False))
        for path, cursor in lost.items():
            is_replaced = (path in self._listed or path == named) and cursor.log != "rotated"
            may_have_generations = is_replaced and cursor.mtime_ns
            newer = [file for file in outside if file.mtime_ns >= cursor.mtime_ns] if may_have_generations else []
            for file in self._generations(path, moved.get(path), newer):
                self._add(file, FileCursor(followed=True, header=cursor.header))
            if cursor.head and path not in moved:
                was_in_use = cursor.log == "growing" or not cursor.finished
                if was_in_use or (is_replaced and (cursor.log or _looks_rotated(path, cursor, named, newer))):
                    self.unfound[path] = cursor
        return moved

    def _add(self, file: FileInfo, cursor: FileCursor) -> None:
        self.files[file.path], self._cursors[file.path] = file, cursor

    def _generations(self, log: str, moved_to: str | None, newer: list[FileInfo]) -> list[FileInfo]:
        """Files that this log was between two runs. They are named as its known generations are, or else by a date."""
        if not (newer := [file for file in newer if file.path not in self._cursors]):
            return []
        followed = (path for path, cursor in self._cursors.items() if cursor.followed)
        known = [path for path in followed if path == moved_to or log_name(path) == PurePath(log).name]
        if schemes := {_naming_scheme(path, log) for path in known}:
            return [file for file in newer if _naming_scheme(file.path, log) in schemes]
        return [file for file in newer if _is_plainly_a_generation(file.path, log)]

    def _start_new_files(self, lost: dict[str, FileCursor], moved: dict[str, str], named: str) -> None:
        """A file that is read from its top inherits what is known of the log."""
        by_age = sorted(self._before.items(), key=lambda pair: pair[1].mtime_ns)
        new = [path for path in self.files if path not in self._cursors]
        headers = {log_name(path): cursor.header for path, cursor in (by_age if new else ()) if cursor.header}
        for path in new + [named] * (named in lost and named not in self.files):
            before, file = lost.get(path, FileCursor()), self.files.get(path)
            cursor = FileCursor(
                followed=before.followed and path not in self._listed,
                log="idle" if before.log in ("growing", "idle") and (path in moved or not before.head) else "",
                header=before.header or (headers.get(log_name(path), ()) if headers else ()),
                replaced_whole=path not in moved and (before.replaced_whole or bool(before.head)),
            )
            # The time of a file that is empty or absent tells which generations came after it.
            self._cursors[path] = cursor._replace(mtime_ns=before.mtime_ns)
            if file and not file.size:
                self._cursors[path] = cursor._replace(size=0, mtime_ns=file.mtime_ns)

    def _still_holds(self, cursor: FileCursor, file: FileInfo) -> bool:
        # The same size with a new time is an edit in place, which the marks may not show.
        return cursor.is_of(file) or (cursor.size != file.size and self._continues_in(file, cursor))

    def _continues_in(self, file: FileInfo, cursor: FileCursor) -> bool:
        try:
            with opened(file.path, self._encoding) as stream:
                return continues(stream, cursor)
        except (SourceError, *UNREADABLE):
            return False

    def _find_again(self, lost: dict[str, FileCursor], files: list[FileInfo]) -> Iterator[tuple[str, FileInfo]]:
        by_head: dict[str, list[str]] = {}
        for path, cursor in lost.items():
            if cursor.head:
                by_head.setdefault(cursor.head, []).append(path)
        lengths = set(map(_marked_length, by_head))
        for file in files if by_head else ():
            try:
                with opened(file.path, self._encoding) as stream:
                    head = stream.read(MARK_BYTES)
            except (SourceError, *UNREADABLE):
                continue
            for path in [path for length in lengths for path in by_head.get(mark(head[:length]), [])]:
                # The copy that rotation makes has a new time, and is no edit.
                is_copy = file.path not in self._listed or file.path.startswith((f"{path}.", f"{path}-"))
                if self._continues_in(file, lost[path]) if is_copy else self._still_holds(lost[path], file):
                    by_head[lost[path].head].remove(path)
                    yield path, file
                    break


def _lacks_header(unit: FileUnit) -> bool:
    """Whether a CSV file's cursor was stored without the header, which is lost once the file is truncated."""
    return unit.cursor.offset > 0 and not unit.cursor.header and unit.file.path.endswith((".csv", ".tsv"))


def _with_growth_noted(cursor: FileCursor, file: FileInfo) -> FileCursor:
    # An export that was caught half written grows too, but before its first reading has ended.
    if not cursor.is_of(file) and cursor.log != "rotated" and not cursor.from_top:
        return cursor._replace(log="growing")
    return cursor._replace(log="idle") if cursor.is_of(file) and cursor.log == "growing" else cursor


def _looks_rotated(path: str, cursor: FileCursor, named: str, newer: list[FileInfo]) -> bool:
    """Whether a file that was replaced before any run saw it grow is a log. An export is replaced every time."""
    packed = (PurePath(file.path).name for file in newer if file.path.endswith(_OTHER_COMPRESSION))
    may_be_a_log = path == named and (path.endswith(".log") or not cursor.replaced_whole)
    return may_be_a_log or any(name.startswith(PurePath(path).stem) for name in packed)


def _naming_scheme(path: str, log: str) -> str:
    """The same for old/app-2027-01-30.log and old/app-2027-01-31.log.gz, and another for old/app-2.log."""
    path = COMPRESSION_SUFFIX.sub("", path).removeprefix(str(PurePath(log).parent)).replace(PurePath(log).stem, "\0")
    return re.sub(r"\d+", lambda digits: "\1" if len(digits[0]) < 4 else "\2", path)


def _is_plainly_a_generation(path: str, log: str) -> bool:
    """Whether the file is a rotated copy of the log. app-2.log may be a replica's, so a stem must end in a date."""
    file, live = PurePath(COMPRESSION_SUFFIX.sub("", path)), PurePath(log)
    stem, suffix = re.escape(live.stem), re.escape(live.suffix)
    found = re.fullmatch(rf"{stem}(?:({ROTATION_SUFFIX}Z?){suffix}|{suffix}({ROTATION_SUFFIX}))", file.name)
    if not found or not file.is_relative_to(live.parent):
        return False
    folders = file.relative_to(live.parent).parts[:-1]  # any but an archive may be another service's
    if folders and folders[0] not in _ARCHIVE_FOLDERS:
        return False
    return bool(found[2] or _DATE.match(found[1][1:]))
