"""Finding the files that a path, folder, glob or S3 URL names, and opening them decompressed and as UTF-8."""

import bz2
import codecs
import glob
import gzip
import io
import lzma
import os
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

import pyarrow.fs as pafs

from monitor.common import s3
from monitor.common.shared_storage import storage_root
from monitor.errors import SourceError
from monitor.sources.formats import BY_EXTENSION, COMPRESSION_SUFFIX, ROTATION_SUFFIX, extension_of, named_format
from monitor.sources.formats.records import WrongEncodingError

_ROTATED = re.compile(rf"(?:{ROTATION_SUFFIX})?(?:{COMPRESSION_SUFFIX.pattern})?")
DELTA_LOG = "_delta_log"
_INSIDE_A_TABLE = "these are the files of a Delta table, which hold deleted rows too; name the table's folder alone"
_MOST_FOLDERS_SEARCHED = 1000
_NOT_FINISHED = (".tmp", ".part", ".partial", ".swp", ".crc", ".lock", "~")
_REQUEST_BYTES = 4 * 2**20  # read from S3 at a time

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

UNREADABLE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {  # by the first bytes
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](?:1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
    rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18": zstd.open,
}
_BYTE_ORDER_MARKS = {"utf-8": (codecs.BOM_UTF8,), "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)}
_CHUNK_BYTES = 2**18

# What cannot be decoded becomes a byte that is no UTF-8, so that it costs only its own row.
_KEEP_INVALID = "monitor.keep_invalid"
codecs.register_error(_KEEP_INVALID, lambda error: ("\udcff", getattr(error, "end", 0)))


@dataclass(frozen=True, slots=True)
class FileInfo:
    path: str
    size: int
    mtime_ns: int


def matching_files(location: str, home: Path) -> list[FileInfo]:
    """The files at `location`, with those that logrotate made of them. The monitor's own files are never among them."""
    own = tuple(f"{root}/{folder}/" for root in (home, storage_root(home)) for folder in ("tables", "inbox"))
    files = _in_bucket(location) if s3.is_s3(location) else described(_on_disk(location))
    return [file for file in files if not file.path.startswith(own)]


def _in_bucket(location: str) -> list[FileInfo]:
    files, named = s3.filesystem(), location.removeprefix(s3.SCHEME).strip("/").split("/")
    fixed, log = _fixed_steps(named), f"/{DELTA_LOG}/"
    if fixed == named and (only := files.get_file_info("/".join(fixed))).is_file:
        found = [only]
    else:
        below = pafs.FileSelector("/".join(fixed), allow_not_found=len(fixed) > 1, recursive=True)
        found = [info for info in files.get_file_info(below) if info.is_file]
    tables = tuple({info.path.partition(log)[0] + "/" for info in found if log in info.path})
    if "/".join(fixed) + "/" in tables:
        raise SourceError(_INSIDE_A_TABLE)
    return [
        FileInfo(s3.SCHEME + info.path, info.size, info.mtime_ns)
        for info in found
        if (steps := _steps_after(named, info.path.split("/"))) is not None
        if not info.path.endswith(_NOT_FINISHED) and not info.path.startswith(tables)
        if not _hides(info.path.split("/")[len(fixed) : -1], named)
        if not steps or (_is_log(steps[-1]) and not any(map(_is_hidden, steps)))
    ]


def _fixed_steps(pattern: Sequence[str]) -> list[str]:
    return list(takewhile(lambda step: not glob.has_magic(step), pattern))


def _steps_after(pattern: Sequence[str], steps: list[str]) -> list[str] | None:
    """The segments of a path below what the pattern matches: empty for a match itself, None for a path outside."""
    if not pattern or not steps:
        return None if pattern else steps
    if pattern[0] == "**":
        rests = (_steps_after(pattern[1:], steps[skipped:]) for skipped in range(len(steps)))
        return next((rest for rest in rests if rest is not None), None)
    return _steps_after(pattern[1:], steps[1:]) if fnmatchcase(steps[0], pattern[0]) else None


def _on_disk(location: str) -> set[str]:
    literal = not glob.has_magic(location) or Path(location).exists()
    pattern = glob.escape(location) if literal else location
    paths: set[str] = set()
    is_table = cache(lambda folder: (folder / DELTA_LOG).is_dir())
    named = Path(pattern).parts
    fixed = len(_fixed_steps(named))
    if not literal and is_table(Path(*named[:fixed])):
        raise SourceError(_INSIDE_A_TABLE)

    def is_left_out(match: str) -> bool:
        path = Path(match)
        folders = path.parts[fixed:] if path.is_dir() else path.parts[fixed:-1]
        return _hides(folders, named) or any(map(is_table, path.parents))

    for match in glob.iglob(pattern, recursive=True):  # noqa: PTH207 - Path.glob takes no absolute pattern
        if not literal and is_left_out(match):
            continue
        if Path(match).is_dir():
            paths.update(_logs_under(match))
        elif literal or not match.endswith(_NOT_FINISHED):
            paths.add(match)
    for ending in () if pattern.endswith(("*", "/")) else ("[._-][0-9]*", ".[bgxz]*"):
        rotated = glob.iglob(pattern + ending, recursive=True)  # noqa: PTH207
        paths.update(path for path in rotated if _is_rotation_of(path, pattern) and (literal or not is_left_out(path)))
    return paths


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def _hides(folders: Iterable[str], pattern: Sequence[str]) -> bool:
    """Whether a wildcard led into a folder such as Spark's `_temporary`, which the pattern does not spell out."""
    spelt = list(filter(_is_hidden, pattern))
    return any(_is_hidden(name) and not any(fnmatchcase(name, step) for step in spelt) for name in folders)


def _is_log(name: str) -> bool:
    return not _is_hidden(name) and extension_of(name) in BY_EXTENSION


def _is_rotation_of(path: str, pattern: str) -> bool:
    name, wanted = Path(path).name, Path(pattern).name
    return any(_ROTATED.fullmatch(name[end:]) and fnmatchcase(name[:end], wanted) for end in range(1, len(name)))


def _logs_under(folder: str) -> Iterator[str]:
    def unreadable(error: OSError) -> None:
        raise SourceError(f"cannot list {error.filename}: {error.strerror}")

    for parent, folders, names in os.walk(folder, onerror=unreadable):
        if DELTA_LOG in folders:  # its files hold deleted rows too
            folders.clear()
            continue
        folders[:] = [name for name in folders if not _is_hidden(name)]
        yield from (f"{parent.rstrip('/')}/{name}" for name in names if _is_log(name))


def neighbours(paths: Iterable[str]) -> list[FileInfo]:
    """Every file in the folders of these, and in the nearest folders below. Nothing is rotated on S3."""
    folders = list({os.path.dirname(path) for path in paths if not s3.is_s3(path)})  # noqa: PTH120 - as it is spelt
    seen, most, files = set(folders), len(folders) + _MOST_FOLDERS_SEARCHED, []
    for folder in folders:  # the list grows meanwhile
        with suppress(OSError), os.scandir(folder) as listing:
            entries = [entry for entry in listing if not entry.name.startswith(".")]
            below = [entry.path for entry in entries if entry.is_dir() and entry.path not in seen]
            folders += sorted(below, reverse=True)[: most - len(folders)]  # of dated folders, the latest
            seen.update(below)
            files += described(entry.path for entry in entries)
    return files


def described(paths: Iterable[str]) -> list[FileInfo]:
    """The size and time of those paths that are regular files. A pipe would hang the run."""
    files = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 - a Path for each of many thousand files costs more than the call
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISREG(status.st_mode):
            files.append(FileInfo(path, status.st_size, status.st_mtime_ns))
    return files


def open_as_stored(path: str) -> io.BufferedReader:
    if s3.is_s3(path):
        files, key = s3.locate(path)
        return io.BufferedReader(files.open_input_file(key), _REQUEST_BYTES)
    return io.BufferedReader(io.FileIO(path), _CHUNK_BYTES)


def content_of(stored: io.BufferedReader, path: str, encoding: str) -> IO[bytes]:
    """The file's content: decompressed, and recoded from `encoding` to UTF-8 if it is text."""
    start = stored.peek(10)
    stream: IO[bytes] = next((unpack(stored) for magic, unpack in _OPENERS.items() if re.match(magic, start)), stored)
    if encoding == "utf-8" or not named_format(path).is_text:
        return stream
    start = stream.read(4)
    for stated, marks in _BYTE_ORDER_MARKS.items():
        if start.startswith(marks) and not encoding.startswith((stated, "utf-32")):
            raise WrongEncodingError(f"the file is {stated.upper()}, and not {encoding}", stated)
    return io.BufferedReader(_Recoded(stream, encoding), _CHUNK_BYTES)


@contextmanager
def opened(path: str, encoding: str = "utf-8") -> Iterator[IO[bytes]]:
    with open_as_stored(path) as stored:
        yield content_of(stored, path, encoding)


class _Recoded(io.RawIOBase):
    """A stream recoded to UTF-8, whose positions count bytes of UTF-8, as those of `codecs.EncodedFile` do not."""

    def __init__(self, stream: IO[bytes], encoding: str) -> None:
        self._stream, self._encoding = stream, encoding
        self._rewind()

    def _rewind(self) -> None:
        self._stream.seek(0)
        self._decoder = codecs.getincrementaldecoder(self._encoding)(_KEEP_INVALID)
        self._position, self._ready = 0, b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._ready and (chunk := self._stream.read(_CHUNK_BYTES)):
            try:
                self._ready = self._decoder.decode(chunk).encode("utf-8", "surrogateescape")
            except UnicodeError:  # UTF-16 with no byte-order mark
                raise WrongEncodingError(f"the file does not start as {self._encoding} does", "utf-16-le") from None
        given, self._ready = self._ready[: len(buffer)], self._ready[len(buffer) :]
        buffer[: len(given)] = given
        self._position += len(given)
        return len(given)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + (self._position if whence == io.SEEK_CUR else 0)
        if target < self._position:  # a decoder cannot go back
            self._rewind()
        while self._position < target and self.read(min(_CHUNK_BYTES, target - self._position)):
            pass
        return self._position
