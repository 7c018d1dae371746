"""Estimates with their 95% intervals. Every resampling is seeded, so the same rows give the same figures."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Counts = NDArray[np.float64]

DRAWS = 4000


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
    """Cohen's: 1 for full agreement, 0 for what chance would give. The last two axes are label and rating."""
    shares = table / table.sum(axis=(-2, -1), keepdims=True)
    chance = (shares.sum(axis=-1) * shares.sum(axis=-2)).sum(axis=-1)
    beyond: Counts = (np.trace(shares, axis1=-2, axis2=-1) - chance) / (1 - chance)
    return beyond
