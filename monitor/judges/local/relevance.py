"""Is the response, or a retrieved chunk, about what the user asked?"""

import math
import re
from dataclasses import replace

import numpy as np

from monitor.judges.local.claims import declines, is_courtesy
from monitor.judges.local.embedding import encode
from monitor.judges.local.heads import Features, Reading
from monitor.judges.local.language import foreign
from monitor.judges.local.text import Evidence, is_content, numbers, quote, sentences, stem, terms, words
from monitor.metrics.verdicts import Verdict
from monitor.traces.model import Trace

MOST_CHARACTERS = 50_000
QUERY_CHARACTERS = 600  # about what the embedding model reads
SHORT_ANSWER_TERMS = 5
FITTING_SIMILARITY = 0.35
_TASK = re.compile(
    r"\b(?:summar\w+|tl;?dr|recap|key (?:points|takeaways)|translate|rewrite|rephrase|proofread|shorten)\b"
)
_REFERS_BACK = re.compile(
    r"^(?:and|but|so|also|what about|how about)\b|\b(?:it|that|those|these|they|them|one|there)\b"
)
_WANTS_NUMBER = re.compile(r"\b(?:when|how (?:many|much|long|old|far|often)|(?:what|which) (?:year|date|time|percent))")


def read_response(trace: Trace) -> Verdict | Reading:
    request = (trace.request or "").strip()
    calls = " ".join(" ".join(words(f"{call.name} {call.arguments[:1000]}")) for call in trace.tool_calls[:20])
    written = (trace.response or "").strip()
    response = (written or calls)[:MOST_CHARACTERS]
    if not request or not response:
        return Verdict.not_applicable("There is no request, or no response, to compare.")
    if why := foreign(request) or foreign(written):
        return Verdict.not_applicable(f"The request or the response {why}.")

    parts = sentences(response)
    substance = [part for part in parts if not is_courtesy(part)]
    if _is_small_talk(request) and not substance:
        return Verdict.rated(True, "The response returns a greeting or a courtesy.")
    if any(map(declines, parts[:2])) and len(substance) <= 3:
        return Verdict.not_applicable("The response declines to answer; the local judge cannot tell if it should have.")

    queries = _queries(trace)
    short = len(terms(" ".join(substance))) <= SHORT_ANSWER_TERMS
    answers = [response, *(_sources(response, trace) if short else [])]
    reading = _compare(queries, answers, "response" if written else "tool call")
    asks_back = all(part.endswith("?") for part in substance[-1:]) and len(substance) <= 2
    vague = _is_small_talk(request) or len(terms(queries[-1])) < 2 or len(request) > QUERY_CHARACTERS
    unread = calls or len(written) > MOST_CHARACTERS
    excused = short or asks_back or vague or unread or _is_task(request) or _draws_on_fitting_evidence(response, trace)
    return replace(reading, may_fail=not excused)


def read_chunk(trace: Trace, chunk: str) -> Verdict | Reading:
    request = (trace.request or "").strip()
    if not request or _is_small_talk(request):
        return Verdict.not_applicable("The request asks for nothing that a chunk could hold.")
    if not chunk.strip():
        return Verdict.rated(False, "The chunk is empty.")
    if why := foreign(request) or foreign(chunk):
        return Verdict.not_applicable(f"The request or the chunk {why}.")
    reading = _compare(_queries(trace), [chunk[:MOST_CHARACTERS]], "chunk")
    read_whole = len(chunk) <= MOST_CHARACTERS and len(request) <= QUERY_CHARACTERS
    return replace(reading, may_fail=read_whole and not _is_task(request))


def _is_task(request: str) -> bool:
    """Whether it asks for work on a text that it does not hold, so that the result need share no word with it."""
    return len(terms(request)) <= 6 and bool(_TASK.search(request.lower()))


def _draws_on_fitting_evidence(response: str, trace: Trace) -> bool:
    """A list of steps may repeat nothing of the question, while the page that it comes from does."""
    said = set(terms(response))
    source = max(trace.evidence[:20], key=lambda text: len(said.intersection(terms(text[:5000]))), default="")
    if 3 * len(said.intersection(terms(source[:5000]))) < len(said) or not source:
        return False
    return float(encode(trace.request or "").vector @ encode(source).vector) >= FITTING_SIMILARITY


def _is_small_talk(request: str) -> bool:
    return len(request) < 200 and all(map(is_courtesy, sentences(request))) and len(terms(request)) <= 4


def _queries(trace: Trace) -> list[str]:
    """The request; its end, if it is long; and with the turns before it, if it leans on them."""
    request = (trace.request or "").strip()
    if len(request) > QUERY_CHARACTERS:
        return [request[:QUERY_CHARACTERS], request[-QUERY_CHARACTERS // 2 :]]
    earlier = [turn for turn in trace.history if turn.role in ("user", "assistant")][-4:]
    if earlier and (len(terms(request)) <= 3 or _REFERS_BACK.search(request.lower()) or "?" not in request):
        asked = " ".join(turn.content[:200] for turn in earlier if turn.role == "user")
        return [request, f"{request} {earlier[-1].content[:300]}", f"{asked} {request}"]
    return [request]


def _sources(answer: str, trace: Trace) -> list[str]:
    """The sentence of the evidence that a short answer comes from, which shows what "Paris." is about."""
    evidence = Evidence(document[:MOST_CHARACTERS] for document in trace.evidence[:20])
    keys = [*terms(answer), *numbers(answer)]
    if not all(key in evidence for key in keys):
        return []
    return [evidence.sentences[place] for place in evidence.nearest(answer, 2)]


def _compare(queries: list[str], texts: list[str], what: str) -> Reading:
    views, evidence = [], []
    for text in texts:
        index = Evidence([text])
        for query in queries:
            features = _features(query, text, index)
            asked = [word[:30] for word in dict.fromkeys(words(query)) if is_content(word)]
            shared = ", ".join([word for word in asked if stem(word) in index][:6]) or "none"
            subject = f"The {what}" if text is texts[0] else f"The answer's source, {quote(text)},"
            target = "the request" if query is queries[0] else "the request in its context"
            views.append(features)
            evidence.append(f"{subject} has similarity {features['best']:.2f} to {target}; shared words: {shared}.")
    return Reading(views, evidence)


def _features(query: str, text: str, index: Evidence) -> Features:
    near = index.nearest(query, 2)
    question, whole = encode(query), encode(text)
    parts = [encode(index.sentences[place]) for place in near[:1]] or [whole]
    similarity = float(question.vector @ whole.vector)
    sentence = max(float(question.vector @ part.vector) for part in parts)

    content = [place for place, word in enumerate(question.words) if is_content(word)]
    vectors = question.word_vectors[content] if content else question.vector[None]
    matches = (vectors @ np.vstack([part.word_vectors for part in (whole, *parts)]).T).max(axis=1, initial=0)
    local = (vectors @ parts[0].word_vectors.T).max(axis=1, initial=0)
    stems = set(terms(query))
    found = sum(term in index for term in stems)
    best_terms = set(index.terms[near[0]]) if near else set()
    wants_number = bool(_WANTS_NUMBER.search(query.lower()))
    return {
        "similarity": similarity,
        "sentence": sentence,
        "best": max(similarity, sentence),
        "word_match": float(matches.mean()),
        "worst_word_match": float(matches.min()),
        "best_word_match": float(matches.max()),
        "sentence_word_match": float(local.mean()),
        "share": found / max(len(stems), 1),
        "sentence_share": len(stems & best_terms) / max(len(stems), 1),
        "missing": math.log1p(len(stems) - found),
        "query_size": math.log1p(len(stems)),
        "size": math.log1p(min(sum(map(len, index.terms)), 200)),
        "lacks_number": float(wants_number and not any(index.numbers[place] for place in near)),
        "personal": float(bool({"i", "my", "me", "we", "our"} & set(words(query)))),
    }
