"""Claims that repeat a sentence of the evidence but change its number or turn its meaning round."""

import re
from collections.abc import Collection
from decimal import Decimal

from monitor.judges.local.evidence import Evidence
from monitor.judges.local.text import numbers, quote, stem, terms, words

_ROUGHLY = r"\b(?:about|around|roughly|approximately|nearly|almost|over|under|than|some|close to|up to|least)\W{1,3}"
_CONVERSIONS = (7, 12, 24, 30, 52, 60, 100, 365, 1000, 1024)
_CLAUSE_END = re.compile(
    r"[;:()—]|,(?!\d)| - |\b(?:but|while|whereas|although|though|because|so|if|unless|when|which|and)\b", re.IGNORECASE
)
_NOT_NEGATING = re.compile(r"\bnot (?:only|just)\b|\bor not\b|\bno (?:matter|doubt|(?:more|less|later|fewer) than)\b")
_NEGATORS = frozenset({"not", "no", "never", "neither", "nor", "none", "nobody", "nothing", "non", "without"})
# Either polarity can be said with these ("is banned", "is not allowed"), so a clause that has one is left to the head.
_NEGATIVE_IN_SENSE = frozenset(
    map(stem, words("avoid ban prohibit forbidden lack fail refuse deny denied prevent stop except only until instead"))
)
_PERMITS = frozenset(terms("allow permit support accept available possible able offer eligible require include"))
_OPPOSITE_WORDS = """
before/after above/below more/less more/fewer higher/lower highest/lowest largest/smallest longer/shorter faster/slower
minimum/maximum increase/decrease increase/reduce rise/fall rose/fell enable/disable include/exclude allow/prohibit
allow/forbidden allow/banned permit/prohibit accept/reject approve/reject approve/denied required/optional
mandatory/optional open/closed public/private automatically/manually won/lost always/never free/paid first/last
success/failure succeeded/failed earlier/later inside/outside able/unable possible/impossible north/south east/west
daily/weekly daily/monthly weekly/monthly monthly/yearly monthly/annually temporary/permanent weekday/weekend
"""
_OPPOSITES = [frozenset(map(stem, pair.split("/"))) for pair in _OPPOSITE_WORDS.split()]
_UNITS = frozenset(map(stem, words("second minute hour day week month year kb mb gb tb mg kg gram mile km percent")))


def contradiction(claim: str, evidence: Evidence, near: list[int], asked: Collection[Decimal]) -> str | None:
    """How the claim contradicts the nearest sentences of the evidence. `asked` holds the user's own numbers."""
    if not near:
        return None
    sources = [evidence.sentences[place] for place in near]
    return _changed_number(claim, evidence, near, asked) or _negated(claim, sources) or _opposite(claim, sources)


def _unit(written: str, sentence: str) -> str | None:
    """The currency sign before a number, or else the word after it."""
    pattern = rf"([$€£¥])?(?<![\d.,]){re.escape(written)}(?![.,]?\d)[ -]?(?:(?:business|working|calendar) )?(%|[a-z]+)?"
    match = re.search(pattern, sentence.lower())
    unit = match and (match[1] or match[2])
    return stem(unit.replace("%", "percent")) if unit else None


def _is_derived(value: Decimal, claim: str, source: str, asked: Collection[Decimal]) -> bool:
    """Whether the number could be the source's, rounded, in another unit, or worked out with the user's."""
    written = numbers(claim)[value]
    rough = re.search(_ROUGHLY + re.escape(written), claim.lower())
    given = numbers(source)
    for other, as_written in given.items():
        if rough and abs(value - other) <= other / 10:
            return True
        converted = any(value * factor == other or other * factor == value for factor in _CONVERSIONS)
        if converted and _unit(written, claim) != _unit(as_written, source):
            return True
        operands = {*asked, *(given.keys() & numbers(claim).keys())}
        if any(value in (other * operand, other + operand, abs(other - operand)) for operand in operands - {value}):
            return True
    return False


def _changed_number(claim: str, evidence: Evidence, near: list[int], asked: Collection[Decimal]) -> str | None:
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
        if value in evidence.numbers[best]:
            ours, theirs = _unit(written, claim), _unit(evidence.numbers[best][value], source)
            if {ours, theirs} <= _UNITS and ours not in evidence.terms[best] and theirs not in stems and ours != theirs:
                return f"{quote(claim)} changes the unit of {written}: the context says {quote(source)}"
    return None


def _clauses(sentence: str, vocabulary: set[str]) -> list[tuple[set[str], set[str], bool]]:
    """For each clause: its terms, those right after a negation, and whether it is negative."""
    found = []
    for clause in _CLAUSE_END.split(sentence):
        said = []
        for word in _NOT_NEGATING.sub("", " ".join(words(clause))).split():
            prefixed = word.startswith("un") and len(word) > 6 and stem(word[2:]) in vocabulary
            said += ["not", word[2:]] if prefixed else [word]
        if said == ["no"] or not said:
            continue
        negators = [place for place, word in enumerate(said) if word in _NEGATORS]
        negated = {term for place in negators for term in terms(" ".join(said[place:]))[:1]}
        found.append(
            (set(terms(" ".join(said))) | (_NEGATIVE_IN_SENSE & set(map(stem, said))), negated, bool(negators))
        )
    return found


def _negated(claim: str, sources: list[str]) -> str | None:
    vocabulary = {term for sentence in (claim, *sources) for term in terms(sentence)}
    whole = set(terms(claim))
    theirs = [(source, *clause) for source in sources for clause in _clauses(source, vocabulary)]
    for stems, negated, negative in _clauses(claim, vocabulary):
        agreeing = max((len(stems & other) for _, other, _, polarity in theirs if polarity == negative), default=0)
        for source, other, other_negated, polarity in theirs:
            shared = stems & other
            if polarity == negative or len(shared) <= agreeing or (stems ^ other) & _NEGATIVE_IN_SENSE:
                continue
            alike = len(shared) >= max(min(2, len(whole)), 0.6 * min(len(stems), len(other)), 0.4 * len(stems))
            if alike and (negated | other_negated) & (shared | _PERMITS):
                return f"{quote(claim)} contradicts the context, which says {quote(source)}"
    return None


def _opposite(claim: str, sources: list[str]) -> str | None:
    ours, theirs = set(map(stem, words(claim))), set(map(stem, words(sources[0])))
    stems = set(terms(claim))
    if (ours | theirs) & (_NEGATORS - {"never"}) or len(stems & theirs) < max(2, 0.6 * len(stems)):
        return None
    for pair in _OPPOSITES:
        if len(pair & ours) == len(pair & theirs) == 1 and pair & ours != pair & theirs:
            return f"{quote(claim)} says the opposite of the context, which says {quote(sources[0])}"
    return None
