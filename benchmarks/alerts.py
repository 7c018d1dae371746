"""Quality rules on simulated verdicts, beside a plain threshold on the last hour's rate.

python -m benchmarks.alerts [SEED]
"""

import sys

import numpy as np

from monitor.alerts.sequential import DAY, HOUR, Phase, Verdicts, phases

LIMIT, USUAL, RUN, MONTH = 0.05, 0.02, HOUR // 4, 30 * DAY
START = 100 * DAY  # well after time zero, which stands for "never"
TRIALS = 1000


def simulated(rng, rows_a_run, *stretches):
    """Requests arrive at random. Each stretch is a length and its true failure rate."""
    times, failed, start = [], [], START
    for length, rate in stretches:
        gaps = rng.exponential(RUN / rows_a_run, int(length / RUN * rows_a_run * 1.5) + 50).astype(np.int64) + 1
        offsets = np.cumsum(gaps)
        times.append(start + offsets[offsets < length])
        failed.append(rng.random(len(times[-1])) < rate)
        start += length
    times = np.concatenate(times)
    return Verdicts.of(times, np.ones(len(times), np.int64), np.concatenate(failed).astype(np.int64))


def sequential(verdicts, runs):
    """Whether the rule is firing at each run."""
    changes = [phase.proven for phase in phases(verdicts, LIMIT, Phase())]
    return np.searchsorted(changes, runs, "right") % 2 == 1


def plain(verdicts, runs):
    first, last = (np.searchsorted(verdicts.times, ends, "right") for ends in (runs - HOUR, runs))
    failures = np.concatenate([[0], np.cumsum(verdicts.failed)])
    return failures[last] - failures[first] > LIMIT * (last - first)


def runs_in(start, length):
    return np.arange(start + RUN, start + length + 1, RUN)


def pages_a_month(rng, rows_a_run, rate, months):
    """Each month follows two days below the limit, whose pages are not counted."""
    pages = np.zeros(2)
    for _ in range(months):
        verdicts = simulated(rng, rows_a_run, (2 * DAY, min(rate, USUAL * 2)), (MONTH, rate))
        runs = runs_in(START + 2 * DAY - RUN, MONTH + RUN)
        pages += [(np.diff(rule(verdicts, runs).astype(int)) == 1).sum() for rule in (sequential, plain)]
    return pages / months


def median_hours(rng, rows_a_run, before, after, trials):
    """From a change of rate until the first run that shows the new state."""
    wait, hours = (3 * DAY if rows_a_run < 100 else DAY // 2), []
    for _ in range(trials):
        verdicts = simulated(rng, rows_a_run, (DAY, min(before, after)), (DAY // 2, before), (wait, after))
        runs = runs_in(START + DAY * 3 // 2, wait)
        shown = [rule(verdicts, runs) == (after > LIMIT) for rule in (sequential, plain)]
        hours.append([(each.argmax() + 1) * RUN / HOUR if each.any() else np.inf for each in shown])
    return np.median(hours, axis=0)


def main(seed):
    rng = np.random.default_rng(seed)
    print("| Judged rows a run | Measure | Quality rule | Target | Ratio | Last hour's rate above 5% |")
    print("|---|---|---|---|---|---|")

    def show(rows_a_run, measure, results, target=None):
        against = f"{target:g} | {results[0] / target:.2f}" if target else " | "
        print(f"| {rows_a_run} | {measure} | {results[0]:.3g} | {against} | {results[1]:.3g} |", flush=True)

    for rows_a_run, good, bad, mild, months, hours in (
        (1, USUAL, 0.25, 0.10, 5000, 4.5),
        (10, USUAL, 0.25, 0.10, 1000, 1),
        (300, 0.04, 0.07, 0.07, 200, 3),
    ):
        show(rows_a_run, f"False pages a month at {good:.0%}", pages_a_month(rng, rows_a_run, good, months), 0.1)
        show(rows_a_run, f"Median hours to catch {bad:.0%}", median_hours(rng, rows_a_run, good, bad, TRIALS), hours)
        show(rows_a_run, "Median hours to recover from 25% to 2%", median_hours(rng, rows_a_run, 0.25, USUAL, 200))
        show(
            rows_a_run, f"Pages in a month that stays at {mild:.0%}", pages_a_month(rng, rows_a_run, mild, months // 10)
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 0)
