"""Claims that repeat a sentence of the evidence but turn its meaning round, or change a name or a number in it."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice, product

from monitor.judges.local.text import Evidence, names, numbers, quote, stem, terms, words

_CLAUSE_END = re.compile(
    r"[;:()—]|,(?!\d)| - |\b(?:but|while|whereas|although|though|because|so|which|and)\b"
    r"|\b(?=(?:if|unless|when|whether|as long as)\b)",
    re.IGNORECASE,
)
_CONDITIONS = frozenset({"if", "unless", "when", "whether", "as"})
_NOT_NEGATING = re.compile(
    r"\bnot (?:only|just|forget to|worry)\b|\bor not\b|^no$|\bno (?:matter|doubt|problem|worries)\b"
    r"|\b(?:no|not) (?:more|less|later|fewer|longer) than\b|\b(?:at no|no|without) (?:extra )?(?:cost|charge)\b"
    r"|\bin (?:that|this|the|which) case\b"
)
_NEGATORS = frozenset({"not", "no", "never", "neither", "nor", "none", "nobody", "nothing", "non"})
_AUXILIARIES = frozenset(words("a an any do does did can will"))
# These deny what follows, so "is banned" agrees with "is not allowed".
_DENIALS = frozenset(words("prohibited forbidden banned excluded unable impossible ineligible closed optional"))
# Either polarity can be said with these, so a pair of clauses that differ in one is left to the head.
_HEDGES = "avoid lack fail refuse deny denied prevent stop except only until instead before free final out frozen"
_EITHER_WAY = frozenset(map(stem, words(f"{_HEDGES} pause suspend skip why check ensure")))
_PERMITS = frozenset(
    terms("allow permit support accept available possible able offer eligible require include open cover qualify")
)
_MODAL = _PERMITS.union(map(stem, _DENIALS))
_DOES = frozenset(terms("use apply"))
_OPPOSITE_WORDS = """
before/after above/below more/less more/fewer higher/lower highest/lowest largest/smallest longer/shorter faster/slower
minimum/maximum increase/decrease increase/reduce rise/fall rose/fell enable/disable include/exclude allow/prohibit
allow/forbidden allow/banned permit/prohibit accept/reject approve/reject approve/denied required/optional
mandatory/optional open/closed public/private automatically/manually won/lost always/never free/paid first/last
success/failure succeeded/failed earlier/later inside/outside able/unable possible/impossible north/south east/west
daily/weekly daily/monthly weekly/monthly monthly/yearly monthly/annually temporary/permanent weekday/weekend
"""
_OPPOSITES = [frozenset(map(stem, pair.split("/"))) for pair in _OPPOSITE_WORDS.split()]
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


@dataclass(frozen=True, slots=True)
class _Clause:
    sentence: str
    terms: set[str]
    negated: set[str]  # the terms that a negation bears on
    negative: bool
    hedges: set[str]


def reversal(claim: str, sources: list[str]) -> str | None:
    """How the claim contradicts the sentences nearest to it, which come best first."""
    statements = [source for source in sources if not source.endswith("?")]
    if not statements:
        return None
    rules = _flipped, _negated, _ruled_out, _opposed, _renamed
    source = next(filter(None, (rule(claim, statements) for rule in rules)), None)
    return source and f"{quote(claim)} contradicts the context, which says {quote(source)}"


def _flipped(claim: str, sources: list[str]) -> str | None:
    """The source, if the claim is the same but for one negation."""

    def parts(sentence: str) -> tuple[object, int]:
        said = words(sentence.removeprefix("No,"))
        rest = [stem(word) for word in said if word not in _NEGATORS and word not in _AUXILIARIES]
        return (rest, list(numbers(sentence))), sum(word in _NEGATORS for word in said)

    rest, negations = parts(claim)
    twins = {count: source for source in sources for same, count in [parts(source)] if same == rest}
    return None if negations in twins else twins.get(negations - 1) or twins.get(negations + 1)


def _clauses(sentence: str, other_side: set[str]) -> list[_Clause]:
    """The clauses that assert something. "Unavailable" is a negation if the other side says "available"."""
    found: list[_Clause] = []
    own = set(words(sentence))
    answers_denial = other_side & (_NEGATORS | _DENIALS) or _PERMITS.intersection(map(stem, other_side))
    for part in _CLAUSE_END.split(sentence):
        said = []
        for word in _NOT_NEGATING.sub("", " ".join(words(part))).split():
            prefixed = re.fullmatch(r"un(\w{3,}(?:able|ed)|safe)", word) and word not in other_side
            said += ["not", word[2:]] if prefixed and word[2:] in other_side - own else [word]
        if not said or said[0] in _CONDITIONS:
            continue
        stems, every = set(terms(" ".join(said))), set(map(stem, said))
        places = [place for place, word in enumerate(said) if word in _NEGATORS or word == "without"]
        denials = _DENIALS.intersection(said) - other_side if answers_denial else frozenset()
        negated = {term for place in places for term in terms(" ".join(said[place:]))[:1]} | set(map(stem, denials))
        negations = bool(_NEGATORS.intersection(said)) + ("without" in said) + bool(denials)
        if found and len(said) <= 2 and not negations:  # the next item of a list
            found[-1].terms.update(stems)
        else:
            found.append(_Clause(sentence, stems, negated, negations % 2 == 1, every & _EITHER_WAY))
    return found


def _negated(claim: str, sources: list[str]) -> str | None:
    whole = set(terms(claim))
    theirs = [clause for source in sources for clause in _clauses(source, set(words(claim)))]
    for ours in _clauses(claim, set(words(" ".join(sources)))):
        agreeing = max(
            (len(ours.terms & other.terms) for other in theirs if other.negative == ours.negative), default=0
        )
        for other in theirs:
            shared = ours.terms & other.terms
            if other.negative == ours.negative or len(shared) <= agreeing or ours.hedges != other.hedges:
                continue
            compared = (ours.terms ^ other.terms) & _MODAL
            enough = max(min(2, len(whole)), 0.7 * min(len(ours.terms), len(other.terms)), 0.5 * len(ours.terms))
            alike = shared and len(shared) + (len(compared) == 2) >= enough
            if alike and (ours.negated | other.negated) & (shared | _MODAL):
                return other.sentence
    return None


def _ruled_out(claim: str, sources: list[str]) -> str | None:
    """The source that denies a thing, if the claim puts that thing into a sentence that is otherwise the evidence's."""
    said, stems = set(words(claim)), set(terms(claim))
    if said & (_NEGATORS | _DENIALS | {"without", "unless", "if"}) or _EITHER_WAY.intersection(map(stem, said)):
        return None
    clauses = [clause for source in sources for clause in _clauses(source, said)]
    affirmed = {term for clause in clauses if not clause.negative for term in clause.terms}
    for clause in clauses:
        denied = clause.terms - _MODAL - _DOES
        rest = stems - denied
        plainly_denied = clause.negative and not clause.hedges and len(terms(clause.sentence)) <= 6
        if plainly_denied and denied <= stems and denied - affirmed and len(rest & affirmed) >= max(1, 0.8 * len(rest)):
            return clause.sentence
    return None


def _repeats(claim: str, source: str) -> bool:
    stems, negators = set(terms(claim)), _NEGATORS - {"never"}
    negated = negators.intersection(words(f"{claim} {source}"))
    return not negated and len(stems.intersection(terms(source))) >= max(2, 0.6 * len(stems))


def _opposed(claim: str, sources: list[str]) -> str | None:
    """The source, if the claim or one of its clauses is the same but for an opposite."""
    whole = set(map(stem, words(claim)))
    for part in dict.fromkeys([claim, *_CLAUSE_END.split(claim)]):
        stems = set(terms(part))
        source = max(sources, key=lambda source: len(stems.intersection(terms(source))))
        ours, theirs = set(map(stem, words(part))), set(map(stem, words(source)))
        opposed = any(pair & ours and pair & theirs and not pair & whole & theirs for pair in _OPPOSITES)
        if opposed and _repeats(part, source) and len(stems - theirs) <= (2 if part == claim else 1):
            return source
    return None


def _renamed(claim: str, sources: list[str]) -> str | None:
    """The source, if the claim is the same but for a name."""
    source = sources[0]
    new = set(terms(claim)) - set(map(stem, words(source)))
    left_out = set(terms(source)) - set(map(stem, words(claim)))
    new_names = set(map(stem, names(claim))) - set(map(stem, words(" ".join(sources))))
    drops_a_name = left_out & {stem(word) for word in words(source) if word.title() in source}
    renamed = new and new <= new_names and drops_a_name and len(left_out) <= len(new) + 2
    return source if renamed and _repeats(claim, source) else None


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
