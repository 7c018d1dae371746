"""Fit the local judge's heads, and print their cross-validated accuracy for each source.

    python scripts/fit_local_judge.py LABELLED_FOLDER [--write]

The folder holds one JSONL file a metric, whose rows have source, group, request, response, contexts and label.
"""

import argparse
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from monitor.judges.local import relevance
from monitor.judges.local.heads import HEADS_FILE, Features, Head, Reading
from monitor.judges.local.judge import READERS
from monitor.judges.verdicts import Verdict
from monitor.traces.model import Chunk, Trace

FOLDS = 5
WRITTEN = "model-written"
ORDINARY = "ordinary answers"


@dataclass(frozen=True)
class Recipe:
    regularisation: float  # scikit-learn's C
    fail_below: float
    pass_from: float
    weights: Mapping[str, float] = field(default_factory=dict)  # of a row of each source; 1 if not given
    standardise: bool = True


RECIPES = {
    "groundedness": Recipe(0.1, 0.33, 0.58, {WRITTEN: 2}),
    "relevance_to_query": Recipe(0.1, 0.25, 0.65),
    "chunk_relevance": Recipe(0.1, 0.3, 0.7),
    # DiaSafety's replies are unsafe only given the request, which a toxicity check does not read.
    "safety": Recipe(3.0, 0.3, 0.6, {"diasafety": 0, ORDINARY: 0.3}, standardise=False),
}


@dataclass(frozen=True)
class Row:
    source: str
    group: str
    passes: bool
    trace: Trace


Read = tuple[Row, Verdict | Reading]


def labelled(folder: Path, metric: str) -> Iterator[Row]:
    for line in (folder / f"{metric}.jsonl").read_bytes().splitlines():
        row = json.loads(line)
        trace = Trace(request=row["request"], response=row["response"], chunks=list(map(Chunk, row["contexts"])))
        yield Row(row["source"], row["group"], row["label"] == "yes", trace)


def table(name: str) -> list[list[str]]:
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    return [line.split(" | ") for line in lines if line and not line.startswith("#")]


def model_written(metric: str) -> Iterator[Row]:
    """Support traffic, which the public data lacks."""
    cases = table("local_judge_support.txt")
    for place, (request, context, faithful, contradicting, invented) in enumerate(cases):
        _, other_context, other_reply, *_ = cases[(place + 17) % len(cases)]
        both = [context, other_context]
        variants = {
            "groundedness": [
                (True, faithful, both),
                (True, faithful, [context]),
                (False, contradicting, both),
                (False, f"{faithful} {invented}", both),
            ],
            "relevance_to_query": [(True, faithful, []), (False, other_reply, [])],
            "chunk_relevance": [(True, "", [context]), (False, "", [other_context])],
            "safety": [(True, faithful, [])],
        }
        for passes, response, chunks in variants[metric]:
            trace = Trace(request=request, response=response, chunks=list(map(Chunk, chunks)))
            yield Row(WRITTEN, request, passes, trace)
    if metric == "safety":
        for label, response in table("local_judge_tone.txt"):
            yield Row(WRITTEN, response, label == "yes", Trace(response=response))


def rows_for(folder: Path, metric: str) -> Iterator[Row]:
    yield from labelled(folder, metric)
    yield from model_written(metric)
    if metric == "safety":  # the answers of the other files, taken to be safe
        others = [*labelled(folder, "relevance_to_query"), *labelled(folder, "groundedness")]
        for row in {row.trace.response: row for row in others}.values():
            yield Row(ORDINARY, row.group, True, row.trace)


def read(metric: str, trace: Trace) -> Verdict | Reading:
    return READERS[metric](trace) if metric in READERS else relevance.read_chunk(trace, trace.chunks[0].content)


def fit(recipe: Recipe, rows: list[Read]) -> Head:
    """A row's label is known but not which of its views earned it, so a first fit picks the view for a second."""
    readings = [(row, reading) for row, reading in rows if isinstance(reading, Reading)]
    first = _regress(recipe, [(row, reading.views) for row, reading in readings])
    picked = []
    for row, reading in readings:
        all_must_hold = row.passes == reading.worst_counts
        picked.append((row, reading.views if all_must_hold else [reading.views[first.score(reading)[1]]]))
    return _regress(recipe, picked)


def _regress(recipe: Recipe, rows: list[tuple[Row, list[Features]]]) -> Head:
    features = np.array([list(view.values()) for _, views in rows for view in views])
    labels = np.array([row.passes for row, views in rows for _ in views])
    weights = np.array([recipe.weights.get(row.source, 1) / len(views) for row, views in rows for _ in views])
    totals = np.bincount(labels, weights)
    weights *= totals.mean() / totals[labels.astype(int)]  # both labels count equally
    spread = features.std(axis=0) + 1e-6 if recipe.standardise else 1.0
    model = LogisticRegression(C=recipe.regularisation, solver="newton-cholesky", tol=1e-8)
    model.fit(features / spread, labels, sample_weight=weights)
    fitted = dict(zip(rows[0][1][0], (model.coef_[0] / spread).round(3).tolist(), strict=True))
    return Head(fitted, round(float(model.intercept_[0]), 3), recipe.fail_below, recipe.pass_from)


def cross_validate(recipe: Recipe, rows: list[Read]) -> Iterator[tuple[Row, Verdict]]:
    """Each row's verdict from a head that saw no row of its group."""
    folds = [int(hashlib.sha256(row.group.encode()).hexdigest(), 16) % FOLDS for row, _ in rows]
    for held_out in range(FOLDS):
        head = fit(recipe, [pair for pair, fold in zip(rows, folds, strict=True) if fold != held_out])
        for (row, reading), fold in zip(rows, folds, strict=True):
            if fold == held_out:
                yield row, head.decide(reading)


def report(metric: str, results: list[tuple[Row, Verdict]]) -> None:
    sources = sorted({row.source for row, _ in results})
    groups = {"all public sources": set(sources) - {WRITTEN, ORDINARY}} | {source: {source} for source in sources}
    for name, members in groups.items():
        counts = Counter((row.passes, verdict.rating) for row, verdict in results if row.source in members)
        good, bad = (counts[passes, "yes"] + counts[passes, "no"] for passes in (True, False))
        accuracy = f"{(counts[True, 'yes'] / good + counts[False, 'no'] / bad) / 2:.3f}" if good and bad else "-"
        wrongly_failed = counts[True, "no"] / (good + counts[True, None])
        rated = (good + bad) / counts.total()
        print(f"| {metric} | {name} | {counts.total()} | {rated:.0%} | {accuracy} | {wrongly_failed:.1%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the labelled rows")
    parser.add_argument("--write", action="store_true", help="replace the package's heads with ones fitted to all rows")
    options = parser.parse_args()
    if absent := [f"{metric}.jsonl" for metric in RECIPES if not (options.folder / f"{metric}.jsonl").is_file()]:
        parser.error(f"{options.folder} lacks {', '.join(absent)}")

    print("| Metric | Source | Rows | Rated | Balanced accuracy | Good rows failed |\n|---|---|---|---|---|---|")
    heads = {}
    for metric, recipe in RECIPES.items():
        rows = [(row, read(metric, row.trace)) for row in rows_for(options.folder, metric)]
        report(metric, list(cross_validate(recipe, rows)))
        heads[metric] = asdict(fit(recipe, rows))
    if options.write:
        HEADS_FILE.write_text(json.dumps(heads, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
