"""Ids for rows that have none: from the content, and how often that content has occurred in the file."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from monitor.traces.cells.jsontext import to_json
from monitor.traces.model import Trace

_A_TIME = re.compile(r'\d[-/.]\d\d?[-/.]\d{1,4}[T, ]+\d\d?:\d\d|":"?[12]\d{9}(?:\d{3}){0,3}[.,"}]')


class Earlier(NamedTuple):
    """The part of a file that was read by earlier runs."""

    rows: Callable[[], Iterable[Any]]  # those that have no id
    stored: Callable[[Sequence[str]], Collection[str]]


class MadeIds:
    def __init__(self, first_row: str = "", earlier: Earlier | None = None) -> None:
        self.first_row = first_row
        self._earlier = earlier
        self._seen: Counter[int] = Counter()
        self._waiting: list[tuple[Trace, int, str]] = []

    def want(self, trace: Trace, row: Any) -> None:
        digest = _digest(text := to_json(row))
        self.first_row = self.first_row or f"{digest:x}"
        # Without times, the same words in another file are another request. Its first row tells files apart.
        # A time in a column that is not recognised counts too: it tells requests apart just as well.
        stem = digest if trace.timestamp or _A_TIME.search(text) else _digest(f"{self.first_row} {digest:x}")
        self._waiting.append((trace, digest, f"{stem:024x}"))

    def give(self) -> None:
        # Counting from the top of the file is dear, and changes nothing unless one of these rows was seen before.
        if self._earlier and self._waiting and self._earlier.stored([f"{stem}-1" for *_, stem in self._waiting]):
            self._seen.update(_digest(to_json(row)) for row in self._earlier.rows())
            self._earlier = None
        for trace, digest, stem in self._waiting:
            self._seen[digest] += 1
            trace.request_id = f"{stem}-{self._seen[digest]}"
        self._waiting = []

    def give_stems(self) -> list[Trace]:
        """Ids without occurrence numbers, for a caller that counts through more than is read here."""
        waiting, self._waiting = self._waiting, []
        for trace, _, stem in waiting:
            trace.request_id = stem
        return [trace for trace, _, _ in waiting]


def _digest(text: str) -> int:
    return int.from_bytes(sha256(text.encode()).digest()[:12])
