"""The local judge. It answers a check by its metric's rules or, where they do not settle it, by its fitted head."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial

from monitor.errors import MonitorError
from monitor.judges.base import Judge, Session, SessionContext, StopSignal, Task, TaskResult, digest
from monitor.judges.halts import NO_LOCAL_MODEL, Halt
from monitor.judges.local import groundedness, guidelines, relevance, safety
from monitor.judges.local.embedding import load_model
from monitor.judges.local.heads import HEADS_FILE, SMALL_TALK, Head, Reading, read_heads
from monitor.metrics import GUIDELINES
from monitor.metrics.base import tool_evidence
from monitor.metrics.verdicts import Check, ChunkVerdict, Verdict
from monitor.traces.model import Trace

MOST_CHUNKS = 100
_RATED_AS = {Check("response_groundedness"): Check("groundedness")}


class LocalJudge(Judge):
    def version(self, check: Check) -> str:
        return _version(check)

    def destination(self) -> str:
        return "Judged text stays on this machine."

    def open(self, context: SessionContext) -> Session:
        try:
            return _LocalSession(self, context.signal)
        except MonitorError as error:
            context.signal.halt_with(Halt(NO_LOCAL_MODEL, str(error)))


@lru_cache(maxsize=4096)
def _version(check: Check) -> str:
    return digest(HEADS_FILE.read_bytes(), check.sentences, check.question)


class _LocalSession(Session):
    """Rates one trace at a time, in a thread, so that the run can go on reading and saving."""

    def __init__(self, judge: Judge, signal: StopSignal) -> None:
        self._judge = judge
        self._rater = LocalRater()
        self._signal = signal
        self._busy = asyncio.Lock()

    async def assess(self, task: Task[object], result: TaskResult[object]) -> None:
        async with self._busy:
            self._signal.raise_if_reached()
            try:
                verdicts = await asyncio.to_thread(self._verdicts, task)
            except Exception as error:  # one odd trace must not block the queue behind it
                message = f"The local judge failed on this trace ({type(error).__name__}: {error!s:.200})."
                verdicts = [Verdict.failed(message)] * len(task.checks)
            result.assessments += map(self._judge.assessment, task.checks, verdicts)

    async def drain(self) -> None:
        async with self._busy:
            pass

    def _verdicts(self, task: Task[object]) -> list[Verdict]:
        asked = list(dict.fromkeys(_RATED_AS.get(check, check) for check in task.checks))
        trace = replace(task.trace, tool_results=tool_evidence(task.trace))
        given = dict(zip(asked, self._rater.assess(trace, asked), strict=True))
        return [_all_or_nothing(given[_RATED_AS[c]]) if c in _RATED_AS else given[c] for c in task.checks]


def _all_or_nothing(verdict: Verdict) -> Verdict:
    """The local judge's score is its confidence, and not the share of the response that is grounded."""
    return replace(verdict, score=float(verdict.rating == "yes")) if verdict.rating else verdict


def readers(small_talk: Head) -> dict[str, Callable[[Trace], Verdict | Reading]]:
    """By metric, the function that gives a verdict on a trace, or the features for that metric's head."""
    return {
        "groundedness": partial(groundedness.read, small_talk=small_talk),
        "relevance_to_query": relevance.read_response,
        "safety": safety.read,
    }


class LocalRater:
    """The loaded model and heads, which threads may share. Raises MonitorError if the model cannot be had."""

    def __init__(self) -> None:
        load_model()
        self._heads = read_heads()
        self._readers = readers(self._heads[SMALL_TALK])

    def assess(self, trace: Trace, checks: Sequence[Check]) -> list[Verdict]:
        """One verdict for each check, in order."""
        return [self._answer(trace, check) for check in checks]

    def _answer(self, trace: Trace, check: Check) -> Verdict:
        if check.metric == GUIDELINES:
            return guidelines.check(check.sentences, trace.request, trace.response)
        if check.metric == "chunk_relevance":
            return self._rate_chunks(trace)
        if check.metric in self._readers:
            return self._heads[check.metric].decide(self._readers[check.metric](trace))
        return Verdict.not_applicable(f"The local judge cannot rate {check.metric}; a Claude judge can.")

    def _rate_chunks(self, trace: Trace) -> Verdict:
        if not trace.chunks:
            return Verdict.not_applicable("No chunks were retrieved.")
        head = self._heads["chunk_relevance"]
        verdicts = [head.decide(relevance.read_chunk(trace, chunk.content)) for chunk in trace.chunks[:MOST_CHUNKS]]
        unread = ChunkVerdict(rationale=f"The local judge reads only the first {MOST_CHUNKS} chunks.")
        rated = [ChunkVerdict(verdict.rating, verdict.rationale) for verdict in verdicts]
        return Verdict.of_chunks(rated + [unread] * (len(trace.chunks) - len(rated)))
