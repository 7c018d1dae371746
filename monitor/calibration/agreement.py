"""The statistics of a calibration: how a judge's verdicts agree with the labels, and how two judges differ."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from monitor.calibration.labels import Labelled
from monitor.common.stats import Counts, Estimate, balanced_accuracy, estimate_from_counts, kappa
from monitor.metrics.verdicts import Outcome, Rating, Verdict

Verdicts = Sequence[Verdict | None]


@dataclass(frozen=True, slots=True)
class Agreement:
    """A judge's agreement with the labels on one metric. Accuracy and kappa need rated rows of both labels."""

    metric: str
    source: str | None  # None for all sources together
    rows: int
    rated: int
    coverage: float
    balanced_accuracy: Estimate | None
    kappa: Estimate | None
    agreed_yes: int
    agreed_no: int
    false_alarms: int  # labelled yes, rated no
    missed_failures: int  # labelled no, rated yes
    not_applicable: int
    refused: int
    errors: int
    not_judged: int


@dataclass(frozen=True, slots=True)
class Difference:
    """How the second judge compares with the first on one metric, over the rows that both rated."""

    metric: str
    rows: int
    rated_alike: int
    balanced_accuracy_gain: Estimate | None


@dataclass(frozen=True, slots=True)
class Disagreement:
    id: str
    metric: str
    source: str
    label: Rating
    rating: Rating
    rationale: str | None
    request: str | None
    response: str | None


def agreements(rows: Sequence[Labelled], verdicts: Verdicts) -> Iterator[Agreement]:
    """The agreement on each metric, followed by that on each source of its rows if it has several."""
    for metric, places in _by_metric(rows).items():
        yield _agreement(metric, None, rows, verdicts, places)
        sources: dict[str, list[int]] = {}
        for place in places:
            sources.setdefault(rows[place].source, []).append(place)
        for source in sorted(sources) if len(sources) > 1 else []:
            yield _agreement(metric, source, rows, verdicts, sources[source])


def differences(rows: Sequence[Labelled], first: Verdicts, second: Verdicts) -> Iterator[Difference]:
    def gain(table: Counts) -> Counts:
        return balanced_accuracy(table.sum(axis=-2)) - balanced_accuracy(table.sum(axis=-1))

    for metric, places in _by_metric(rows).items():
        tables = _tables(rows, places, first, second)
        alike = np.trace(tables, axis1=-2, axis2=-1).sum()
        yield Difference(metric, int(tables.sum()), int(alike), estimate_from_counts(gain, tables))


def disagreements(rows: Sequence[Labelled], verdicts: Verdicts) -> Iterator[Disagreement]:
    for row, verdict in zip(rows, verdicts, strict=True):
        if verdict and verdict.rating and verdict.rating != row.label:
            why = verdict.chunks[0].rationale if len(verdict.chunks) == 1 else verdict.rationale
            texts = why, row.trace.request, row.trace.response
            yield Disagreement(row.id, row.check.key, row.source, row.label, verdict.rating, *texts)


def _by_metric(rows: Sequence[Labelled]) -> dict[str, list[int]]:
    places: dict[str, list[int]] = {}
    for place, row in enumerate(rows):
        places.setdefault(row.check.key, []).append(place)
    return dict(sorted(places.items()))


def _tables(rows: Sequence[Labelled], places: list[int], *judges: Verdicts) -> Counts:
    """Counts by group, label and each judge's rating, "no" first, of the rows that every judge rated."""
    groups = {group: number for number, group in enumerate({rows[place].group: None for place in places})}
    tables = np.zeros((len(groups), 2, *(2 for _ in judges)))
    for place in places:
        ratings = [verdict.rating for judge in judges if (verdict := judge[place]) and verdict.rating]
        if len(ratings) == len(judges):
            tables[groups[rows[place].group], *(int(said == "yes") for said in (rows[place].label, *ratings))] += 1
    return tables


def _agreement(
    metric: str, source: str | None, rows: Sequence[Labelled], verdicts: Verdicts, places: list[int]
) -> Agreement:
    tables = _tables(rows, places, verdicts)
    (agreed_no, missed), (false_alarms, agreed_yes) = tables.sum(axis=0).astype(int).tolist()
    outcomes = Counter(verdict.outcome if (verdict := verdicts[place]) else None for place in places)
    accuracy = estimate_from_counts(balanced_accuracy, tables)
    return Agreement(
        metric,
        source,
        rows=len(places),
        rated=outcomes[Outcome.RATED],
        coverage=outcomes[Outcome.RATED] / len(places),
        balanced_accuracy=accuracy,
        kappa=estimate_from_counts(kappa, tables) if accuracy else None,
        agreed_yes=agreed_yes,
        agreed_no=agreed_no,
        false_alarms=false_alarms,
        missed_failures=missed,
        not_applicable=outcomes[Outcome.NOT_APPLICABLE],
        refused=outcomes[Outcome.REFUSED],
        errors=outcomes[Outcome.ERROR],
        not_judged=outcomes[None],
    )
