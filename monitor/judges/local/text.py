"""Splitting text into sentences, words and numbers, and an index that finds the sentences nearest to a claim."""

import heapq
import math
import re
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import lru_cache

import Stemmer

LONGEST_SENTENCE = 600

_FUNCTION_WORDS = """
a about above according across actually additionally after again against all almost along already also although always
am among an and another any anyone anything are around as at away back be because been before being below besides
between both but by can cannot could currently d did do does doing done down during each either else especially even
ever every finally for from further furthermore generally get gets getting go got had has have having he hello her here
hers herself hi him himself his how however i if in including indeed instead into is it its itself just know let like
ll m make many may me meanwhile might mine more moreover most much must my myself need needs neither never no none nor
not nothing now of off often oh ok okay on once one only onto or other others otherwise our ours out over overall own
per please quite rather re really s same shall she should simply since so some someone something sorry still such sure
t tell than thank thanks that the their theirs them themselves then there therefore these they thing things this those
though through throughout thus to too toward towards typically under unfortunately unless until up upon us usually ve
very via want probably maybe perhaps beyond right going was we well were what whatever when whenever where whether which
while who whom whose why will with within without would yeah yes yet you your yours yourself
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBER_WORDS = {word: value for value, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
_NUMBER_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
_NUMBER_WORDS |= {"twice": 2}
_SCALES = {"hundred": 100, "thousand": 1000, "k": 1000, "million": 10**6, "billion": 10**9}
_NUMBER = re.compile(
    rf"(\d{{1,3}}(?:,\d{{3}}){{1,6}}(?!\d)(?:\.\d{{1,12}})?|\d{{1,24}}(?:\.\d{{1,12}})?"
    rf"|\b(?:(?:{'|'.join(_TENS.split())})[- ](?:{'|'.join(_SMALL.split()[1:10])})|{'|'.join(_NUMBER_WORDS)})\b"
    r"|\bonce(?= (?:a|per|every|each|daily|weekly|monthly)\b))"
    rf"(?::00)?(?:\s?({'|'.join(_SCALES)})\b)?"
)
_WORD = re.compile(r"[^\W\d_]+")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][A-Za-z]+")
_NOT = re.compile(r"\b(?:can['’]?t|cannot|won['’]t)\b|n['’]t\b")
_BOUNDARY = re.compile(
    r"(?:(?<=[.!?])|(?<=[.!?][\"”’)]))(?<!\b[A-Z]\.)(?<!\b[DMS][rst]\.)(?<!\bMrs\.)(?<!\be\.g\.)(?<!\bi\.e\.)"
    r"(?<!\bvs\.)(?<!\bNo\.(?= \d))(?<!^\d\.)(?<!^\d\d\.)\s+|\n|(?<=[。！？])|(?<=[a-z]{3}[.!?])(?=[A-Z][a-z]+ )",
    re.MULTILINE,
)
_LIST_MARK = re.compile(r"^(?:[-*•+>]\s+|(?:step )?\d{1,2}[.):](?:\s+|$))+", re.IGNORECASE)
_PIECE = re.compile(rf"\S.{{0,{LONGEST_SENTENCE - 1}}}(?!\S)|\S{{1,{LONGEST_SENTENCE}}}")

_stemmer = Stemmer.Stemmer("english")
_stemming = threading.Lock()
MOST_POSTINGS = 2000  # a word in more sentences than this says little about where to look
_MONTHS = "January February March April May June July August September October November December"
_ISO_MONTH = re.compile(r"\b\d{4}-(0[1-9]|1[0-2])-\d\d")


def sentences(text: str) -> list[str]:
    """Sentences and lines without their list marks. An overlong one comes in pieces."""
    parts = (_LIST_MARK.sub("", part.strip()) for part in _BOUNDARY.split(text))
    return [piece for part in parts for piece in _PIECE.findall(part) if any(map(str.isalnum, piece))]


def passages(parts: list[str], characters: int) -> Iterator[str]:
    """Neighbouring parts, joined for as long as they fit."""
    passage = ""
    for part in parts:
        if passage and len(passage) + len(part) >= characters:
            yield passage
            passage = ""
        passage = f"{passage} {part}".lstrip()
    if passage:
        yield passage


def words(text: str) -> list[str]:
    """Lower-case words, with "n't" spelled out."""
    return _WORD.findall(_NOT.sub(" not", text.lower()))


@lru_cache(maxsize=50_000)
def _stem(word: str) -> str:
    with _stemming:
        return str(_stemmer.stemWord(word))


def stem(word: str) -> str:
    return _stem(word[:40])


def is_content(word: str) -> bool:
    return len(word) > 1 and word.isalnum() and word not in FUNCTION_WORDS and word not in _NUMBER_WORDS


def terms(text: str) -> list[str]:
    """The stems of the words that carry meaning, in order."""
    return [stem(word) for word in words(text) if is_content(word)]


def names(text: str) -> set[str]:
    """Capitalised words inside a sentence, in lower case."""
    return {name.lower() for name in _NAME.findall(text)}


def numbers(text: str) -> dict[Decimal, str]:
    """Each value and how it was written, so that "1,500", "1500.00" and "1.5k" are one number."""
    found = {}
    for match in _NUMBER.finditer(text.lower()):
        written, scale = match.groups()
        if written[0].isalpha():
            value = Decimal(sum(_NUMBER_WORDS.get(part, 1) for part in re.split("[- ]", written)))
        else:
            value = Decimal(written.replace(",", ""))
        found[value * _SCALES.get(scale, 1)] = match.group()
    return found


def quote(text: str, most: int = 160) -> str:
    return f'"{text}"' if len(text) <= most else f'"{text[: most - 1]}…"'


class Evidence:
    """A word index over every sentence of the documents, so that no claim fails for evidence that was skipped."""

    def __init__(self, documents: Iterable[str]) -> None:
        self.sentences = list(dict.fromkeys(sentence for document in documents for sentence in sentences(document)))
        self.terms = [terms(" ".join([sentence, *_months(sentence)])) for sentence in self.sentences]
        self.numbers = [numbers(sentence) for sentence in self.sentences]
        self.places: defaultdict[object, list[int]] = defaultdict(list)
        for place, (stems, values) in enumerate(zip(self.terms, self.numbers, strict=True)):
            for key in {*stems, *values}:
                self.places[key].append(place)

    def __contains__(self, term_or_number: object) -> bool:
        return term_or_number in self.places

    def nearest(self, text: str, most: int) -> list[int]:
        """The places of the sentences that share the most and the rarest words with the text, best first."""
        keys = [key for key in dict.fromkeys([*terms(text), *numbers(text)]) if key in self]
        shared: defaultdict[int, float] = defaultdict(float)
        for key in keys:
            places = self.places[key]
            for place in places[:MOST_POSTINGS]:
                shared[place] += math.log(2 + len(self.sentences) / len(places))
        return heapq.nlargest(most, shared, key=lambda place: (shared[place], -len(self.terms[place])))


def _months(sentence: str) -> list[str]:
    return [_MONTHS.split()[int(month) - 1] for month in _ISO_MONTH.findall(sentence)]
