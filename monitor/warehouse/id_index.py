"""Which files hold which request ids, so that telling new requests from repeats does not read a year of ids.

It is a cache on this machine. A table's files never change and no name is used twice, so an entry cannot be wrong,
and a file that has no entry is simply searched.
"""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from monitor.common.home import private_folder, sync_to_disk
from monitor.warehouse.table import DataFile, Table

FILES_WORTH_INDEXING = 4
ROWS_A_SEGMENT = 8_000_000
_FILE_BITS = 2**16 - 1  # a key is an id's hash, with its file's number in place of these


class _Segment(NamedTuple):
    """One file of the index, which covers the table's files with these names."""

    path: Path
    names: list[str]
    keys: NDArray[np.int64]  # sorted, and mapped from the disk


class IdIndex:
    def __init__(self, folder: Path, table: Table, *, finds_expired: bool = False) -> None:
        self._folder, self._table, self._finds_expired = folder, table, finds_expired

    def files_to_search(self, id_hashes: Sequence[int]) -> list[DataFile]:
        wanted, ruled_out = np.sort(np.array(id_hashes, np.int64)), set[str]()
        for segment in self._segments():
            starts = np.searchsorted(segment.keys, wanted & ~_FILE_BITS)
            ends = np.searchsorted(segment.keys, wanted | _FILE_BITS, "right")
            found = starts < ends
            spans = zip(starts[found], ends[found], strict=True)
            keys = (key for start, end in spans for key in segment.keys[start:end])
            ruled_out |= set(segment.names) - {segment.names[key & _FILE_BITS] for key in keys}
        files = self._table.stored_files if self._finds_expired else self._table.files
        return [file for file in files if file.name not in ruled_out]

    def update(self, before: date) -> None:
        """Index the table's files of earlier days, which are no longer being merged."""
        rows = {file.name: file.rows for file in self._table.stored_files}
        segments = list(self._segments())
        indexed = {name for segment in segments for name in segment.names}
        settled = [file for file in self._table.stored_files if file.day < before]
        new = []
        if sum(file.name not in indexed for file in settled) >= FILES_WORTH_INDEXING:
            segments = [s for s in segments if sum(rows.get(name, 0) for name in s.names) >= ROWS_A_SEGMENT // 2]
            indexed = {name for segment in segments for name in segment.names}
            new = [self._write(files) for files in _in_segments([f for f in settled if f.name not in indexed])]
        needed = {*new, *(segment.path for segment in segments if not rows.keys().isdisjoint(segment.names))}
        for path in set(self._folder.glob("*")) - needed:
            path.unlink(missing_ok=True)

    def _segments(self) -> Iterator[_Segment]:
        for path in self._folder.glob("*.arrow"):
            with suppress(OSError, pa.ArrowException):  # just replaced, or damaged
                stored = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
                yield _Segment(path, json.loads(stored.schema.metadata[b"names"]), stored["key"].to_numpy())

    def _write(self, files: list[DataFile]) -> Path:
        hashes = (self._table.read(file, ["id_hash"])["id_hash"].to_numpy() for file in files)
        keys = np.concatenate([own & ~_FILE_BITS | number for number, own in enumerate(hashes)])
        keys.sort()
        stored = pa.record_batch({"key": keys}, metadata={"names": json.dumps([file.name for file in files])})
        unfinished = private_folder(self._folder) / f"{uuid.uuid4().hex}.tmp"
        with pa.ipc.new_file(str(unfinished), stored.schema) as writer:
            writer.write_batch(stored)
        sync_to_disk(unfinished)
        return unfinished.replace(unfinished.with_suffix(".arrow"))


def _in_segments(files: list[DataFile]) -> Iterator[list[DataFile]]:
    """The files in a group for each segment, in order of day, so that a segment expires as a whole."""
    segment: list[DataFile] = []
    rows = 0
    for file in sorted(files, key=lambda file: file.day):
        segment.append(file)
        rows += file.rows
        if rows >= ROWS_A_SEGMENT or len(segment) > _FILE_BITS:
            yield segment
            segment, rows = [], 0
    if segment:
        yield segment
