"""Parquet files, read in batches of bounded size."""

import os
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from monitor.errors import BadRowError, Cause, SourceError
from monitor.sources.formats.records import (
    LARGEST_ROW_BYTES,
    Position,
    ReadOptions,
    Record,
    Records,
    StillBeingWrittenError,
    row_too_large,
)

_BATCH_ROWS, _BATCH_BYTES = 512, 8 * 2**20
_OUT_OF_RANGE = Cause("source", "They hold a value that cannot be read, such as a date after the year 9999.")
_MAGIC = b"PAR1"  # the first bytes of a file, and the last


def read_parquet(stream: IO[bytes], options: ReadOptions) -> Records:
    try:
        file = pq.ParquetFile(stream, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us")
        count, total = 0, file.metadata.num_rows
        for batch in file.iter_batches(_batch_rows(file.metadata), use_threads=False):
            done = min(max(0, options.start.offset - count), batch.num_rows)
            count += done
            size = batch.nbytes // max(1, batch.num_rows)
            for row in _arrow_rows(batch.slice(done)):
                count += 1
                yield Record(count, row, b"", size, Position(count), count / total)
    except pa.ArrowException as error:
        if _is_cut_short(stream) and not options.settled:
            raise StillBeingWrittenError from None
        raise SourceError(f"not a whole Parquet file ({str(error).rstrip('.')})") from None


def _batch_rows(footer: pq.FileMetaData) -> int:
    groups = map(footer.row_group, range(footer.num_row_groups))
    widest = max((group.total_byte_size // max(1, group.num_rows) for group in groups), default=0)
    return max(1, min(_BATCH_ROWS, _BATCH_BYTES // max(1, widest)))


def _is_cut_short(stream: IO[bytes]) -> bool:
    stream.seek(0)
    if stream.read(len(_MAGIC)) != _MAGIC:
        return False
    stream.seek(max(len(_MAGIC), stream.seek(0, os.SEEK_END) - len(_MAGIC)))
    return stream.read() != _MAGIC


def _arrow_rows(batch: pa.RecordBatch) -> list[dict[str, Any] | BadRowError]:
    """The batch as rows. A value that Python cannot hold, such as a date after 9999, costs only its own row."""
    schema = pa.schema(column.with_type(_in_microseconds(column.type)) for column in batch.schema)
    batch = batch if schema == batch.schema else batch.cast(schema, safe=False)
    fault = row_too_large()
    try:
        if batch.nbytes <= LARGEST_ROW_BYTES:
            return list(batch.to_pylist(maps_as_pydicts="strict"))
    except (ValueError, OverflowError, KeyError) as error:
        fault = BadRowError(f"a value cannot be read: {error}", cause=_OUT_OF_RANGE)
    middle = batch.num_rows // 2
    return _arrow_rows(batch.slice(0, middle)) + _arrow_rows(batch.slice(middle)) if middle else [fault]


def _in_microseconds(kind: pa.DataType) -> pa.DataType:
    """Python's times stop at microseconds, and Arrow refuses to round. Dictionaries are unpacked to be sized fairly."""
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return pa.timestamp("us", kind.tz)
    if pa.types.is_duration(kind) and kind.unit == "ns":
        return pa.duration("us")
    if pa.types.is_time64(kind):
        return pa.time64("us")
    if pa.types.is_dictionary(kind):
        return kind.value_type
    if pa.types.is_struct(kind):
        return pa.struct(member.with_type(_in_microseconds(member.type)) for member in kind)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        item = kind.value_field.with_type(_in_microseconds(kind.value_type))
        return pa.list_(item) if pa.types.is_list(kind) else pa.large_list(item)
    return kind
