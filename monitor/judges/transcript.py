"""A trace as a model reads it: tagged, unable to forge a tag, and shortened if it must be."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from monitor.metrics.base import Section, steps_of, tool_evidence
from monitor.metrics.verdicts import Check
from monitor.traces.model import Trace

# Only what could pass for one of our tags is escaped, so that code and markup reach the judge as written.
_FORGED_TAG = re.compile(
    r"<(?=[\s/\u200b-\u200f\u2060\ufeff]*+"
    r"(?:trace|turn|request|chunk|tool_call|tool_result|step|reference|response|cut)\b)",
    re.IGNORECASE,
)
_ROLES = ("system", "user", "assistant", "tool")
_TAG_CHARS = 60  # a piece's tags and the mark of a cut
_SMALLEST_PIECE = 300


class _Piece(NamedTuple):
    tag: str
    text: str
    attributes: str = ""


@dataclass(frozen=True, slots=True)
class Transcript:
    text: str
    cut: frozenset[tuple[str, int]] = frozenset()  # the tag and position of each piece that is not whole

    def was_cut(self, *tags: str) -> bool:
        return any(tag in tags for tag, _ in self.cut)


def transcribe(trace: Trace, checks: Sequence[Check], room: int, reference: str | None = None) -> Transcript:
    """What `checks` need of the trace, in about `room` characters at most."""
    sections = _sections(trace, {section for check in checks for section in check.definition.reads}, reference)
    sizes = [[len(piece.text) + _TAG_CHARS for piece in section] for section in sections]
    section_room = _fair_share([sum(section) for section in sizes], room)
    lines, cut = ["<trace>"], set()
    for section, piece_sizes in zip(sections, sizes, strict=True):
        dropped = _dropped(piece_sizes, section_room)
        kept = piece_sizes[: dropped.start] + piece_sizes[dropped.stop :]
        longest = max(_fair_share(kept, section_room), _SMALLEST_PIECE) - _TAG_CHARS
        for position, (tag, text, attributes) in enumerate(section):
            if position in dropped or len(text) > longest:
                cut.add((tag, position))
            if position not in dropped:
                lines.append(f"<{tag}{attributes}>{_quote(text, longest)}</{tag}>")
            elif position == dropped.start:
                lines.append(f'<cut {tag}s="{len(dropped)}"/>')
    lines.append("</trace>")
    # A log can hold half of a surrogate pair, which no request can carry.
    return Transcript("\n".join(lines).encode(errors="replace").decode(), frozenset(cut))


def _sections(trace: Trace, reads: set[Section], reference: str | None) -> list[list[_Piece]]:
    """The sections that are read, in the order in which a model is shown them."""
    steps = steps_of(trace) if "step" in reads else []
    if steps:
        reads = reads - {"chunk", "tool_call", "tool_result"}  # the steps hold these
    chunks = [f"Source: {chunk.doc_uri}\n{chunk.content}" if chunk.doc_uri else chunk.content for chunk in trace.chunks]
    results = trace.tool_results if "step" in reads else tool_evidence(trace)  # as steps, all results count
    sections: dict[Section, list[_Piece]] = {
        "turn": [
            _Piece("turn", t.content, f' role="{t.role if t.role in _ROLES else "other"}"') for t in trace.history
        ],
        "request": _if_any("request", trace.request),
        "reference": _if_any("reference", reference),
        "step": _numbered("step", steps),
        "chunk": _numbered("chunk", chunks),
        "tool_call": [_Piece("tool_call", f"{call.name}({call.arguments})") for call in trace.tool_calls],
        "tool_result": [_Piece("tool_result", text) for text in results],
        "response": _if_any("response", trace.response),
    }
    return [pieces for section, pieces in sections.items() if section in reads]


def _if_any(tag: str, text: str | None) -> list[_Piece]:
    return [] if text is None else [_Piece(tag, text)]


def _numbered(tag: str, texts: list[str]) -> list[_Piece]:
    return [_Piece(tag, text, f' n="{number}"') for number, text in enumerate(texts, 1)]


def _fair_share(sizes: list[int], room: int) -> int:
    """The highest cap on `sizes` under which they fit, so that only the longest are cut."""
    for done, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - done)):
            return share
        room -= size
    return max(sizes, default=0)


def _dropped(sizes: list[int], room: int) -> range:
    """The middle pieces, when there are too many for each to keep a readable length."""
    keep = max(1, room // _SMALLEST_PIECE // 2)
    if len(sizes) <= 2 * keep or sum(min(size, _SMALLEST_PIECE) for size in sizes) <= room:
        return range(0)
    return range(keep, len(sizes) - keep)


def _quote(text: str, longest: int) -> str:
    if len(text) <= longest:
        return _FORGED_TAG.sub("&lt;", text)
    head, tail = text[: longest // 2], text[-(longest // 2) :]
    return f'{_quote(head, longest)}<cut characters="{len(text) - len(head) - len(tail)}"/>{_quote(tail, longest)}'
