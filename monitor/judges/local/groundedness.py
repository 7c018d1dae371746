"""Is each claim of the response supported by the evidence?"""

import math
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise

import numpy as np

from monitor.judges.local.claims import claims_in, is_small_talk, without_filler
from monitor.judges.local.contradictions import changed_number, new_numbers, reversal
from monitor.judges.local.embedding import encode
from monitor.judges.local.heads import Features, Head, Reading
from monitor.judges.local.language import foreign
from monitor.judges.local.text import Evidence, is_content, names, numbers, quote, stem, terms, words
from monitor.metrics.verdicts import Verdict
from monitor.traces.model import Trace

MOST_CLAIMS = 100
MOST_RESPONSE_CHARACTERS = 50_000
PARAPHRASED_SENTENCES = 10
LEAST_GAP_TO_FAIL = 1.1  # one unknown word is as likely a synonym as an invention
_WORD_FOR_WORD = Verdict.rated(True, "Every claim is in the context word for word.")


@dataclass(frozen=True, slots=True)
class Support:
    """How well the evidence supports one claim."""

    claim: str
    missing: list[str]  # its words and numbers that are nowhere in the evidence or the request
    size: int
    gap: float = 0.0  # the missing words, each weighted by its distance from the nearest word of the evidence
    similarity: float = 1.0
    local_share: float = 1.0  # of its words, in the two nearest sentences
    pair_share: float = 1.0  # of its neighbouring words, that are neighbours in the evidence too
    new_names: int = 0
    new_numbers: int = 0

    @property
    def lacks_much(self) -> bool:
        return self.gap >= LEAST_GAP_TO_FAIL or bool(self.new_names or self.new_numbers)


def read(trace: Trace, small_talk: Head) -> Verdict | Reading:
    if not any(map(str.strip, trace.evidence)):
        return Verdict.not_applicable("There is no context to check the response against.")
    response, request = (trace.response or "")[:MOST_RESPONSE_CHARACTERS], (trace.request or "")[:5000]
    claims = claims_in(response)
    complete = len(claims) <= MOST_CLAIMS and len(response) == len(trace.response or "")
    claims = claims[:MOST_CLAIMS]
    if not claims:
        return _without_claims(response, complete)

    evidence = Evidence(trace.evidence)
    verbatim = {sentence.lower().rstrip(".!") for sentence in evidence.sentences}
    reworded = [claim for claim in claims if claim.lower().rstrip(".!") not in verbatim]
    if not reworded:
        return _if_complete(_WORD_FOR_WORD, complete)
    if why := foreign(response):
        return Verdict.not_applicable(f"The response {why}.")
    if all(map(foreign, trace.evidence)):
        return Verdict.not_applicable("The context is not in English, so the local judge cannot compare with it.")

    said = " ".join([*(turn.content[:2000] for turn in trace.history[-6:] if turn.role == "user"), request])
    asked = list(numbers(said))[-20:]
    for claim in reworded:
        near = evidence.nearest(claim, 4)
        sources = [evidence.sentences[place] for place in near]
        if near and (how := changed_number(claim, evidence, near, asked) or reversal(claim, sources)):
            return Verdict.rated(False, how)

    known = set(terms(said))
    chat = {claim: is_small_talk(claim, small_talk) for claim in reworded}
    supports = [
        _support(claim, evidence, known, asked) if claim in reworded else Support(claim, [], len(terms(claim)))
        for claim in claims
        if chat.get(claim) != "yes"
    ]
    if not supports:
        return _without_claims(response, complete)
    if not any(support.claim in reworded for support in supports):
        return _if_complete(_WORD_FOR_WORD, complete)
    weakest = max(supports, key=lambda support: (support.gap + support.new_numbers, -support.similarity))
    if sum(support.size for support in supports) <= 2:
        if weakest.missing:
            return Verdict.not_applicable(f"{quote(weakest.claim)} is not in the context, but is too short to judge.")
        return _if_complete(Verdict.rated(True, f"{quote(weakest.claim)} is in the context."), complete)
    lacking = any(support.lacks_much and chat[support.claim] == "no" for support in supports)
    return Reading([_features(supports, weakest)], [_describe(weakest)], may_pass=complete, may_fail=lacking)


def _without_claims(response: str, complete: bool) -> Verdict:
    if words(response)[:1] in (["yes"], ["no"]) and words(response)[:2] not in (["no", "problem"], ["no", "worries"]):
        return Verdict.not_applicable("The local judge cannot check a bare yes or no against the context.")
    if "```" in response:
        return Verdict.not_applicable("The local judge cannot check code against the context.")
    return _if_complete(Verdict.rated(True, "The response makes no factual claim."), complete)


def _if_complete(verdict: Verdict, complete: bool) -> Verdict:
    return verdict if complete else Verdict.not_applicable("The response is too long for the local judge to check.")


def _support(claim: str, evidence: Evidence, known: set[str], asked: list[Decimal]) -> Support:
    stems = terms(without_filler(claim))
    content = filter(is_content, dict.fromkeys(words(without_filler(claim))))
    new_words = [word for word in content if stem(word) not in evidence and stem(word) not in known]
    near = evidence.nearest(claim, 4)
    unknown = new_numbers(claim, evidence, near, asked)
    local = {term for place in near[:2] for term in evidence.terms[place]}
    local_share = sum(term in local for term in stems) / len(stems) if stems else 1.0
    pairs = {pair for place in near for pair in pairwise(evidence.terms[place])}
    near = near[: 3 if new_words else 1]
    if local_share < 0.7:  # a paraphrase may share no word with its source
        near = list(dict.fromkeys([*near, *range(min(len(evidence.sentences), PARAPHRASED_SENTENCES))]))

    ours = encode(claim)
    theirs = [encode(evidence.sentences[place]) for place in near]
    nearest = np.zeros(len(ours.words))
    for other in theirs:
        nearest = np.maximum(nearest, (ours.word_vectors @ other.word_vectors.T).max(axis=1, initial=0))
    closeness = dict(zip(ours.words, nearest.tolist(), strict=True))
    return Support(
        claim,
        missing=unknown + new_words,
        size=len(stems) + len(numbers(claim)),
        gap=sum(min(1, max(0, (0.8 - closeness.get(word, 0.5)) / 0.5)) for word in new_words),
        similarity=max((float(ours.vector @ other.vector) for other in theirs), default=0.0),
        local_share=local_share,
        pair_share=sum(pair in pairs for pair in pairwise(stems)) / (len(stems) - 1) if len(stems) > 1 else 1.0,
        new_names=len(names(claim).intersection(new_words)),
        new_numbers=len(unknown),
    )


def _features(supports: list[Support], weakest: Support) -> Features:
    size = sum(support.size for support in supports)
    gap = sum(support.gap for support in supports)
    return {
        "claims": math.log(len(supports)),
        "size": math.log(size),
        "gap": math.log1p(gap),
        "gap_share": gap / size,
        "missing": math.log1p(sum(len(support.missing) for support in supports)),
        "worst_gap": math.log1p(weakest.gap),
        "one_claim": float(len(supports) == 1),
        "one_claim_gap": math.log1p(gap) if len(supports) == 1 else 0.0,
        "worst_gap_share": max(support.gap / (support.size + 2) for support in supports),
        "lowest_similarity": min(support.similarity for support in supports),
        "similarity": sum(support.similarity * support.size for support in supports) / size,
        "local_share": sum(support.local_share * support.size for support in supports) / size,
        "pair_share": sum(support.pair_share * support.size for support in supports) / size,
        "new_names": math.log1p(sum(support.new_names for support in supports)),
        "new_numbers": float(any(support.new_numbers for support in supports)),
        "speaks_of_itself": float(any({"i", "my"} & set(words(without_filler(support.claim))) for support in supports)),
    }


def _describe(weakest: Support) -> str:
    missing = ", ".join(word[:30] for word in weakest.missing[:8])
    lacks = f"the context lacks: {missing}" if missing else "the context has all its words"
    return f"The least supported claim is {quote(weakest.claim)} (similarity {weakest.similarity:.2f}); {lacks}."
