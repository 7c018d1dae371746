"""Claims that repeat a sentence of the evidence but change its number."""

import re
from collections.abc import Collection
from decimal import Decimal

from monitor.judges.local.evidence import Evidence
from monitor.judges.local.text import numbers, quote, stem, terms, words

_ROUGHLY = r"\b(?:about|around|roughly|approximately|nearly|almost|over|under|than|some|close to|up to|least)\W{1,3}"
_CONVERSIONS = (7, 12, 24, 30, 52, 60, 100, 365, 1000, 1024)
_UNITS = frozenset(terms("second minute hour day week month year kb mb gb tb mg kg gram mile km percent"))
_ORDINALS = dict(enumerate(words("first second third fourth fifth sixth seventh eighth ninth tenth"), 1))


def _unit(written: str, sentence: str) -> str | None:
    """The currency sign before a number, or else the word after it."""
    pattern = rf"([$€£¥])?(?<![\d.,]){re.escape(written)}(?![.,]?\d)[ -]?(?:(?:business|working|calendar) )?(%|[a-z]+)?"
    match = re.search(pattern, sentence.lower())
    unit = match and (match[1] or match[2])
    return stem(unit.replace("%", "percent")) if unit else None


def _is_derived(value: Decimal, claim: str, source: str, asked: Collection[Decimal]) -> bool:
    """Whether the number could be the source's, rounded, in another unit or clock, or worked out with the user's."""
    written = numbers(claim)[value]
    rough = re.search(_ROUGHLY + re.escape(written), claim.lower())
    if _ORDINALS.get(int(value)) in words(source) and re.search(rf"\b{written}(?:st|nd|rd|th)\b", claim):
        return True
    given = numbers(source)
    for other, as_written in given.items():
        if rough and abs(value - other) <= other / 10:
            return True
        converted = any(value * factor == other or other * factor == value for factor in _CONVERSIONS)
        if converted and _unit(written, claim) != _unit(as_written, source):
            return True
        if (
            abs(value - other) == 12
            and max(value, other) < 24
            and re.search(r"\d ?p\.?m\b", f"{claim} {source}".lower())
        ):
            return True
        operands = {*asked, *(given.keys() & numbers(claim).keys())}
        if any(value in (other * operand, other + operand, abs(other - operand)) for operand in operands - {value}):
            return True
    return False


def changed_number(claim: str, evidence: Evidence, near: list[int], asked: Collection[Decimal]) -> str | None:
    """How the claim's numbers differ from its nearest sentence's. `asked` holds the user's own numbers."""
    stated, stems = numbers(claim), set(terms(claim))

    def overlap(place: int) -> int:
        return len(stems.intersection(evidence.terms[place]))

    best = max(near, key=overlap)
    source = evidence.sentences[best]
    others = {value: written for value, written in evidence.numbers[best].items() if value not in stated}
    for value, written in stated.items():
        if value in evidence.numbers[best]:
            continue
        unit = _unit(written, claim)
        same_unit = unit is not None and any(unit == _unit(other, source) for other in others.values())
        if value in evidence:  # but perhaps about something else
            elsewhere = max(map(overlap, evidence.places[value][:500]))
            changed = same_unit and overlap(best) >= max(elsewhere + 2, 0.7 * len(stems))
        elif value in asked or written.isalpha():
            changed = same_unit and overlap(best) >= 0.6 * len(stems)
        else:
            changed = bool(others) and (same_unit or overlap(best) >= 0.4 * len(stems))
        if changed and not _is_derived(value, claim, source, asked):
            return f"{quote(claim)} says {written}, but the context says {quote(source)}"
    for value, written in stated.items():
        new = value not in evidence and value not in asked and value > 1 and written[0].isdigit()
        aside = re.search(rf"\(\W?{re.escape(written)}|\b24/7\b", claim.lower())  # as in "350°F (175°C)"
        if new and not aside and not any(_is_derived(value, claim, evidence.sentences[place], asked) for place in near):
            return f"{quote(claim)} says {written}, a number that is nowhere in the context."
        if value in evidence.numbers[best]:
            ours, theirs = _unit(written, claim), _unit(evidence.numbers[best][value], source)
            if {ours, theirs} <= _UNITS and ours not in evidence.terms[best] and theirs not in stems and ours != theirs:
                return f"{quote(claim)} changes the unit of {written}: the context says {quote(source)}"
    return None
