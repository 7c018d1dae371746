"""Which calls a trace needs, and what each one sends."""

from dataclasses import dataclass, replace

from monitor.config.judge import JudgeConfig
from monitor.judges.costs import context_tokens
from monitor.judges.form import CHUNK_SLOTS, MOST_CHECKS, Form, form_for
from monitor.judges.judge import Case
from monitor.judges.provider import CacheTime, Request
from monitor.judges.transcript import Transcript, transcribe
from monitor.metrics.base import Scale
from monitor.metrics.verdicts import Check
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
    trace, checks = case.trace, [check for check in case.checks if not check.definition.scale]
    others = [part for c in case.checks if (scale := c.definition.scale) for part in _readings(case, c, scale)]
    for check in [c for c in checks if c.definition.per_chunk and len(trace.chunks) > _CHUNKS_A_CALL]:
        checks.remove(check)
        for start in range(0, min(len(trace.chunks), MOST_CHUNKS_RATED), _CHUNKS_A_CALL):
            page = replace(trace, chunks=trace.chunks[start : start + _CHUNKS_A_CALL])
            others.append(Part(page, [check], start))
    return [Part(trace, checks[start : start + MOST_CHECKS]) for start in range(0, len(checks), MOST_CHECKS)] + others


def parts_after_refusal(refused: Part) -> list[list[Part]]:
    """A part for each metric, if there are several, in chains that begin with the part that shows the least text.

    Metrics that are shown no response have a chain of their own.
    """
    metrics = dict.fromkeys(check.definition for check in refused.checks)
    if len(metrics) == 1:
        return []
    chains: dict[bool, list[Part]] = {True: [], False: []}
    for metric in sorted(metrics, key=lambda metric: (len(metric.reads), metric.refusal_fails)):
        checks = [check for check in refused.checks if check.definition is metric]
        chains["response" in metric.reads].append(replace(refused, checks=checks))
    return [chain for chain in chains.values() if chain]


def _readings(case: Case, check: Check, scale: Scale) -> list[Part]:
    """Calls of their own, so that neither rating sees the other, and no other check sees a reference or a step."""
    parts = [Part(case.trace, [check], reading=n, reference=case.reference) for n in range(len(scale.rubrics))]
    if scale.swaps_reference:
        parts[1] = replace(parts[1], trace=replace(case.trace, response=case.reference), reference=case.trace.response)
    return parts


def room_for(config: JudgeConfig) -> int:
    """The characters that the model can be expected to read."""
    return int((context_tokens(config) or _USUAL_CONTEXT_TOKENS) * _ROOM_CHARS_PER_TOKEN)
