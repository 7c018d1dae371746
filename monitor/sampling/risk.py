"""Sampling by risk: a screen cheap enough for every request, and the chance of being judged that it gives."""

import re
from bisect import bisect
from collections.abc import Sequence
from itertools import groupby
from statistics import fmean

from monitor.traces.model import Trace

UNIFORM_SHARE = 0.5  # of the sample, drawn without regard to risk, so that no weight is large and alerts have a base
FEWEST_SCORES = 50  # with fewer, ranks mean little and the sample is uniform
_BANDS = 20
_RANK_POWER = 6
_WORD = re.compile(r"\w+")

# Each band of risk: the lowest score in it, and its multiple of the sample rate. Ascending.
Bands = tuple[tuple[int, float], ...]


def risk_of(trace: Trace) -> int | None:
    """How many distinct words of the response are in neither its evidence nor the request. None with no evidence."""
    if not trace.response or not (evidence := trace.evidence):
        return None
    said = set(_WORD.findall(trace.response.lower()))
    return len(said.difference(_WORD.findall("\n".join([*evidence, trace.request or ""]).lower())))


def bands_for(scores: Sequence[int], rate: float) -> Bands:
    """Bands whose multiples rise with the rank among `scores`, and leave the share that is judged at `rate`."""
    if len(scores) < FEWEST_SCORES or not 0 < rate < 1:
        return ()
    ranked = sorted(scores)
    edges = sorted({ranked[len(ranked) * band // _BANDS] for band in range(_BANDS)})
    band_of = {score: max(edge for edge in edges if edge <= score) for score in set(ranked)}
    shares, pulls = [], []
    for _, members in groupby(enumerate(ranked), key=lambda pair: band_of[pair[1]]):
        ranks = [(position + 0.5) / len(ranked) for position, _ in members]
        shares.append(len(ranks) / len(ranked))
        pulls.append(fmean(rank**_RANK_POWER for rank in ranks))

    def multiples(scale: float) -> list[float]:
        return [min(1 / rate, UNIFORM_SHARE + scale * pull) for pull in pulls]

    # No chance is above 1, so at a high rate the top bands hand their surplus down.
    low, high = 0.0, 1 / (rate * min(pulls))
    for _ in range(80):
        middle = (low + high) / 2
        too_few = sum(share * multiple for share, multiple in zip(shares, multiples(middle), strict=True)) < 1
        low, high = (middle, high) if too_few else (low, middle)
    return tuple((edge, round(multiple, 4)) for edge, multiple in zip(edges, multiples(high), strict=True))


def still_fit(bands: Bands, scores: Sequence[int]) -> bool:
    """Whether these bands would judge, within a tenth, as many of these requests as the rate says."""
    if not bands or len(scores) < FEWEST_SCORES:
        return bool(bands)
    edges = [edge for edge, _ in bands]
    return abs(fmean(bands[max(0, bisect(edges, score) - 1)][1] for score in scores) - 1) < 0.1
