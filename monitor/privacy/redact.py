"""Masking personal data in text, in JSON at any depth of escaping, and in whole traces."""

import json
import re
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from itertools import chain
from typing import Protocol

from monitor.privacy.personal_data import ALL, KINDS, Finder, Hit, Shape
from monitor.traces.model import Chunk, ToolCall, Trace, Turn
from monitor.traces.spans.assembly import SESSION_KEYS


class NamedPattern(Hashable, Protocol):
    @property
    def name(self) -> str: ...
    @property
    def pattern(self) -> str: ...


Entry = str | NamedPattern  # a kind of personal data, or a pattern of the user's own

_DEEPEST_JSON_IN_JSON = 8
_LIKELY_TO_RECUR = 100  # bytes
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_JSON_TOKEN = re.compile(rb"(%s)(\s*+:\s*+)(%s|-?\d[\d.eE+-]*+)?|%s|-?\d[\d.eE+-]*+" % ((_STRING,) * 3))
_OPENS_JSON = re.compile(rb'\s*+["\[{]').match
_ESCAPE = re.compile(rb"\\++(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrtbf\"'/]))?")
_SPACES = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b" ", b"f": b" "}
_NEEDS_ITS_TEXT_ALONE = re.compile(r"[$^]|\\[Az\\]").search
_NAMES_A_PERSON = ("email", "phone")
_IS_PSEUDONYM = re.compile(r"masked-[0-9a-f]{24}").fullmatch
_KEPT_IN_SPANS = re.compile(
    rb"(?:trace|span|parent|parent_span|request)_?[iI]d|(?:start|end|time)_ns|\w*[tT]ime_?[uU]nix_?[nN]ano"
    rb"|(?:start|end)_time|timestamp(?:_ms)?|service\.version|[\w.]*(?:_tokens|token_count\.\w+)"
    rb"|monitor\.(?:execution_time_ms|cost_usd)|http\.[\w.]*status_code"
    rb"|(?:llm|embedding|reranker)\.model_name|(?:gen_ai\.request|gen_ai\.response|mlflow\.llm|monitor)\.model"
    rb"|(?:openinference|traceloop)\.span\.kind|gen_ai\.operation\.name|mlflow\.spanType|nat\.event_type"
    rb"|(?:operation|gen_ai\.usage)\.cost|llm\.cost\.total|llm\.request\.type"
).fullmatch
# Spans are masked before they are read, so no pattern may change the names by which they are understood.
_NAME_IN_A_CONVENTION = re.compile(
    rb'"(?:llm|gen_ai|input|output|retrieval|reranker|embedding|tool|mlflow|nat|pydantic_ai|traceloop|monitor|exception)'
    rb'(?:\.(?:[a-zA-Z_]++|\d{1,4}+))++"'
).fullmatch


class Redactor:
    """Masks the chosen kinds and patterns. Masking twice changes nothing, so a stored trace can be masked again."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        kinds = [kind for kind in KINDS if kind in entries or ALL in entries]
        shapes = [(shape, _mask(kind)) for kind in kinds for shape in KINDS[kind]]
        custom = [entry for entry in entries if not isinstance(entry, str)]
        self._finders = [Finder(shapes), *(Finder([(Shape(own.pattern), _mask(own.name))]) for own in custom)]
        self._labelled = Finder([(shape, mask) for shape, mask in shapes if shape.labelled])
        self._people = Finder([(shape, b"") for kind in kinds if kind in _NAMES_A_PERSON for shape in KINDS[kind]])
        self._masks = re.compile(b"|".join(re.escape(_mask(name)) for name in (*kinds, *(own.name for own in custom))))
        settings = [kinds, [(own.name, own.pattern) for own in custom]]
        self.fingerprint = sha256(json.dumps(settings).encode()).hexdigest()[:12]
        self._remembered = lru_cache(maxsize=4096)(self._mask_value)
        self._one_look_tells = not any(_NEEDS_ITS_TEXT_ALONE(own.pattern) for own in custom)

    def trace(self, trace: Trace) -> Trace:
        """A masked copy of the trace. Its id, time, numbers, version and model stay as they are."""
        masked = lru_cache(maxsize=None)(self.text)

        def optional(text: str | None) -> str | None:
            return text and masked(text)

        return replace(
            trace,
            request=optional(trace.request),
            response=optional(trace.response),
            request_raw=optional(trace.request_raw),
            error=optional(trace.error),
            trace=trace.trace and self.text(trace.trace, spans=True),
            session_id=trace.session_id and self.session_id(trace.session_id),
            history=[Turn(turn.role, masked(turn.content)) for turn in trace.history],
            tool_calls=[ToolCall(masked(call.name), masked(call.arguments)) for call in trace.tool_calls],
            chunks=[Chunk(masked(chunk.content), optional(chunk.doc_uri)) for chunk in trace.chunks],
            tool_results=list(map(masked, trace.tool_results)),
        )

    def text(self, text: str, *, spans: bool = False) -> str:
        plain = _encoded(text)
        masked = self._masked(plain, spans, _DEEPEST_JSON_IN_JSON)
        return text if masked == plain else masked.decode(errors="replace")

    def excerpt(self, text: str) -> str:
        """Mask text that may be cut short. The word before a "…" goes too: half a card number matches no pattern."""
        *cut, last = self.text(text).split("…")
        return "…".join([*map(_without_last_word, cut), last])

    def session_id(self, session_id: str) -> str:
        """The id, or a pseudonym if it names a person. A mask would join everyone's conversations into one."""
        names_a_person = not _IS_PSEUDONYM(session_id) and any(self._people.hits(_encoded(session_id)))
        return pseudonym(session_id) if names_a_person else session_id

    def _masked(self, text: bytes, spans: bool, depth: int) -> bytes:
        if self._one_look_tells and not self._shows_a_hit(text):
            return text
        if depth and _is_json(text):
            return _JSON_TOKEN.sub(lambda token: self._masked_token(token, spans, depth - 1), text)
        if b"\\" in text:
            text = self._replaced(text, self._hits_behind_escapes(text))
        return self._replaced(text, self._hits(text))

    def _shows_a_hit(self, text: bytes) -> bool:
        if any(self._hits(text)):
            return True
        # Most escapes are quotes, and those are undone more quickly than by the general way.
        return b"\\" in text and any(self._hits(_ESCAPE.sub(_meaning, text.replace(b'\\"', b'"'))))

    def _masked_token(self, token: re.Match[bytes], spans: bool, depth: int) -> bytes:
        key, colon, value = token.groups()
        if key is None:
            return self._masked_value(token[0], b"", spans, depth)
        name = key[1:-1]
        if spans and _KEPT_IN_SPANS(name):
            return token[0]
        if spans and value and name.decode(errors="replace") in SESSION_KEYS:
            stated = _text_of(value).decode(errors="replace").strip()
            stored = self.session_id(stated)
            return token[0] if stored == stated else key + colon + json.dumps(stored).encode()
        if spans and name == b"name" and value and _NAME_IN_A_CONVENTION(value):  # an event's
            return token[0]
        masked_key = key if spans and _NAME_IN_A_CONVENTION(key) else self._masked_value(key, b"", False, 0)
        return masked_key + colon + (self._masked_value(value, name, spans, depth) if value else b"")

    def _masked_value(self, literal: bytes, key: bytes, spans: bool, depth: int) -> bytes:
        """A JSON string or number, masked. A number that is masked becomes a string."""
        short = len(literal) + len(key) <= _LIKELY_TO_RECUR
        return (self._remembered if short else self._mask_value)(literal, key, spans, depth)

    def _mask_value(self, literal: bytes, key: bytes, spans: bool, depth: int) -> bytes:
        text = masked = _text_of(literal)
        if key:
            label = key + b'": "'
            found = self._labelled.hits(label + re.sub(rb'["\n]', b"*", text) + b'"')
            by_label = [
                Hit(hit.start - len(label), hit.end - len(label), hit.mask) for hit in found if hit.start == len(label)
            ]
            masked = self._replaced(text, by_label)
        masked = self._masked(masked, spans and key in (b"spans", b""), depth)
        return literal if masked == text else json.dumps(masked.decode(errors="replace"), ensure_ascii=False).encode()

    def _hits(self, text: bytes) -> Iterable[Hit]:
        return chain.from_iterable(finder.hits(text) for finder in self._finders)

    def _hits_behind_escapes(self, text: bytes) -> list[Hit]:
        """The hits that show once escapes are undone, for a Python repr or text that is only partly JSON."""
        places, shifts = [0], [0]

        def undo(escape: re.Match[bytes]) -> bytes:
            meaning = _meaning(escape)
            shifts.append(shifts[-1] + len(escape[0]) - len(meaning))
            places.append(escape.end() - shifts[-1])
            return meaning

        def original(place: int) -> int:
            return place + shifts[bisect_right(places, place) - 1]

        return [Hit(original(hit.start), original(hit.end), hit.mask) for hit in self._hits(_ESCAPE.sub(undo, text))]

    def _replaced(self, text: bytes, hits: Iterable[Hit]) -> bytes:
        """The text with masks for the hits. Overlapping hits become one; one inside an earlier mask is ignored."""
        if not (found := list(hits)):
            return text
        earlier = [Hit(*mask.span(), mask[0]) for mask in self._masks.finditer(text)]
        parts, done = [], 0
        for hit in sorted(earlier + found, key=lambda hit: (hit.start, -hit.end)):
            if hit.start >= done:
                parts += [text[done : hit.start], hit.mask]
            done = max(done, hit.end)
        return b"".join([*parts, text[done:]])


def redactor_for(entries: Sequence[Entry]) -> Redactor | None:
    return _redactor(tuple(entries)) if entries else None


def pseudonym(session_id: str) -> str:
    return f"masked-{sha256(_encoded(session_id)).hexdigest()[:24]}"


@lru_cache(maxsize=64)
def _redactor(entries: tuple[Entry, ...]) -> Redactor:
    return Redactor(entries)


def _mask(name: str) -> bytes:
    return f"[{name.upper()}]".encode()


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")


def _text_of(literal: bytes) -> bytes:
    if b"\\" in literal:
        return _encoded(json.loads(literal))
    return literal.strip(b'"')


def _is_json(text: bytes) -> bool:
    if not _OPENS_JSON(text):
        return False
    try:
        json.loads(text.decode(), parse_int=len)
    except (ValueError, RecursionError):
        return False
    return True


def _meaning(escape: re.Match[bytes]) -> bytes:
    code, letter = escape[1] or escape[2], escape[3]
    return _encoded(chr(int(code, 16))) if code else _SPACES.get(letter, letter) if letter else escape[0]


def _without_last_word(text: str) -> str:
    """The text up to its last word, where digits in groups count as one word."""
    word = re.match(r"[^\s\"'\[\]]*+(?:[ ]++[\d()+.-]++)*+", text[::-1])
    return text[: len(text) - len(word[0])] if word else text
