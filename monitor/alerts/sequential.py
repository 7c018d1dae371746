"""The sequential test behind quality rules: when verdicts in time order show a rate above its limit, and below again.

Each verdict adds its log-likelihood ratio to a sum that never falls below zero (Page's CUSUM). Times are microseconds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]

HOUR = 3600 * 10**6
DAY = 24 * HOUR

# One sum for each size of rise, as a multiple of the limit's odds: a jump shows in the first, a creep in the last.
_RISES = np.log([4.75, 2.2, 1.4])
_HEAD_STARTS = np.array([0.0, 0.3, 1.5])  # a finer sum moves less, and so has fewer chances to cross by luck
_LEAST_EVIDENCE, _USUAL_DAY, _GROWTH = 4.17, 96, 1.33
_LEAST_TO_RECOVER = 6.0
_RECOVERY_DAYS = 0.5
_RELAPSE = 3 * DAY
_MOST_RELAPSES = 3


@dataclass(frozen=True, slots=True)
class Verdicts:
    """Counts at distinct, ascending times. Verdicts that share a time count together, since they have no order."""

    times: Integers
    rated: Integers
    failed: Integers
    daily: Integers  # verdicts in the day up to each time
    daily_in_all: Integers  # the same over all groups of the rule, which share one allowance of false alarms

    @classmethod
    def of(cls, times: Integers, rated: Integers, failed: Integers) -> Self:
        total = np.concatenate([[0], np.cumsum(rated)])
        daily = total[1:] - total[np.searchsorted(times, times - DAY, "right")]
        return cls(times, rated, failed, daily, daily)

    def between(self, after: int, until: int) -> Self:
        return self.part(*np.searchsorted(self.times, [after, until], "right"))

    def part(self, start: int, stop: int) -> Self:
        columns = self.times, self.rated, self.failed, self.daily, self.daily_in_all
        return type(self)(*(column[start:stop] for column in columns))


@dataclass(frozen=True, slots=True)
class Phase:
    """A stretch in which the rate is held to be above the limit, or not."""

    firing: bool = False
    began: int = 0  # the likeliest time of the change
    proven: int = 0  # the time of the verdict that settled it; only later ones can end the phase
    relapses: int = 0
    known: Sequence[int] = ()  # with a limit of 0, which needs no test: the times of the failures already seen


def phases(verdicts: Verdicts, limit: float, phase: Phase) -> Iterator[Phase]:
    """Each phase that these verdicts prove after the given one, in order."""
    while True:
        verdicts = verdicts.part(int(np.searchsorted(verdicts.times, phase.proven, "right")), len(verdicts.times))
        if not (crossing := _first_crossing(verdicts, limit, phase)):
            return
        began, proven = (int(verdicts.times[index]) for index in crossing)
        relapses = phase.relapses
        if not phase.firing:
            relapses = min(relapses + 1, _MOST_RELAPSES) if proven - phase.proven < _RELAPSE else 0
        yield (phase := Phase(not phase.firing, began, proven, relapses))


def forgettable_until(verdicts: Verdicts, limit: float, phase: Phase) -> int:
    """The last time at which every sum was zero. If no earlier verdict is still to come, the test can restart there."""
    calm = np.flatnonzero(~_evidence(verdicts, limit, phase)[0].any(axis=0))
    return int(verdicts.times[calm[-1]]) if len(calm) else 0


def _first_crossing(verdicts: Verdicts, limit: float, phase: Phase) -> tuple[int, int] | None:
    """The positions at which the first sum to reach its threshold last left zero, and at which it reached it."""
    length = 4096  # grown as needed, so that many short phases do not each cost a pass over everything
    while True:
        sums, needed = _evidence(read := verdicts.part(0, length), limit, phase)
        crossed = (sums >= needed).any(axis=0)
        if phase.firing and crossed.any():
            crossed &= _within_the_limit(read, limit, sums[0])
        if crossed.any():
            end = int(crossed.argmax())
            zeros = np.flatnonzero(sums[(sums - needed)[:, end].argmax(), :end] == 0)
            return int(zeros[-1]) + 1 if len(zeros) else 0, end
        if length >= len(verdicts.times):
            return None
        length *= 8


def _within_the_limit(verdicts: Verdicts, limit: float, sums: Floats) -> NDArray[np.bool_]:
    """Whether the rate that a recovery would report, since the sum left zero and for at most a day, is low enough."""
    counts = np.arange(1, len(sums) + 1)
    left_zero = np.maximum.accumulate(np.where(sums == 0, counts, 0))
    starts = np.maximum(left_zero, np.searchsorted(verdicts.times, verdicts.times - DAY))
    failed, rated = (np.concatenate([[0], np.cumsum(column)]) for column in (verdicts.failed, verdicts.rated))
    within: NDArray[np.bool_] = failed[counts] - failed[starts] <= limit * (rated[counts] - rated[starts])
    return within


def _evidence(verdicts: Verdicts, limit: float, phase: Phase) -> tuple[Floats, Floats]:
    """The cumulative sums of the evidence against this phase, a row for each size of rise, and their thresholds."""
    # More verdicts are more chances of a false alarm, so the bar rises with the volume.
    busyness = np.log(np.maximum(1, verdicts.daily_in_all / _USUAL_DAY))
    if not phase.firing:
        needed = _LEAST_EVIDENCE + np.maximum(0, _GROWTH * busyness - _HEAD_STARTS[:, None])
        return _cusum(_log_ratios(verdicts, limit, _RISES[:, None])), needed
    # To recover, rule out the smallest rise that this volume can show in half a day; a smaller one after a relapse.
    needed = _LEAST_TO_RECOVER + busyness[None, :]
    patience = verdicts.daily * _RECOVERY_DAYS * 4**phase.relapses
    rise = np.clip(np.sqrt(2 * needed / (limit * (1 - limit) * patience)), _RISES[-1], _RISES[0])
    return _cusum(-_log_ratios(verdicts, limit, rise)), needed


def _log_ratios(verdicts: Verdicts, limit: float, rise: Floats) -> Floats:
    return verdicts.failed * rise - verdicts.rated * np.log1p(limit * np.expm1(rise))


def _cusum(steps: Floats) -> Floats:
    totals = np.cumsum(steps, axis=1)
    lows: Floats = np.minimum.accumulate(np.minimum(totals, 0), axis=1)
    return totals - lows
