"""Listing and opening objects on S3."""

import glob
import io
from collections.abc import Sequence
from fnmatch import fnmatchcase
from itertools import takewhile

import pyarrow.fs as pafs

from monitor.common import s3

_REQUEST_BYTES = 4 * 2**20


def objects_at(location: str) -> list[tuple[pafs.FileInfo, list[str] | None]]:
    """Each object under the part of the URL that has no wildcard, with its path segments below what the URL matches.

    The segments are empty for an object that the URL itself matches, and None for one that lies outside it.
    """
    files, pattern = s3.filesystem(), location.removeprefix(s3.SCHEME).strip("/").split("/")
    fixed = fixed_steps(pattern)
    if fixed == pattern and (only := files.get_file_info("/".join(fixed))).is_file:
        return [(only, [])]
    listed = files.get_file_info(pafs.FileSelector("/".join(fixed), allow_not_found=len(fixed) > 1, recursive=True))
    return [(info, _steps_after(pattern, info.path.split("/"))) for info in listed if info.is_file]


def fixed_steps(pattern: Sequence[str]) -> list[str]:
    return list(takewhile(lambda step: not glob.has_magic(step), pattern))


def _steps_after(pattern: Sequence[str], steps: list[str]) -> list[str] | None:
    if not pattern or not steps:
        return None if pattern else steps
    if pattern[0] == "**":
        rests = (_steps_after(pattern[1:], steps[skipped:]) for skipped in range(len(steps)))
        return next((rest for rest in rests if rest is not None), None)
    return _steps_after(pattern[1:], steps[1:]) if fnmatchcase(steps[0], pattern[0]) else None


def open_object(url: str) -> io.BufferedReader:
    files, key = s3.locate(url)
    return io.BufferedReader(files.open_input_file(key), _REQUEST_BYTES)
