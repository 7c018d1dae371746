"""Sampling by risk against uniform sampling, simulated on labelled answers reweighted to 5% failures.

python -m benchmarks.risk_sampling LABELLED.jsonl   (rows with source, request, response, contexts and label)
"""

import json
import sys
from bisect import bisect
from pathlib import Path

import numpy as np
import pyarrow as pa

from monitor.sampling.risk import bands_for, risk_of
from monitor.traces.model import Chunk, Trace
from monitor.warehouse.duckdb import open_engine, shipped_sql

PREVALENCE, RATE, TRIALS, JUDGED = 0.05, 0.02, 2000, 500


def simulate(failed, shares, chances, rng):
    """Draw each trial's sample, and rate it with the product's own SQL."""
    trials, picked = [], []
    for trial in range(TRIALS):
        rows = np.repeat(np.arange(len(shares)), rng.poisson(JUDGED / RATE * shares * chances))
        trials.append(np.full(len(rows), trial))
        picked.append(rows)
    rows = np.concatenate(picked)
    sample = {"trial": np.concatenate(trials), "rating": np.where(failed[rows], "no", "yes"), "p": chances[rows]}
    with open_engine() as db:
        db.execute(shipped_sql("weighted_rate"))
        db.register("sample", pa.table(sample))
        summary = db.sql(f"""
            SELECT avg(1 - pass_rate), avg(upper - lower), avg(({1 - PREVALENCE} BETWEEN lower AND upper)::INT)
            FROM (SELECT unnest(weighted_rate('rated', rating, p)) FROM sample GROUP BY trial)""")
        return failed[rows].mean(), *summary.fetchall()[0]


def main(path):
    labelled, rng = [json.loads(line) for line in Path(path).read_bytes().splitlines()], np.random.default_rng(0)
    print(f"{'source':<18}{'sampling':<9}{'failures a call':>16}{'estimate':>10}{'interval':>10}{'covers':>8}")
    for source in sorted({row["source"] for row in labelled}):
        rows = [row for row in labelled if row["source"] == source]
        traces = (
            Trace(request=r["request"], response=r["response"], chunks=[*map(Chunk, r["contexts"])]) for r in rows
        )
        scores = np.array([risk_of(trace) or 0 for trace in traces])
        failed = np.array([row["label"] == "no" for row in rows])
        shares = np.where(failed, PREVALENCE / failed.sum(), (1 - PREVALENCE) / (~failed).sum())
        edges, multiples = zip(*bands_for(rng.choice(scores, 5000, p=shares).tolist(), RATE), strict=True)
        by_risk = np.array([multiples[max(0, bisect(edges, score) - 1)] for score in scores])
        for name, multiple in (("uniform", np.ones(len(rows))), ("risk", by_risk)):
            found, estimate, width, covers = simulate(failed, shares, RATE * multiple, rng)
            print(f"{source:<18}{name:<9}{found:>16.3f}{estimate:>10.2%}{width:>10.2%}{covers:>8.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
