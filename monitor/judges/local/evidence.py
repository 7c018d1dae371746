"""An index of the sentences that a response should rest on."""

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterable

from monitor.judges.local.text import numbers, sentences, terms

MOST_POSTINGS = 2000  # a word in more sentences than this says little about where to look
_MONTHS = "January February March April May June July August September October November December"
_ISO_MONTH = re.compile(r"\b\d{4}-(0[1-9]|1[0-2])-\d\d")


class Evidence:
    """Every sentence is indexed, however many there are, so no claim fails for evidence that was skipped."""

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
