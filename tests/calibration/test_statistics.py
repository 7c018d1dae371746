import numpy as np
import pytest

from monitor.common.stats import balanced_accuracy, estimate_from_counts, kappa


def one_row_a_group(table):
    return np.repeat(np.eye(4), np.ravel(table), axis=0).reshape(-1, 2, 2)


def test_the_figures_match_a_worked_example():
    table = np.array([[20.0, 5.0], [10.0, 65.0]])
    assert balanced_accuracy(table) == pytest.approx((20 / 25 + 65 / 75) / 2)
    assert kappa(table) == pytest.approx((0.85 - 0.6) / (1 - 0.6))


def test_passing_everything_is_no_better_than_guessing():
    table = np.array([[0.0, 5.0], [0.0, 95.0]])
    assert (balanced_accuracy(table), kappa(table)) == (0.5, pytest.approx(0))


@pytest.mark.parametrize("table", [[[0, 0], [3, 9]], [[0, 0], [0, 0]]])
def test_accuracy_needs_both_labels(table):
    assert estimate_from_counts(balanced_accuracy, one_row_a_group(table)) is None


def test_a_few_perfect_rows_are_not_certainty():
    few, many = (estimate_from_counts(balanced_accuracy, one_row_a_group([[n, 0], [0, n]])) for n in (4, 400))
    assert few.value == few.upper == 1
    assert few.lower < 0.75 < 0.99 < many.lower


def test_copies_within_a_group_add_no_certainty():
    rows = one_row_a_group([[16, 4], [4, 16]])
    alone, grouped = (estimate_from_counts(balanced_accuracy, each) for each in (rows, 10 * rows))
    apart = estimate_from_counts(balanced_accuracy, np.repeat(rows, 10, axis=0))
    assert grouped.upper - grouped.lower == pytest.approx(alone.upper - alone.lower, rel=0.1)
    assert apart.upper - apart.lower < (alone.upper - alone.lower) / 2.5


@pytest.mark.parametrize("statistic", [balanced_accuracy, kappa])
def test_intervals_hold_the_truth_nineteen_times_in_twenty(statistic):
    random, chances = np.random.default_rng(1), np.array([[0.14, 0.06], [0.08, 0.72]])
    samples = random.multinomial(120, chances.ravel(), size=200)
    estimates = [estimate_from_counts(statistic, one_row_a_group(sample)) for sample in samples]
    assert 0.91 <= np.mean([each.lower <= statistic(chances) <= each.upper for each in estimates]) <= 0.985
