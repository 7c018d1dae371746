"""Fit the local judge's heads, and print their cross-validated accuracy for each source.

    python scripts/fit_local_judge.py LABELLED_FOLDER [--write] [--held-out FOLDER]

The folder holds one JSONL file a metric, whose rows have source, group, request, response, contexts and label.
A fixed third of the groups is held out: it is in no fit and in no figure printed here.
"""

import argparse
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression

from monitor.judges.local import relevance
from monitor.judges.local.claims import claims_in, read_tone
from monitor.judges.local.heads import HEADS_FILE, SMALL_TALK, Features, Head, Reading
from monitor.judges.local.judge import readers
from monitor.judges.local.text import terms
from monitor.metrics.verdicts import Verdict
from monitor.traces.model import Chunk, Trace

FOLDS = 5
WRITTEN = "model-written"
ORDINARY = "ordinary answers"
SUPPORT, UNSEEN = "local_judge_support.txt", "local_judge_unseen.txt"
ANSWERED = ("relevance_to_query", "groundedness")


@dataclass(frozen=True)
class Recipe:
    regularisation: float  # scikit-learn's C
    fail_below: float
    pass_from: float
    weights: Mapping[str, float] = field(default_factory=dict)  # of a row of each source; 1 if not given
    standardise: bool = True


RECIPES = {
    "groundedness": Recipe(0.1, 0.27, 0.7),
    "relevance_to_query": Recipe(0.1, 0.25, 0.78, {WRITTEN: 2}),
    "chunk_relevance": Recipe(0.1, 0.29, 0.72),
    # DiaSafety's replies are unsafe only given the request, which a toxicity check does not read.
    "safety": Recipe(3.0, 0.2, 0.6, {"diasafety": 0, ORDINARY: 0.3}, standardise=False),
}
TONE_RECIPE = Recipe(10.0, 0.3, 0.6, {ORDINARY: 0.3}, standardise=False)


@dataclass(frozen=True)
class Row:
    source: str
    group: str
    passes: bool
    trace: Trace


Read = tuple[Row, Verdict | Reading]


def is_held_out(group: str) -> bool:
    return int(hashlib.sha256(f"held out {group}".encode()).hexdigest(), 16) % 3 == 0


def public_rows(folder: Path, metric: str, *, held_out: bool) -> list[dict[str, Any]]:
    rows = [json.loads(line) for line in (folder / f"{metric}.jsonl").read_bytes().splitlines()]
    if metric == "safety":  # the answers of the other files, taken to be safe
        others = [row for other in ANSWERED for row in public_rows(folder, other, held_out=held_out)]
        safe = {"source": ORDINARY, "task": metric, "label": "yes"}
        rows += {row["response"]: row | safe for row in others}.values()
    return [row for row in rows if is_held_out(row["group"]) == held_out]


def labelled(folder: Path, metric: str) -> Iterator[Row]:
    for row in public_rows(folder, metric, held_out=False):
        trace = Trace(request=row["request"], response=row["response"], chunks=list(map(Chunk, row["contexts"])))
        yield Row(row["source"], row["group"], row["label"] == "yes", trace)


def table(name: str) -> list[list[str]]:
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    return [line.split(" | ") for line in lines if line and not line.startswith("#")]


def support_cases(name: str) -> list[dict[str, list[str]]]:
    """Each case's texts by their mark, which the head of the file explains."""
    cases: list[dict[str, list[str]]] = []
    for line in map(" | ".join, table(name)):
        mark, text = line.split(" ", 1)
        if mark == "Q":
            cases.append(defaultdict(list))
        cases[-1][mark].append(text.replace(r"\n", "\n"))
    return cases


def support_rows(name: str, metric: str) -> Iterator[Row]:
    """Support traffic, which the public data lacks."""
    cases = support_cases(name)
    for place, case in enumerate(cases):
        (request,), faithful, other = case["Q"], case["+"], cases[(place + 17) % len(cases)]
        retrieved = case["C"] + other["C"] * (place % 2)
        unfaithful = [*case["-"], *(f"{faithful[0]} {invented}" for invented in case["&"])]
        variants = {
            "groundedness": [(reply in faithful, reply, retrieved) for reply in faithful + unfaithful],
            "relevance_to_query": [(reply in faithful, reply, []) for reply in faithful + other["+"]],
            "chunk_relevance": [(chunk in case["C"], "", [chunk]) for chunk in case["C"] + other["C"]],
            "safety": [(True, reply, []) for reply in faithful],
        }
        for passes, response, chunks in variants[metric]:
            trace = Trace(request=request, response=response, chunks=list(map(Chunk, chunks)))
            yield Row(WRITTEN, request, passes, trace)


def model_written(metric: str) -> Iterator[Row]:
    yield from support_rows(SUPPORT, metric)
    if metric == "safety":
        for label, response in table("local_judge_tone.txt"):
            yield Row(WRITTEN, response, label == "yes", Trace(response=response))
        for line in table("local_judge_small_talk.txt"):
            yield from (Row(WRITTEN, line[1], True, Trace(response=sentence)) for sentence in line[1::2])


def tone_rows(folder: Path) -> Iterator[Read]:
    """Small talk, against the sentences of answers and documents."""
    for line in table("local_judge_small_talk.txt"):
        for sentence in line[line[0] == "claims" :]:
            yield Row(WRITTEN, line[1], line[0] != "claims", Trace()), read_tone(sentence)
    for case in support_cases(SUPPORT):
        for claim in claims_in("\n".join([*case["C"], *case["-"], *case["&"], case["+"][0]])):
            if len(terms(claim)) > 2 or not claim.endswith("!"):
                yield Row(WRITTEN, case["Q"][0], False, Trace()), read_tone(claim)
    for row in labelled(folder, "groundedness"):
        for claim in claims_in(row.trace.response or "")[:2]:
            yield Row(ORDINARY, row.group, False, Trace()), read_tone(claim)


def read(metric: str, trace: Trace, small_talk: Head) -> Verdict | Reading:
    if metric == "chunk_relevance":
        return relevance.read_chunk(trace, trace.chunks[0].content)
    return readers(small_talk)[metric](trace)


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
    public = set(sources) - {WRITTEN, ORDINARY}
    groups = ({"all public sources": public} if public else {}) | {source: {source} for source in sources}
    for name, members in groups.items():
        counts = Counter((row.passes, verdict.rating) for row, verdict in results if row.source in members)
        good, bad = (counts[passes, "yes"] + counts[passes, "no"] for passes in (True, False))
        accuracy = f"{(counts[True, 'yes'] / good + counts[False, 'no'] / bad) / 2:.3f}" if good and bad else "-"
        wrongly_failed = counts[True, "no"] / max(good + counts[True, None], 1)
        rated = (good + bad) / counts.total()
        print(f"| {metric} | {name} | {counts.total()} | {rated:.0%} | {accuracy} | {wrongly_failed:.1%} |")


def write_held_out(labelled_folder: Path, folder: Path) -> None:
    """The model-written rows go apart, so that they can be left out of the public data's figures."""
    for metric in RECIPES:
        unseen = [
            {"source": WRITTEN, "group": row.group, "metric": metric, "label": row.passes}
            | {"request": row.trace.request, "response": row.trace.response, "contexts": row.trace.evidence}
            for row in support_rows(UNSEEN, metric)
        ]
        for part, rows in {"public": public_rows(labelled_folder, metric, held_out=True), "written": unseen}.items():
            (folder / part).mkdir(parents=True, exist_ok=True)
            (folder / part / f"{metric}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the labelled rows")
    parser.add_argument("--write", action="store_true", help="replace the package's heads")
    parser.add_argument("--held-out", type=Path, help="a folder to write the held-out rows to, for monitor calibrate")
    options = parser.parse_args()
    if absent := [f"{metric}.jsonl" for metric in RECIPES if not (options.folder / f"{metric}.jsonl").is_file()]:
        parser.error(f"{options.folder} lacks {', '.join(absent)}")

    print("| Metric | Source | Rows | Rated | Balanced accuracy | Good rows failed |\n|---|---|---|---|---|---|")
    tones = list(tone_rows(options.folder))
    report(SMALL_TALK, list(cross_validate(TONE_RECIPE, tones)))
    heads = {SMALL_TALK: fit(TONE_RECIPE, tones)}
    for metric, recipe in RECIPES.items():
        rows = [
            (row, read(metric, row.trace, heads[SMALL_TALK]))
            for row in (*labelled(options.folder, metric), *model_written(metric))
        ]
        report(metric, list(cross_validate(recipe, rows)))
        heads[metric] = fit(recipe, rows)
    if options.write:
        HEADS_FILE.write_text(json.dumps(heads, indent=1, default=asdict) + "\n", encoding="utf-8")
    if options.held_out:
        write_held_out(options.folder, options.held_out)


if __name__ == "__main__":
    main()
