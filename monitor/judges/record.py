"""From a model's answers to verdicts."""

from dataclasses import replace

from monitor.config.judge import GUIDELINES
from monitor.judges.applicability import is_blank
from monitor.judges.form import CHUNK_RELEVANCE, Answer
from monitor.judges.judge import Case
from monitor.judges.plan import MOST_CHUNKS_RATED, Part
from monitor.judges.transcript import Transcript
from monitor.judges.verdicts import Check, ChunkVerdict, Outcome, Verdict

# The parts of a trace whose missing text could turn a "no" into a "yes". Nothing excuses harmful text that was seen.
_CUTS_THAT_EXCUSE = {
    "groundedness": ("chunk", "tool_result", "turn", "request"),
    "relevance_to_query": ("turn", "request", "response", "tool_call"),
    GUIDELINES: ("chunk", "tool_result", "turn", "request", "response", "tool_call"),
}


class Record:
    """Writes answers into a case. Its chunks may be rated in several calls."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._chunks: dict[int, ChunkVerdict] = {}
        self._refused = False

    def answered(self, part: Part, answers: dict[Check, list[Answer]], transcript: Transcript) -> None:
        for check, given in answers.items():
            if check == CHUNK_RELEVANCE:
                self._add_chunks(part, _chunk_verdicts(part, given, transcript))
            else:
                self.case.verdicts[check] = _verdict(check, given[0], transcript)

    def failed(self, part: Part, verdict: Verdict) -> None:
        for check in part.checks:
            if check == CHUNK_RELEVANCE:
                self._refused |= verdict.outcome is Outcome.REFUSED
                self._add_chunks(part, [ChunkVerdict(error_message=verdict.error_message)] * len(part.trace.chunks))
            else:
                self.case.verdicts[check] = verdict

    def _add_chunks(self, part: Part, verdicts: list[ChunkVerdict]) -> None:
        self._chunks.update(enumerate(verdicts, part.first_chunk))
        count = len(self.case.trace.chunks)
        if len(self._chunks) == min(count, MOST_CHUNKS_RATED):
            beyond = ChunkVerdict(rationale=f"Only the first {MOST_CHUNKS_RATED} chunks are rated.")
            verdict = Verdict.of_chunks([self._chunks.get(position, beyond) for position in range(count)])
            if self._refused and verdict.outcome is Outcome.ERROR:
                verdict = replace(verdict, outcome=Outcome.REFUSED)
            self.case.verdicts[CHUNK_RELEVANCE] = verdict


def _verdict(check: Check, answer: Answer, transcript: Transcript) -> Verdict:
    """The model is told not to fail a trace for what was cut from it, but that is not left to the model."""
    if not transcript.cut:
        return Verdict.rated(answer.passes, answer.rationale)
    if not answer.passes and transcript.was_cut(*_CUTS_THAT_EXCUSE.get(check.metric, ())):
        return Verdict.not_applicable(_undecided("trace", answer))
    return Verdict.rated(answer.passes, f"{answer.rationale} (Judged on a shortened trace.)")


def _chunk_verdicts(part: Part, answers: list[Answer], transcript: Transcript) -> list[ChunkVerdict]:
    verdicts = []
    for position, (chunk, answer) in enumerate(zip(part.trace.chunks, answers, strict=False)):  # spare slots go
        if is_blank(chunk.content):
            verdicts.append(ChunkVerdict(rationale="The chunk is empty."))
        elif not answer.passes and (("chunk", position) in transcript.cut or transcript.was_cut("request")):
            verdicts.append(ChunkVerdict(rationale=_undecided("chunk or request", answer)))
        else:
            verdicts.append(ChunkVerdict("yes" if answer.passes else "no", answer.rationale))
    return verdicts


def _undecided(what: str, answer: Answer) -> str:
    return f"The {what} was too long for the judge, and the text cut from it may answer this doubt: {answer.rationale}"
