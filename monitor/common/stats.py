"""Estimates with their 95% intervals. Every resampling is seeded, so the same rows give the same figures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.float64]

DRAWS = 4000
_Z = 1.959964


@dataclass(frozen=True, slots=True)
class Estimate:
    value: float
    lower: float
    upper: float


def estimate_from_counts(statistic: Callable[[Counts], Counts], by_group: Counts) -> Estimate | None:
    """A statistic of a table of counts, given one table for each independent group of rows; None if it is undefined.

    The interval is a Bayesian bootstrap over the groups. Two imagined rows, spread evenly over the table, keep a few
    rows without a mistake from looking like certainty; for a table of four cells that is Jeffreys's prior.
    """
    with np.errstate(invalid="ignore", divide="ignore"):
        total = by_group.sum(axis=0)
        value = float(statistic(total))
    if not np.isfinite(value):
        return None
    random = np.random.default_rng(0)
    drawn = random.gamma(2 / total.size, size=(DRAWS, *total.shape))
    for table, times in zip(*np.unique(by_group, axis=0, return_counts=True), strict=True):
        drawn += np.multiply.outer(random.gamma(times, size=DRAWS), table)
    lower, upper = np.quantile(statistic(drawn), [0.025, 0.975]).tolist()
    return Estimate(value, min(lower, value), max(upper, value))


def balanced_accuracy(table: Counts) -> Counts:
    """The mean of the shares of each label that were rated alike. The last two axes are label and rating."""
    mean: Counts = (np.diagonal(table, axis1=-2, axis2=-1) / table.sum(axis=-1)).mean(axis=-1)
    return mean


def kappa(table: Counts) -> Counts:
    """Cohen's kappa: 1 for full agreement, 0 for what chance would give. The last two axes are label and rating."""
    shares = table / table.sum(axis=(-2, -1), keepdims=True)
    chance = (shares.sum(axis=-1) * shares.sum(axis=-2)).sum(axis=-1)
    beyond: Counts = (np.trace(shares, axis1=-2, axis2=-1) - chance) / (1 - chance)
    return beyond


def t_quantile(freedom: float) -> float:
    """Student's two-sided 95% point, by the Cornish-Fisher expansion, which is too small below 3 degrees."""
    if freedom < 3:
        return 4.303 if freedom >= 2 else 12.706
    z = _Z
    terms = (
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
        (79 * z**9 + 776 * z**7 + 1482 * z**5 - 1920 * z**3 - 945 * z) / 92160,
    )
    return z + sum(term / freedom**power for power, term in enumerate(terms, 1))


def paired_difference(differences: Sequence[float], unit: float) -> Estimate:
    """The mean of two or more differences, with a t interval.

    Two imagined items, one that rose and one that fell by the size of a typical change, keep a few that agree from
    looking like certainty; for ratings of yes or no that is Bonett and Price's adjustment. Where nothing changed, a
    typical change is `unit`.
    """
    changes = [change for change in differences if change]
    typical = math.sqrt(math.fsum(change**2 for change in changes) / len(changes)) if changes else unit
    padded = [*differences, typical, -typical]
    value, centre = math.fsum(changes) / len(differences), math.fsum(changes) / len(padded)
    error = math.sqrt(math.fsum((change - centre) ** 2 for change in padded)) / len(padded)
    reach = t_quantile(len(differences) - 1) * error
    return Estimate(value, min(centre - reach, value), max(centre + reach, value))


def mean_estimate(mean: float, deviation: float, count: int) -> Estimate:
    """A t interval, from the mean and standard deviation of two or more values."""
    reach = t_quantile(count - 1) * deviation / math.sqrt(count)
    return Estimate(mean, mean - reach, mean + reach)


def independent_difference(a: Estimate, b: Estimate) -> Estimate:
    """b - a, from their own intervals (Newcombe's method)."""
    value = b.value - a.value
    below, above = math.hypot(b.value - b.lower, a.upper - a.value), math.hypot(b.upper - b.value, a.value - a.lower)
    return Estimate(value, value - below, value + above)
