import numpy as np
import pytest

from benchmarks import alerts as simulation
from monitor.alerts.sequential import DAY, Phase, Verdicts, forgettable_until, phases


@pytest.mark.parametrize(("rows", "rate", "months"), [(1, 0.02, 500), (10, 0.02, 50), (300, 0.04, 3)])
def test_false_pages_are_rare(rows, rate, months):
    ours, plain = simulation.pages_a_month(np.random.default_rng(1), rows, rate, months)
    assert ours < 0.1 and plain > 30


@pytest.mark.parametrize(
    ("rows", "good", "bad", "hours"), [(1, 0.02, 0.25, 4.5), (10, 0.02, 0.25, 1), (300, 0.04, 0.07, 3)]
)
def test_a_rise_is_caught_in_time(rows, good, bad, hours):
    assert simulation.median_hours(np.random.default_rng(1), rows, good, bad, 301 if rows < 100 else 21)[0] <= hours


def test_a_lasting_rise_does_not_flap():
    assert simulation.pages_a_month(np.random.default_rng(1), 1, 0.25, 50)[0] < 1.3


@pytest.mark.parametrize("limit", [1e-9, 0.001, 0.05, 0.5, 0.99])
def test_at_any_limit_two_failures_are_too_few_and_enough_are_enough(limit):
    def fires(count):
        ones = np.ones(count, np.int64)
        return any(phases(Verdicts.of(100 * DAY + np.arange(count), ones, ones), limit, Phase()))

    assert not fires(2) and fires(2000)


@pytest.mark.parametrize("seed", range(5))
def test_restarting_at_a_change_or_a_calm_point_changes_nothing(seed):
    verdicts = simulation.simulated(np.random.default_rng(seed), 10, *[(3 * DAY, 0.02), (DAY, 0.2)] * 4)
    whole = list(phases(verdicts, 0.05, Phase()))
    assert len(whole) >= 7
    for index, phase in enumerate(whole[:-1]):
        calm = forgettable_until(verdicts.between(phase.proven, whole[index + 1].proven), 0.05, phase)
        assert list(phases(verdicts.between(calm, 2**62), 0.05, phase)) == whole[index + 1 :]


def test_no_recovery_comes_with_a_rate_above_the_limit():
    verdicts = simulation.simulated(np.random.default_rng(1), 1, *[(DAY, 0.3), (2 * DAY, 0.07), (6 * DAY, 0.01)] * 40)
    recoveries = [phase for phase in phases(verdicts, 0.05, Phase()) if not phase.firing]
    stretches = [verdicts.between(max(p.began, p.proven - DAY) - 1, p.proven) for p in recoveries]
    assert len(stretches) > 10 and all(each.failed.sum() <= 0.05 * each.rated.sum() for each in stretches)
