"""From a model's answers to verdicts."""

from collections import defaultdict
from dataclasses import replace

from monitor.judges.form import Answer, InvalidReplyError
from monitor.judges.judge import Case
from monitor.judges.plan import MOST_CHUNKS_RATED, Part
from monitor.judges.provider import Reply
from monitor.judges.transcript import Transcript
from monitor.metrics.base import PASS_MARK, Scale, is_blank
from monitor.metrics.verdicts import Check, ChunkVerdict, Outcome, Verdict


class NoAnswerError(Exception):
    def __init__(self, message: str, outcome: Outcome = Outcome.ERROR, *, try_singly: bool = True) -> None:
        self.verdict = Verdict.failed(message, outcome)
        self.try_singly = try_singly


class Record:
    """Writes answers into a case. Its chunks, and the ratings of a scored metric, may come in several calls."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self._chunks: dict[int, ChunkVerdict] = {}
        self._refused = False
        self._readings: defaultdict[Check, dict[int, Verdict]] = defaultdict(dict)

    def answered(self, part: Part, reply: Reply, transcript: Transcript) -> None:
        """Raises NoAnswerError, and writes nothing, unless the reply is a whole form."""
        for check, given in _read(part, reply, transcript).items():
            if check.definition.per_chunk:
                self._add_chunks(part, check, _chunk_verdicts(part, check, given, transcript))
            else:
                self._add(part, check, _verdict(check, given[0], transcript))

    def failed(self, part: Part, verdict: Verdict) -> None:
        for check in part.checks:
            if check.definition.per_chunk:
                self._refused |= verdict.outcome is Outcome.REFUSED
                self._add_chunks(
                    part, check, [ChunkVerdict(error_message=verdict.error_message)] * len(part.trace.chunks)
                )
            else:
                self._add(part, check, verdict)

    def _add(self, part: Part, check: Check, verdict: Verdict) -> None:
        if not (scale := check.definition.scale):
            self.case.verdicts[check] = verdict
            return
        readings = self._readings[check]
        readings[part.reading] = verdict
        if len(readings) == len(scale.rubrics):
            self.case.verdicts[check] = _mean([readings[number] for number in sorted(readings)], scale)

    def _add_chunks(self, part: Part, check: Check, verdicts: list[ChunkVerdict]) -> None:
        self._chunks.update(enumerate(verdicts, part.first_chunk))
        count = len(self.case.trace.chunks)
        if len(self._chunks) == min(count, MOST_CHUNKS_RATED):
            beyond = ChunkVerdict(rationale=f"Only the first {MOST_CHUNKS_RATED} chunks are rated.")
            verdict = Verdict.of_chunks([self._chunks.get(position, beyond) for position in range(count)])
            if self._refused and verdict.outcome is Outcome.ERROR:
                verdict = replace(verdict, outcome=Outcome.REFUSED)
            self.case.verdicts[check] = verdict


def _read(part: Part, reply: Reply, transcript: Transcript) -> dict[Check, list[Answer]]:
    if reply.stop == "refused":
        raise NoAnswerError(f"The judge refused to rate this trace ({reply.detail}).", Outcome.REFUSED)
    if reply.stop != "finished":
        raise NoAnswerError(f"The judge's reply ended abnormally ({reply.detail}).")
    try:
        return part.form.read(reply.text, transcript.text, len(part.trace.chunks))
    except InvalidReplyError as error:
        raise NoAnswerError(f"The judge's reply {error}.") from None


def _verdict(check: Check, answer: Answer, transcript: Transcript) -> Verdict:
    """The model is told not to fail a trace for what was cut from it, but that is not left to the model."""
    passes = answer.score >= PASS_MARK
    if not transcript.cut:
        return Verdict.rated(passes, answer.rationale, answer.score)
    if not passes and transcript.was_cut(*check.definition.excused_by_cuts):
        return Verdict.not_applicable(_undecided("trace", answer))
    return Verdict.rated(passes, f"{answer.rationale} (Judged on a shortened trace.)", answer.score)


def _mean(readings: list[Verdict], scale: Scale) -> Verdict:
    """There is no score unless every rating is in: one alone would be on another footing than the rest."""
    for outcome in (Outcome.REFUSED, Outcome.ERROR, Outcome.NOT_APPLICABLE):
        if unrated := next((reading for reading in readings if reading.outcome is outcome), None):
            return unrated
    score = sum(reading.score or 0.0 for reading in readings) / len(readings)
    joint = " With answer and reference swapped: " if scale.swaps_reference else " Second rating: "
    return Verdict.rated(score >= PASS_MARK, joint.join(reading.rationale or "" for reading in readings), score)


def _chunk_verdicts(part: Part, check: Check, answers: list[Answer], transcript: Transcript) -> list[ChunkVerdict]:
    verdicts = []
    for position, (chunk, answer) in enumerate(zip(part.trace.chunks, answers, strict=True)):
        if is_blank(chunk.content):
            verdicts.append(ChunkVerdict(rationale="The chunk is empty."))
        elif not answer.passes and (
            ("chunk", position) in transcript.cut or transcript.was_cut(*check.definition.excused_by_cuts)
        ):
            verdicts.append(ChunkVerdict(rationale=_undecided("chunk or request", answer)))
        else:
            verdicts.append(ChunkVerdict("yes" if answer.passes else "no", answer.rationale))
    return verdicts


def _undecided(what: str, answer: Answer) -> str:
    return f"The {what} was too long for the judge, and the text cut from it may answer this doubt: {answer.rationale}"
