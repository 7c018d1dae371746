"""Which calls a trace needs, and how large they are."""

from dataclasses import dataclass, replace

from monitor.config.judge import JudgeConfig
from monitor.judges.form import CHUNK_RELEVANCE, CHUNK_SLOTS, MOST_CHECKS, Form, form_for
from monitor.judges.provider import Usage
from monitor.judges.transcript import transcribe
from monitor.judges.verdicts import Check
from monitor.pricing import context_window
from monitor.traces.model import Trace

MOST_CHUNKS_RATED = 200
_CHUNKS_A_CALL = CHUNK_SLOTS[-1]
_USUAL_CONTEXT_TOKENS = 200_000
_ROOM_CHARS_PER_TOKEN = 2.5  # cautious for prose; denser text is cut further when the model says it is too long
_USUAL_CHARS_PER_TOKEN = 3.3
_USUAL_VERDICT_TOKENS = 50
_USUAL_THINKING_TOKENS = 200


@dataclass(frozen=True, slots=True)
class Part:
    """The checks that one call answers."""

    trace: Trace
    checks: list[Check]
    first_chunk: int = 0  # where this trace's chunks begin among the original's

    @property
    def form(self) -> Form:
        return form_for(self.checks, len(self.trace.chunks))


def parts_for(trace: Trace, checks: list[Check]) -> list[Part]:
    """One, unless there are very many guidelines or chunks."""
    pages = []
    if CHUNK_RELEVANCE in checks and len(trace.chunks) > _CHUNKS_A_CALL:
        checks = [check for check in checks if check != CHUNK_RELEVANCE]
        for start in range(0, min(len(trace.chunks), MOST_CHUNKS_RATED), _CHUNKS_A_CALL):
            pages.append(
                Part(replace(trace, chunks=trace.chunks[start : start + _CHUNKS_A_CALL]), [CHUNK_RELEVANCE], start)
            )
    return [Part(trace, checks[start : start + MOST_CHECKS]) for start in range(0, len(checks), MOST_CHECKS)] + pages


def room_for(model: str) -> int:
    """The characters of a trace that the model can be expected to read."""
    return int((context_window(model) or _USUAL_CONTEXT_TOKENS) * _ROOM_CHARS_PER_TOKEN)


def usual_cost(config: JudgeConfig, part: Part, *, thinks: bool) -> float:
    """With the form read from the cache, as it is for all but the first call of a run."""
    form, transcript = part.form, transcribe(part.trace, part.checks, room_for(config.model))
    cached, fresh = (int(size / _USUAL_CHARS_PER_TOKEN) for size in (form.size, len(transcript.text.encode())))
    output = form.verdict_count * _USUAL_VERDICT_TOKENS + thinks * _USUAL_THINKING_TOKENS
    return Usage(cached + fresh, output, cache_read_tokens=cached).cost(config) or 0.0
