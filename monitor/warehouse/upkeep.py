"""Merging the small files that frequent commits leave."""

from collections.abc import Callable, Iterator
from datetime import date, timedelta

import pyarrow as pa

from monitor import clock
from monitor.warehouse.table import Change, DataFile, Table, by_day

SMALL_FILE_BYTES = 8 * 2**20
FILES_WORTH_MERGING = 12  # on a day that is still being written; on an older one, two
MERGED_MEMORY_BYTES = 96 * 2**20


def compact(table: Table, fence: Callable[[], None]) -> None:
    def plan() -> tuple[Change, None]:
        groups = list(_groups(table))
        parts = ((group[0].day, _merge(table, group)) for group in groups)
        return Change(parts, [file for group in groups for file in group], moves_rows_only=True), None

    table.commit(plan, fence)


def _groups(table: Table) -> Iterator[list[DataFile]]:
    for day, files in by_day(file for file in table.files if file.size < SMALL_FILE_BYTES).items():
        if len(files) < _worth_merging(day):
            continue
        group: list[DataFile] = []
        memory = 0
        for file in sorted(files, key=lambda file: file.size):
            memory += table.unpacked_size(file)
            if memory > MERGED_MEMORY_BYTES:
                break
            group.append(file)
        if len(group) >= _worth_merging(day):
            yield group


def _worth_merging(day: date) -> int:
    return FILES_WORTH_MERGING if day >= (clock.now() - timedelta(days=1)).date() else 2


def _merge(table: Table, files: list[DataFile]) -> pa.Table:
    rows = pa.concat_tables([table.read(file) for file in files])
    return rows.sort_by("id_hash" if "id_hash" in rows.column_names else "timestamp")
