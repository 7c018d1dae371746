"""Claims that repeat a sentence of the evidence but turn its meaning round, or put another name in it."""

import re
from dataclasses import dataclass

from monitor.judges.local.text import names, numbers, quote, stem, terms, words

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
