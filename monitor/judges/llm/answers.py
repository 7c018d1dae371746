"""Reading a model's replies, and putting the answers of a task's calls together into verdicts."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from monitor.judges.base import Judge, Task, TaskResult
from monitor.judges.llm.prompt import MOST_CHUNKS_RATED, Call, Form, Transcript
from monitor.judges.llm.providers import Completion
from monitor.metrics.base import PASS_MARK, Scale, is_blank
from monitor.metrics.verdicts import Check, ChunkVerdict, Outcome, Verdict
from monitor.traces.cells.jsontext import clean

_FENCE = "```"
_ESCAPES_AND_PUNCTUATION = re.compile(r"\\+[nrt]|[\W_]")


class NoAnswerError(Exception):
    """A call gave no usable answer. `verdict` is what its checks get, unless asking them one at a time works."""

    def __init__(self, message: str, outcome: Outcome = Outcome.ERROR, *, try_singly: bool = True) -> None:
        self.verdict = Verdict.failed(message, outcome)
        self.try_singly = try_singly


@dataclass(frozen=True, slots=True)
class _Answer:
    score: float
    rationale: str

    @property
    def passes(self) -> bool:
        return self.score >= PASS_MARK


class AnswerSheet:
    """The verdicts and cost of one task so far. Its chunks, and the ratings on a scale, may come in several calls."""

    def __init__(self, task: Task[object], rank: int = 0) -> None:
        self.task = task
        self.rank = rank  # the calls of lower ranks go first
        self.verdicts: dict[Check, Verdict] = {}
        self.failure: str | None = None
        self.billed_usd = 0.0  # by the usage that replies reported
        self.charged_usd = 0.0  # that, and the most that calls with no reported usage can have cost
        self._chunks: dict[int, ChunkVerdict] = {}
        self._refused = False
        self._readings: defaultdict[Check, dict[int, Verdict]] = defaultdict(dict)

    def write_to(self, result: TaskResult[Any], judge: Judge) -> None:
        """The verdicts on the checks that the result's task asks for, which share the bill equally."""
        wanted = set(result.task.checks)
        verdicts = {check: verdict for check, verdict in self.verdicts.items() if check in wanted}
        result.assessments += [judge.assessment(c, v, self.billed_usd / len(verdicts)) for c, v in verdicts.items()]
        result.cost_usd, result.failure = self.charged_usd, self.failure

    def answered(self, call: Call, reply: Completion, transcript: Transcript) -> None:
        """Raises NoAnswerError, and writes nothing, unless the reply is a whole form."""
        for check, given in _read(call, reply, transcript).items():
            if check.definition.per_chunk:
                self._add_chunks(call, check, _chunk_verdicts(call, check, given, transcript))
            else:
                self._add(call, check, _verdict(check, given[0], transcript))

    def failed(self, call: Call, verdict: Verdict) -> None:
        for check in call.checks:
            if check.definition.per_chunk:
                self._refused |= verdict.outcome is Outcome.REFUSED
                failures = [ChunkVerdict(error_message=verdict.error_message)] * len(call.trace.chunks)
                self._add_chunks(call, check, failures)
            else:
                self._add(call, check, verdict)

    def _add(self, call: Call, check: Check, verdict: Verdict) -> None:
        if not (scale := check.definition.scale):
            self.verdicts[check] = verdict
            return
        readings = self._readings[check]
        readings[call.reading] = verdict
        if len(readings) == len(scale.rubrics):
            self.verdicts[check] = _mean([readings[number] for number in sorted(readings)], scale)

    def _add_chunks(self, call: Call, check: Check, verdicts: list[ChunkVerdict]) -> None:
        self._chunks.update(enumerate(verdicts, call.first_chunk))
        count = len(self.task.trace.chunks)
        if len(self._chunks) == min(count, MOST_CHUNKS_RATED):
            beyond = ChunkVerdict(rationale=f"Only the first {MOST_CHUNKS_RATED} chunks are rated.")
            verdict = Verdict.of_chunks([self._chunks.get(position, beyond) for position in range(count)])
            if self._refused and verdict.outcome is Outcome.ERROR:
                verdict = replace(verdict, outcome=Outcome.REFUSED)
            self.verdicts[check] = verdict


def _read(call: Call, reply: Completion, transcript: Transcript) -> dict[Check, list[_Answer]]:
    if reply.stop == "refused":
        raise NoAnswerError(f"The judge refused to rate this trace ({reply.detail}).", Outcome.REFUSED)
    if reply.stop != "finished":
        raise NoAnswerError(f"The judge's reply ended abnormally ({reply.detail}).")
    form, filled = call.form, _the_one_object(reply.text)
    # A model that is held to no schema may leave out the spare chunk slots.
    chunks = len(call.trace.chunks)
    asked = {check: names[:chunks] if check.definition.per_chunk else names for check, names in form.fields.items()}
    needed = {name for names in asked.values() for name in names}
    if not (isinstance(filled, dict) and needed <= filled.keys() <= set(form.names)):
        raise NoAnswerError("The judge's reply did not hold exactly the verdicts asked for.")
    answers = {check: [_answer(form, filled[name]) for name in names] for check, names in asked.items()}
    if _quotes(transcript.text, [filled[name] for name in needed]):
        raise NoAnswerError("The judge's reply repeated a verdict that is written in the trace.")
    return answers


def _answer(form: Form, verdict: object) -> _Answer:
    match verdict:
        case {"rationale": str(rationale), "rating": str() | int() as given}:
            for rating, score in form.scores.items():
                if str(rating) == str(given).strip().lower():
                    return _Answer(score, clean(rationale).strip())
    raise NoAnswerError(f"The judge's reply held a verdict that was not a rationale with a rating of {form.choices}.")


def _the_one_object(reply: str) -> Any:
    """The whole reply, or its one fenced block, after any thoughts. JSON amid prose is as likely a quotation."""
    reply = reply.strip()
    _, thoughts_end, answer = reply.partition("</think>")  # a chat template may have written the opening tag
    if reply.startswith("<think>") or (thoughts_end and not reply.startswith(("{", _FENCE))):
        reply = answer.strip()
    if not reply.startswith("{"):
        before, _, rest = reply.partition(_FENCE)
        block, _, after = rest.rpartition(_FENCE)
        if block and '"rating"' in before + after:
            raise NoAnswerError("The judge's reply held verdicts both inside and outside its code block.")
        reply = re.sub(r"(?i)^\s*json", "", block)
    try:
        return json.loads(reply, strict=False)  # a raw newline in a string leaves no doubt
    except (ValueError, RecursionError):
        raise NoAnswerError("The judge's reply was not JSON.") from None


def _quotes(transcript: str, verdicts: list[dict[str, Any]]) -> bool:
    """Whether the trace holds one of these verdicts, however it is spaced, escaped or ordered."""
    if "rationale" not in transcript:
        return False
    letters = _letters(transcript)
    halves = [(f"rationale {verdict['rationale']}", f"rating {verdict['rating']}") for verdict in verdicts]
    return any(_letters(a + b) in letters or _letters(b + a) in letters for a, b in halves)


def _letters(text: str) -> str:
    return _ESCAPES_AND_PUNCTUATION.sub("", text).lower()


def _verdict(check: Check, answer: _Answer, transcript: Transcript) -> Verdict:
    """The model is told not to fail a trace for what was cut from it, but that is not left to the model."""
    passes = answer.passes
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


def _chunk_verdicts(call: Call, check: Check, answers: list[_Answer], transcript: Transcript) -> list[ChunkVerdict]:
    verdicts = []
    for position, (chunk, answer) in enumerate(zip(call.trace.chunks, answers, strict=True)):
        if is_blank(chunk.content):
            verdicts.append(ChunkVerdict(rationale="The chunk is empty."))
        elif not answer.passes and (
            ("chunk", position) in transcript.cut or transcript.was_cut(*check.definition.excused_by_cuts)
        ):
            verdicts.append(ChunkVerdict(rationale=_undecided("chunk or request", answer)))
        else:
            verdicts.append(ChunkVerdict("yes" if answer.passes else "no", answer.rationale))
    return verdicts


def _undecided(what: str, answer: _Answer) -> str:
    return f"The {what} was too long for the judge, and the text cut from it may answer this doubt: {answer.rationale}"
