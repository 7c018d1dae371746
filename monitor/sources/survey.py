"""A short look at a source: its first rows, its size, and examples from all that was read."""

import time
from contextlib import closing
from dataclasses import dataclass, field
from datetime import datetime

from monitor.common import clock, secrets
from monitor.config.source import SourceConfig
from monitor.registry.intake import BadRow
from monitor.sampling.selection import id_hash
from monitor.sources.kinds import read_source
from monitor.sources.slices import Context, Slice
from monitor.traces.model import Trace

SECONDS = 5.0
_EXAMPLES = 300


@dataclass(slots=True)
class Survey:
    columns: dict[str, list[str]] = field(default_factory=dict)
    first: list[Trace] = field(default_factory=list)
    times: dict[str, datetime | None] = field(default_factory=dict)  # of the requests that would be kept, by id
    examples: list[Trace] = field(default_factory=list)  # a random sample of those
    too_old: int = 0
    set_aside: int = 0
    bad_rows: list[BadRow] = field(default_factory=list)  # the first
    share_read: float = 1.0
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    why_empty: str | None = None


def survey(source: SourceConfig, context: Context, rows: int) -> Survey:
    seen, deadline = Survey(), time.monotonic() + SECONDS
    with closing(read_source(source, context)) as slices:
        for piece in slices:
            seen.first += [found.trace for found in piece.found[: rows - len(seen.first)]]
            _add(seen, piece, context.earliest)
            if 0 < piece.share_read < 1 and time.monotonic() > deadline:
                seen.share_read = piece.share_read
                break
    for messages in (seen.problems, seen.notes):
        messages[:] = [secrets.scrub(message, source.url) for message in list(dict.fromkeys(messages))[:20]]
    return seen


def _add(seen: Survey, piece: Slice, earliest: datetime) -> None:
    piece.keep_within(earliest, clock.now())
    for trace, *_ in piece.found:
        if (request_id := trace.request_id or "") not in seen.times:
            seen.times[request_id] = trace.timestamp
            seen.examples.append(trace)
    seen.examples = sorted(seen.examples, key=lambda trace: id_hash(trace.request_id or ""))[:_EXAMPLES]
    for name, ours in piece.columns.items():
        seen.columns[name] = list(dict.fromkeys([*seen.columns.get(name, []), *ours]))
    seen.too_old += piece.too_old
    seen.set_aside += len(piece.bad_rows)
    seen.bad_rows = (seen.bad_rows + piece.bad_rows)[:1]
    seen.problems += map(str, piece.problems)
    seen.notes += piece.notes
    seen.why_empty = piece.why_empty or seen.why_empty
