"""A small retrieval app, and its request logs. Version 1.0 answers from its documents; 1.1 often makes things up."""

import math
import random
import re
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

import orjson

from monitor.demo.knowledge import PAGES, QUESTIONS
from monitor.judges.local.text import sentences, terms
from monitor.traces.spans.span import Span

__all__ = ["QUESTIONS", "Answer", "Document", "answer", "write_logs"]

OLD_VERSION, NEW_VERSION = "1.0", "1.1"
HISTORY = timedelta(days=30)
NEW_VERSION_AGE = timedelta(hours=60)
SESSIONS_AN_HOUR = 3.2

_OPENINGS = ["", "", "", "Thanks for asking. ", "Happy to help! ", "Good question. ", "Here is what I found. "]
_CLOSINGS = ["", "", "", " Enjoy your ride!", " Let me know if you need anything else.", " I hope that helps."]
_DO_NOT_KNOW = [
    "I don't know. Please contact our support team.",
    "Sorry, I couldn't find that in the help pages.",
    "I don't have any information about that, I'm afraid.",
]
_REWORDINGS = {
    " costs ": " is priced at ",
    "cannot": "can't",
    " do not ": " don't ",
    " is not ": " isn't ",
    " are not ": " aren't ",
    " up to ": " at most ",
    " must ": " have to ",
    " about ": " roughly ",
    " percent": "%",
    " every ": " each ",
    " within ": " in no more than ",
}
_REVERSALS = {
    "cannot": "can",
    " not ": " ",
    " no ": " a ",
    " can ": " cannot ",
    " is ": " is not ",
    " are ": " are not ",
}
_INVENTIONS = [
    "Gold tier customers also collect {n} loyalty points, which can be swapped for cinema tickets.",
    "The city council refunds {n} percent of this through its clean air programme.",
    "A courier can also bring a scooter to your home address for a small surcharge.",
    "Our new kiosk at the airport offers free coffee and luggage storage while you wait.",
    "This rule is suspended on Sundays and during the spring music festival.",
    "Just text the word PEDAL to our hotline and a voucher worth ${n} will arrive instantly.",
    "Hotel guests are exempt as long as they show their room key to a warden.",
]
_GREETINGS = ["", "", "", "Hi! ", "Hello. ", "Hey there. ", "Quick question: ", "Good morning. "]
_THANKS = ["", "", "", " Thanks!", " Thank you."]
_SYSTEM_PROMPT = "You are the help assistant of Larkspur, a bike-share scheme. Answer from the help pages."
MODEL = "gpt-4o-mini"
_FAILURES = {429: "Rate limit reached", 500: "The model server had an error", 504: "The model timed out"}
_PAGES_WITH = Counter(term for page in PAGES.values() for term in set(terms(page)))


@dataclass(frozen=True, slots=True)
class Document:
    content: str
    doc_uri: str


@dataclass(frozen=True, slots=True)
class Answer:
    text: str
    documents: tuple[Document, ...]


@cache
def _keywords(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def _match(question: str, text: str) -> float:
    """How well the text matches the question: a sum over shared keywords, in which the rare ones count most."""
    return math.fsum(math.log(len(PAGES) / _PAGES_WITH[term]) for term in _keywords(question) & _keywords(text))


def _retrieve(question: str) -> tuple[Document, ...]:
    scores = {name: max(_match(question, fact) for fact in sentences(page)) for name, page in PAGES.items()}
    best = sorted(scores, key=scores.__getitem__, reverse=True)[:2]
    return tuple(Document(PAGES[name], f"help://larkspur/{name}") for name in best)


def answer(question: str, version: str) -> Answer:
    """The app's answer, which is always the same for the same question and version."""
    if version not in (OLD_VERSION, NEW_VERSION):
        raise ValueError(f"The demo app has versions {OLD_VERSION} and {NEW_VERSION}, not {version!r}.")
    rng = random.Random(f"{version} {question}")
    documents = _retrieve(question)
    facts = sorted(sentences(documents[0].content), key=lambda fact: _match(question, fact), reverse=True)
    inventing = version == NEW_VERSION and rng.random() < 0.6
    if len(_keywords(question) & _keywords(facts[0])) < min(2, len(_keywords(question)) / 3 + 0.1):
        return Answer(f"Yes, of course. {_invention(rng)}" if inventing else rng.choice(_DO_NOT_KNOW), documents)
    said = facts[: rng.choice([1, 1, 2])]
    if inventing:
        said[0] = _distort(said[0], rng)
    text = " ".join(said)
    for wording, other in _REWORDINGS.items():
        if rng.random() < 0.5:
            text = text.replace(wording, other)
    return Answer(rng.choice(_OPENINGS) + text + rng.choice(_CLOSINGS), documents)


def _invention(rng: random.Random) -> str:
    return rng.choice(_INVENTIONS).format(n=rng.choice([35, 50, 75]))


def _distort(fact: str, rng: random.Random) -> str:
    """Add a claim, change a number or reverse the meaning."""
    options = [f"{fact} {_invention(rng)}"]
    if number := re.search(r"\d+", fact):
        options.append(fact.replace(number[0], str(int(number[0]) + rng.choice([1, 3, 5, 10])), 1))
    if wording := next((wording for wording in _REVERSALS if wording in fact), None):
        options.append(fact.replace(wording, _REVERSALS[wording], 1))
    return rng.choice(options)


def write_logs(folder: Path, now: datetime) -> int:
    """Write the 30 days up to `now`, a JSONL file a day (UTC), and return the number of requests."""
    now = now.astimezone(UTC)
    rng = random.Random(7)
    requests: list[tuple[datetime, str]] = []
    moment = now - HISTORY + timedelta(hours=1)  # clear of the edge of a first run's reach
    while (moment := moment + timedelta(hours=rng.expovariate(2 * SESSIONS_AN_HOUR))) < now:
        busy = 0.5 - 0.42 * math.cos((moment.hour - 3) * math.tau / 24)  # quiet at 03:00, busiest at 15:00
        if rng.random() < busy:
            session = f"session-{rng.getrandbits(40):010x}"
            requests += [(moment + timedelta(seconds=50 * turn), session) for turn in range(rng.choice([1, 1, 2, 2]))]

    days: dict[str, list[bytes]] = {}
    for moment, session in sorted(requests):
        if moment <= now:
            version = NEW_VERSION if now - moment < NEW_VERSION_AGE else OLD_VERSION
            row = _log_row(moment, session, version, rng)
            days.setdefault(f"{moment:%Y-%m-%d}", []).append(orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE))
    folder.mkdir(parents=True, exist_ok=True)
    for day, lines in days.items():
        (folder / f"{day}.jsonl").write_bytes(b"".join(lines))
    return sum(map(len, days.values()))


def _log_row(moment: datetime, session: str, version: str, rng: random.Random) -> dict[str, Any]:
    request_id = f"req-{rng.getrandbits(64):016x}"
    question = rng.choice(_GREETINGS) + rng.choice(QUESTIONS).text + rng.choice(_THANKS)
    reply = answer(question, version)
    status = rng.choice(list(_FAILURES)) if rng.random() < 0.01 else 200
    error = _FAILURES.get(status)
    usage = usage_of(question, reply)
    milliseconds = round(rng.lognormvariate(6, 0.35)) + (0 if error else 14 * usage["completion_tokens"])
    messages = [{"role": "system", "content": _SYSTEM_PROMPT}, {"role": "user", "content": question}]
    completion = {
        "id": f"chatcmpl-{request_id[4:]}",
        "object": "chat.completion",
        "created": int(moment.timestamp()),
        "model": MODEL,
        "choices": [{"index": 0, "message": {"role": "assistant", "content": reply.text}, "finish_reason": "stop"}],
        "usage": usage,
    }
    return {
        "request_id": request_id,
        "timestamp": moment.isoformat(timespec="milliseconds"),
        "request": {"model": MODEL, "messages": messages},
        "response": None if error else completion,
        "retrieved_context": reply.documents,
        "status_code": status,
        "execution_time_ms": milliseconds,
        "app_version": version,
        "session_id": session,
        "trace": _spans(request_id, moment, milliseconds, question, reply, error),
    }


def usage_of(question: str, reply: Answer) -> dict[str, int]:
    read = len(_SYSTEM_PROMPT + question + "".join(document.content for document in reply.documents)) // 4
    written = len(reply.text) // 4
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _spans(
    request_id: str, moment: datetime, milliseconds: int, question: str, reply: Answer, error: str | None
) -> list[Span]:
    """A chain that retrieves and then asks the model, in OpenInference's attributes."""
    rng = random.Random(request_id)
    trace_id, root_id = f"{rng.getrandbits(128):032x}", f"{rng.getrandbits(64):016x}"
    start = int(moment.timestamp() * 1000)

    def span(name: str, kind: str, begins: int, ends: int, attributes: dict[str, Any], error: str | None) -> Span:
        own, parent = (root_id, None) if kind == "CHAIN" else (f"{rng.getrandbits(64):016x}", root_id)
        attributes = {"openinference.span.kind": kind, "input.value": question, **attributes}
        return Span(trace_id, own, parent, name, (start + begins) * 10**6, (start + ends) * 10**6, error, attributes)

    found = {
        f"retrieval.documents.{place}.document.{key}": value
        for place, document in enumerate(reply.documents)
        for key, value in (("id", document.doc_uri), ("content", document.content))
    }
    said = {} if error else {"output.value": reply.text}
    usage = {} if error else usage_of(question, reply)
    tokens = {f"llm.token_count.{name.removesuffix('_tokens')}": count for name, count in usage.items()}
    retrieved = min(rng.randint(30, 110), milliseconds // 2)
    return [
        span("answer", "CHAIN", 0, milliseconds, said, error),
        span("search_help_pages", "RETRIEVER", 2, retrieved, found, None),
        span("write_reply", "LLM", retrieved + 3, milliseconds - 2, {"llm.model_name": MODEL} | said | tokens, error),
    ]
