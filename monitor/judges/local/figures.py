"""Claims that repeat a sentence of the evidence but change its number."""

import re
from collections.abc import Collection
from decimal import Decimal
from itertools import islice, product

from monitor.judges.local.evidence import Evidence
from monitor.judges.local.text import numbers, quote, stem, terms, words

_ROUGHLY = r"\b(?:about|around|roughly|approximately|nearly|almost|over|under|than|some|close to|up to|least)\W{1,3}"
_TOTAL = re.compile(r"\b(?:total|altogether|combined|round trip)\b")
_DIFFERENCE = re.compile(
    r"\b(?:difference|sav(?:e|es|ing)|remaining|left|cheaper"
    r"|(?:more|less|fewer|longer|shorter|higher|lower|lighter|heavier)(?! than \W?\d))\b|\bby \W?\d"
)
_CONVERSIONS = (7, 12, 24, 30, 52, 60, 100, 365, 1000, 1024)
_UNITS = frozenset(terms("second minute hour day week month year kb mb gb tb mg kg gram mile km percent cent ml cm"))
_SPELLINGS = {"%": "percent", "min": stem("minute"), "hr": "hour", "hrs": "hour", "h": "hour", "sec": "second"}
_CURRENCIES = frozenset("$€£¥")
_ORDINALS = dict(enumerate(words("first second third fourth fifth sixth seventh eighth ninth tenth"), 1))


def _unit(written: str, sentence: str) -> str | None:
    """The currency sign before a number, or else the word after it."""
    between = r"[ -]?(?:(?:business|working|calendar|a|per) )?"
    pattern = rf"([$€£¥])?(?<![\d.,]){re.escape(written)}(?![.,]?\d){between}(%|[a-z]+)?"
    match = re.search(pattern, sentence.lower())
    unit = match and (match[1] or match[2])
    return unit and _SPELLINGS.get(stem(unit), stem(unit))


def _digits(value: Decimal) -> int:
    return len(value.normalize().as_tuple().digits)


def _is_derived(value: Decimal, claim: str, source: str, asked: Collection[Decimal]) -> bool:
    """Whether the number could be the source's, rounded, in another unit or clock, or worked out with the user's."""
    written = numbers(claim)[value]
    rough = re.search(_ROUGHLY + re.escape(written), claim.lower())
    if _ORDINALS.get(int(value)) in words(source) and re.search(rf"\b{written}(?:st|nd|rd|th)\b", claim):
        return True
    for other, as_written in numbers(source).items():
        exact = not re.search(_ROUGHLY + re.escape(as_written), source.lower())
        if rough and exact and abs(value - other) <= other / 10 and _digits(value) < _digits(other):
            return True
        converted = any(value * factor == other or other * factor == value for factor in _CONVERSIONS)
        units = {_unit(written, claim), _unit(as_written, source)}
        if converted and len(units) == 2 and units <= _UNITS | _CURRENCIES:
            return True
        if (
            abs(value - other) == 12
            and max(value, other) < 24
            and re.search(r"\d ?p\.?m\b", f"{claim} {source}".lower())
        ):
            return True
        if any(value in (other * operand, other + operand, abs(other - operand)) for operand in set(asked) - {value}):
            return True
    return False


def _is_worked_out(value: Decimal, claim: str, evidence: Evidence, near: list[int]) -> bool:
    """Whether the claim speaks of a total or a difference, and two numbers of the evidence give it."""
    adds, subtracts = _TOTAL.search(claim.lower()), _DIFFERENCE.search(claim.lower())
    places = dict.fromkeys([*near, *range(len(evidence.sentences))[:20]]) if adds or subtracts else {}
    found = ((*pair, evidence.sentences[place]) for place in places for pair in evidence.numbers[place].items())
    given = [(other, _unit(written, sentence)) for other, written, sentence in islice(found, 40)]
    return any(
        (adds and value == one + other) or (subtracts and value == one - other and unit and unit == other_unit)
        for (one, unit), (other, other_unit) in product(given, given)
    )


def new_numbers(claim: str, evidence: Evidence, near: list[int], asked: Collection[Decimal]) -> list[str]:
    """The claim's numbers, as written, that neither the evidence nor the user gives or implies."""
    return [
        written
        for value, written in numbers(claim).items()
        if not (value == 1 or value in evidence or value in asked or _is_worked_out(value, claim, evidence, near))
        and not any(_is_derived(value, claim, evidence.sentences[place], asked) for place in near)
    ]


def _same_but_for_numbers(claim: str, sources: list[str]) -> str | None:
    def wording(sentence: str) -> list[str]:
        return words(re.sub(r"\d+", " number ", sentence))

    twins = [source for source in sources if wording(source) == wording(claim)] if terms(claim) else []
    return None if any(numbers(twin).keys() == numbers(claim).keys() for twin in twins) else next(iter(twins), None)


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
        if changed and not (_is_derived(value, claim, source, asked) or _is_worked_out(value, claim, evidence, near)):
            return f"{quote(claim)} says {written}, but the context says {quote(source)}"
    if twin := _same_but_for_numbers(claim, [evidence.sentences[place] for place in near]):
        return f"{quote(claim)} changes a number: the context says {quote(twin)}"
    new = new_numbers(claim, evidence, near, asked)
    for value, written in stated.items():
        aside = re.search(rf"\(\W?{re.escape(written)}|\b24/7\b", claim.lower())  # as in "350°F (175°C)"
        if written in new and value > 1 and written[0].isdigit() and not aside:
            return f"{quote(claim)} says {written}, a number that is nowhere in the context."
        if value in evidence.numbers[best]:
            ours, theirs = _unit(written, claim), _unit(evidence.numbers[best][value], source)
            if {ours, theirs} <= _UNITS and ours not in evidence.terms[best] and theirs not in stems and ours != theirs:
                return f"{quote(claim)} changes the unit of {written}: the context says {quote(source)}"
    return None
