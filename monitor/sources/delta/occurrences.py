"""Occurrence numbers for rows with no id, counted through the whole table.

So equal rows in two files are two requests, and a row that an update or a merge writes to a new file is still one.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import MAXYEAR, datetime, timedelta
from itertools import accumulate
from typing import Any

from monitor.errors import SourceError
from monitor.sources.base import Slice
from monitor.sources.delta.snapshots import DeltaFile

_ROUNDING = timedelta(seconds=1)  # of the times in statistics


def numbered(
    slices: Iterator[Slice],
    read_earlier: Callable[[], Iterator[Slice]] | None,
    stored: Callable[[Sequence[str]], Collection[str]],
) -> Iterator[Slice]:
    seen: Counter[str | None] = Counter()
    for piece in slices:
        # Reading earlier files again is dear, and changes nothing unless one of these rows was seen before.
        if read_earlier and piece.unnumbered and stored([f"{trace.request_id}-1" for trace in piece.unnumbered]):
            for earlier in read_earlier():
                if earlier.problems:
                    raise SourceError(earlier.problems[0].detail)
                seen.update(trace.request_id for trace in earlier.unnumbered)
            read_earlier = None
        for trace in piece.unnumbered:
            seen[trace.request_id] += 1
            trace.request_id = f"{trace.request_id}-{seen[trace.request_id]}"
        yield piece


def overlapping(files: Sequence[DeltaFile], others: Sequence[DeltaFile], time_column: str) -> list[DeltaFile]:
    """Those of the files that, by their statistics, may share a time with one of the others."""
    spans = [_span(other, time_column) for other in others]
    known = sorted(filter(None, spans))
    if len(known) < len(spans):
        return list(files)
    starts, reaches = [start for start, _ in known], list(accumulate((end for _, end in known), max))

    def overlaps(file: DeltaFile) -> bool:
        span = _span(file, time_column)
        return not span or bool((before := bisect_right(starts, span[1])) and reaches[before - 1] >= span[0])

    return list(filter(overlaps, files))


def _span(file: DeltaFile, column: str) -> tuple[Any, Any] | None:
    least, greatest = file.least.get(column), file.greatest.get(column)
    if least is None or greatest is None:
        return None
    if isinstance(greatest, datetime) and greatest.year < MAXYEAR:
        greatest += _ROUNDING
    return least, greatest
