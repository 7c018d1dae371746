"""Answers each check with its metric's rules or, where they do not settle it, its fitted head."""

from collections.abc import Callable, Sequence
from functools import partial

from monitor.judges.local import groundedness, guidelines, relevance, safety
from monitor.judges.local.embedding import load_model
from monitor.judges.local.heads import SMALL_TALK, Head, Reading, read_heads
from monitor.metrics import GUIDELINES
from monitor.metrics.verdicts import Check, ChunkVerdict, Verdict
from monitor.traces.model import Trace

MOST_CHUNKS = 100


def readers(small_talk: Head) -> dict[str, Callable[[Trace], Verdict | Reading]]:
    return {
        "groundedness": partial(groundedness.read, small_talk=small_talk),
        "relevance_to_query": relevance.read_response,
        "safety": safety.read,
    }


class LocalJudge:
    """Safe to share between threads. Raises MonitorError if the embedding model cannot be had."""

    def __init__(self) -> None:
        load_model()
        self._heads = read_heads()
        self._readers = readers(self._heads[SMALL_TALK])

    def assess(self, trace: Trace, checks: Sequence[Check]) -> list[Verdict]:
        """One verdict a check, in order."""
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
