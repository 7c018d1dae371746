"""Finding shapes in text with RE2, which never backtracks, so that no text can make a search slow."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import re2

from monitor.personal_data import Shape

_MEMORY_BYTES = 64 * 2**20
# A number goes on through a dash or a point, as in a UUID, a decimal fraction or a long version.
_JOINED_BEFORE = re.compile(rb"(?:[0-9][.-]|(?<![A-Za-z])[A-Fa-f]{1,2}-|[0-9][A-Fa-f]{3}-)\Z")
_JOINED_AFTER = re.compile(rb"[A-Za-z0-9]|\.[0-9]|-[0-9A-Fa-f]{4}")
_GROUP_END = re.compile(rb"[A-Za-z0-9](?![A-Za-z0-9])")


class Hit(NamedTuple):
    start: int  # in bytes
    end: int
    mask: bytes


@lru_cache(maxsize=1024)
def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MEMORY_BYTES
    try:
        return re2.compile(pattern.encode(), options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace")
        raise ValueError(f"not a pattern for RE2, which has no lookaround and no backreferences ({reason})") from None


class Finder:
    """Looks for all of its shapes in one pass, and for each alone only in a text that has one."""

    def __init__(self, shapes: Sequence[tuple[Shape, bytes]]) -> None:
        self._shapes = [(compiled(shape.pattern), shape, mask) for shape, mask in shapes]
        whole = [f"(?:{shape.pattern})" + r"(?:\b|_)" * shape.number for shape, _ in shapes]
        self._any = compiled("|".join(whole)) if shapes else None

    def hits(self, text: bytes) -> Iterator[Hit]:
        if self._any and (first := self._any.search(text)):
            for pattern, shape, mask in self._shapes:
                for start, end in _places(pattern, shape, text, first.start()):
                    yield Hit(start, end, mask)


def _places(pattern: Any, shape: Shape, text: bytes, position: int) -> Iterator[tuple[int, int]]:
    while position < len(text) and (match := pattern.search(text, position)):
        start, end = match.span(match.lastindex if shape.labelled else 0)
        real_end = next((e for e in _ends(shape, text, start, end) if shape.is_real(_decoded(text[start:e]))), start)
        if real_end > start:
            yield start, real_end
        if shape.number:
            end = real_end  # a real number may begin inside a false one
        position = max(match.start() + 1, end)


def _ends(shape: Shape, text: bytes, start: int, end: int) -> list[int]:
    if not shape.number:
        return [end]
    if _JOINED_BEFORE.search(text, max(0, start - 5), start):
        return []
    groups = [group.end() for group in _GROUP_END.finditer(text, start, end)]
    return [place for place in reversed(groups) if not _JOINED_AFTER.match(text, place)]


def _decoded(text: bytes) -> str:
    return text.decode(errors="replace")
