"""Which calls a trace needs, and what each one sends."""

from dataclasses import dataclass, replace

from monitor.config.judge import ACCURACY, JudgeConfig
from monitor.judges.costs import context_tokens
from monitor.judges.form import CHUNK_RELEVANCE, CHUNK_SLOTS, MOST_CHECKS, Form, form_for
from monitor.judges.judge import Case
from monitor.judges.provider import CacheTime, Request
from monitor.judges.rubrics import topic
from monitor.judges.scales import SCALES
from monitor.judges.transcript import Transcript, transcribe
from monitor.judges.verdicts import Check
from monitor.traces.model import Trace

MOST_CHUNKS_RATED = 200
SHORTEST_ROOM = 2000
THINKING_TOKENS = 2048
CALLS_WORTH_CACHING = 3
_CHUNKS_A_CALL = CHUNK_SLOTS[-1]
_USUAL_CONTEXT_TOKENS = 200_000
_ROOM_CHARS_PER_TOKEN = 2.5  # cautious for prose; denser text is cut further when the model says it is too long
_VERDICT_TOKENS = 120
_SPARE_TOKENS = 256
_SHOWN_NO_EVIDENCE = ("relevance_to_query", "safety")


@dataclass(frozen=True, slots=True)
class Part:
    """The checks that one call answers."""

    trace: Trace
    checks: list[Check]
    first_chunk: int = 0  # where this trace's chunks begin among the original's
    reading: int = 0  # which of a scored metric's ratings this is
    reference: str | None = None

    @property
    def form(self) -> Form:
        return form_for(self.checks, len(self.trace.chunks), self.reading)

    def request(self, room: int, *, thinks: bool, cache: CacheTime | None) -> tuple[Request, Transcript]:
        """`room` is for the form and the trace together, in characters."""
        form = self.form
        transcript = transcribe(self.trace, self.checks, max(room - form.size, SHORTEST_ROOM), self.reference)
        tokens = form.verdict_count * _VERDICT_TOKENS + _SPARE_TOKENS + thinks * THINKING_TOKENS
        return Request(form, transcript.text, tokens, cache), transcript


def parts_for(case: Case) -> list[Part]:
    """One for all yes-or-no checks, unless there are very many guidelines or chunks, and one for each scored rating."""
    trace, checks = case.trace, [check for check in case.checks if check.metric not in SCALES]
    others = [part for check in case.checks if check.metric in SCALES for part in _readings(case, check)]
    if CHUNK_RELEVANCE in checks and len(trace.chunks) > _CHUNKS_A_CALL:
        checks.remove(CHUNK_RELEVANCE)
        for start in range(0, min(len(trace.chunks), MOST_CHUNKS_RATED), _CHUNKS_A_CALL):
            page = replace(trace, chunks=trace.chunks[start : start + _CHUNKS_A_CALL])
            others.append(Part(page, [CHUNK_RELEVANCE], start))
    return [Part(trace, checks[start : start + MOST_CHECKS]) for start in range(0, len(checks), MOST_CHECKS)] + others


def parts_after_refusal(refused: Part) -> list[list[Part]]:
    """A part for each topic, if there are several, in chains that begin with the part that shows the least text.

    chunk_relevance is shown no response, and so has a chain of its own.
    """
    topics = dict.fromkeys(map(topic, refused.checks))
    parts = {name: replace(refused, checks=[c for c in refused.checks if topic(c) == name]) for name in topics}
    if len(parts) == 1:
        return []
    chunks = [parts.pop(CHUNK_RELEVANCE.metric)] if CHUNK_RELEVANCE.metric in parts else []
    narrow = [parts.pop(name) for name in _SHOWN_NO_EVIDENCE if name in parts]
    return [chain for chain in ([*narrow, *parts.values()], chunks) if chain]


def _readings(case: Case, check: Check) -> list[Part]:
    """Calls of their own, so that neither rating sees the other, and no other check sees a reference or a step."""
    if check.metric == ACCURACY:
        swapped = Part(replace(case.trace, response=case.reference), [check], reading=1, reference=case.trace.response)
        return [Part(case.trace, [check], reference=case.reference), swapped]
    return [Part(case.trace, [check], reading=number) for number in range(len(SCALES[check.metric].rubrics))]


def room_for(config: JudgeConfig) -> int:
    """The characters that the model can be expected to read."""
    return int((context_tokens(config) or _USUAL_CONTEXT_TOKENS) * _ROOM_CHARS_PER_TOKEN)
