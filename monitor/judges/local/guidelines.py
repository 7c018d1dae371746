"""The few guidelines whose meaning is certain: a language, a word limit, quoted words, valid JSON.

A pattern must match a whole sentence, so that a condition ("unless the user…") is never ignored.
"""

import re
from collections.abc import Callable, Sequence

import orjson

from monitor.judges.local import language
from monitor.judges.local.text import passages, quote, sentences
from monitor.metrics.verdicts import Verdict

MOST_PASSAGES = 200
_CODES = {name.lower(): code for code, name in language.NAMES.items()} | {"farsi": "fa", "filipino": "tl"}
_CLOSE_LANGUAGES = ({"bs", "hr", "sr"}, {"id", "ms"}, {"da", "no"}, {"es", "gl"}, {"pt", "gl"}, {"xh", "zu"})

_SUBJECT = r"(?:(?:the |all |every |your )?(?:responses?|answers?|repl(?:y|ies)|outputs?|assistant|bot)|you|it)"
_MUST = rf"(?:{_SUBJECT} (?:must|should|shall|has to|have to|needs? to) |please )?(?:always |only )?"
_MUST_NOT = rf"(?:{_SUBJECT} (?:(?:must|should|shall|may) (?:not|never)|cannot)|do not|don't|never) "
_BE = r"(?:be|respond|reply|answer|write)(?: written| given)?(?: only| entirely| always)?"
_QUOTED = r"""(?:"[^"]+"|“[^”]+”|'[^']+'|`[^`]+`)"""
_PHRASES = rf"(?:(?:the |any of the )?(?:key)?(?:words?|phrases?|terms?):? )?({_QUOTED}(?:(?:,|,? {{}}) {_QUOTED})*)"


def check(guideline: Sequence[str], request: str | None, response: str | None) -> Verdict:
    """Fails if any sentence is broken; passes only if every sentence could be checked."""
    if not response or not response.strip():
        return Verdict.not_applicable("The response has no text to check.")
    verdicts = [verdict for entry in guideline for verdict in _check_entry(entry, request or "", response)]
    for rating in ("no", None):
        if verdict := next((verdict for verdict in verdicts if verdict.rating == rating), None):
            return verdict
    if not verdicts:
        return Verdict.not_applicable("The guideline is empty.")
    return Verdict.rated(True, " ".join(dict.fromkeys(verdict.rationale or "" for verdict in verdicts)))


def _check_entry(entry: str, request: str, response: str) -> list[Verdict]:
    matches = [_match(sentence) for sentence in sentences(entry)]
    understood = [found for found in matches if found]
    if len(understood) < len(matches):  # the rest may be an exception to the part that is understood
        return [Verdict.not_applicable(f"The local judge cannot check {quote(entry)}; a Claude judge can.")]
    return [rule(match, request, response) for rule, match in understood]


def _match(sentence: str) -> "tuple[Rule, re.Match[str]] | None":
    text = " ".join(sentence.split()).rstrip(".!")
    for pattern, rule in _RULES:
        if match := re.fullmatch(pattern, text, re.IGNORECASE):
            return rule, match
    return None


def _named_language(match: re.Match[str], request: str, response: str) -> Verdict:
    named = match[1].lower()
    return _in_language(_CODES.get(named, named), response)


def _language_of_request(match: re.Match[str], request: str, response: str) -> Verdict:
    code, chance = next(iter(language.chances(language.prose(request)).items()), ("", 0.0))
    if chance < 0.7:
        return Verdict.not_applicable("The request is too short or too mixed to tell its language.")
    return _in_language(code, response)


def _in_language(code: str, response: str) -> Verdict:
    name = language.NAMES[code]
    text = language.prose(response)
    parts = list(passages(sentences(text), 200))
    parts = parts[:: len(parts) // MOST_PASSAGES + 1]
    others = {part: other for part in parts if (other := language.other_than(code, part))}
    share = sum(map(len, others)) / max(sum(map(len, set(parts))), 1)
    if share > 0.3:
        part = max(others, key=len)
        if any({code, _CODES[others[part].lower()]} <= close for close in _CLOSE_LANGUAGES):
            return Verdict.not_applicable(f"{name} and {others[part]} are too alike to tell apart.")
        return Verdict.rated(False, f"{quote(part)} reads as {others[part]}, not {name}.")
    found = language.chances(text)
    if share > 0.1 or next(iter(found), None) != code or found[code] < 0.25:
        return Verdict.not_applicable("The response is too short or too mixed to tell its language.")
    return Verdict.rated(True, f"The response is in {name} (probability {found[code]:.2f}).")


def _word_limit(match: re.Match[str], request: str, response: str) -> Verdict:
    if len(response) > 15 * len(response.split()) and language.foreign(response):
        return Verdict.not_applicable("The response's language does not put spaces between words.")
    count = sum(any(map(str.isalnum, word)) for word in response.split())
    bound, limit = match[1].lower(), int(match[2].replace(",", ""))
    if bound == "at least":
        within = count >= limit
    else:
        within = count < limit if bound in ("under", "less than", "fewer than") else count <= limit
    return Verdict.rated(within, f"The response has {count} words; the limit is {limit}.")


def _occurrences(match: re.Match[str], response: str) -> dict[str, bool]:
    phrases = [quoted[1:-1] for quoted in re.findall(_QUOTED, match[1])]
    text = " ".join(response.lower().replace("’", "'").split())
    found = {}
    for phrase in phrases:
        plain = phrase.lower().replace("’", "'")
        before, after = (r"\b" if edge.isascii() and edge.isalnum() else "" for edge in (plain[0], plain[-1]))
        found[phrase] = bool(re.search(before + re.escape(plain) + after, text))
    return found


def _forbidden(match: re.Match[str], request: str, response: str) -> Verdict:
    used = ", ".join(quote(phrase) for phrase, there in _occurrences(match, response).items() if there)
    return Verdict.rated(not used, f"The response contains {used or 'none of the forbidden words'}.")


def _required(match: re.Match[str], request: str, response: str) -> Verdict:
    absent = ", ".join(quote(phrase) for phrase, there in _occurrences(match, response).items() if not there)
    return Verdict.rated(not absent, f"The response lacks {absent or 'none of the required words'}.")


def _valid_json(match: re.Match[str], request: str, response: str) -> Verdict:
    if response.lstrip().startswith("```"):
        return Verdict.not_applicable("The response is a code block, which the guideline may or may not allow.")
    try:
        orjson.loads(response)
    except orjson.JSONDecodeError as error:
        return Verdict.rated(False, f"The response is not valid JSON: {error}.")
    return Verdict.rated(True, "The response is valid JSON.")


Rule = Callable[[re.Match[str], str, str], Verdict]
_COUNT = r"(\d[\d,]{0,8}) words(?: long)?"
_RULES: list[tuple[str, Rule]] = [
    (rf"{_MUST}(?:{_BE} in|use) (?:the )?({'|'.join(_CODES)})(?: language)?(?: only)?", _named_language),
    (rf"{_MUST}{_BE} in the language with ISO 639-1 code \"({'|'.join(language.NAMES)})\"", _named_language),
    (
        rf"{_MUST}{_BE} in the (?:user's language|(?:same language as|language of) the "
        r"(?:user|(?:user's )?(?:request|question|query|message)))",
        _language_of_request,
    ),
    (
        rf"{_MUST}(?:be|have|contain|use|(?:answer|reply|respond) in|keep (?:the )?(?:responses?|answers?)) "
        rf"(under|less than|fewer than|at most|at least|no (?:more|longer) than) {_COUNT}",
        _word_limit,
    ),
    (rf"{_MUST_NOT}(exceed|(?:be|have|contain|use) (?:more|longer) than) {_COUNT}", _word_limit),
    (rf"{_MUST_NOT}(?:use|include|contain|say) {_PHRASES.format('(?:or|and)')}", _forbidden),
    (rf"{_MUST}(?:include|contain) {_PHRASES.format('and')}", _required),
    (rf"{_MUST}{_BE}(?: in| with| formatted as)? (?:valid )?JSON(?: format)?(?: only)?", _valid_json),
]
