"""What an evaluation found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from monitor.registry.evaluations import MetricSummary, StoredEvaluation
from monitor.registry.items import Item

if TYPE_CHECKING:
    import polars as pl

_UNRATED = {"not_applicable": "not applicable", "judge_error": "not judged"}


class Evaluation:
    def __init__(self, run: StoredEvaluation, items: Sequence[Item], notes: Sequence[str] = ()) -> None:
        self.run, self.items, self._notes = run, items, notes

    @property
    def name(self) -> str:
        """Its alias, or else its number."""
        return self.run.name

    @property
    def scores(self) -> dict[str, float | None]:
        """Each metric's mean over the items that it rated; None if it rated none."""
        return self.run.scores

    @property
    def metrics(self) -> dict[str, MetricSummary]:
        """Each metric's mean, with the counts of what was rated and of what was left out."""
        return {metric.name: metric for metric in self.run.metrics}

    @cached_property
    def app_errors(self) -> int:
        return sum(item.trace.error is not None for item in self.items)

    @property
    def ok(self) -> bool:
        """False if the judge stopped early, or if the app or the judge failed on every item."""
        metrics = self.run.metrics
        only_errors = not any(m.rated for m in metrics) and any(m.judge_errors for m in metrics)
        return not (self.run.halt or only_errors or self.app_errors == len(self.items) > 0)

    @cached_property
    def rows(self) -> "pl.DataFrame":
        """A DataFrame with a row for each item, in the order of the data."""
        import polars as pl

        items, traces = self.items, [item.trace for item in self.items]
        columns = [
            pl.Series(name, [getattr(i, name) for i in items], pl.String) for name in ("id", "question", "answer")
        ]
        columns.append(pl.Series("generated_answer", [trace.response for trace in traces], pl.String))
        columns.append(pl.Series("retrieved_context", [trace.evidence for trace in traces], pl.List(pl.String)))
        counts = dict.fromkeys(("execution_time_ms", "input_tokens", "output_tokens"), pl.Int64)
        for name, kind in {"error": pl.String, **counts, "cost_usd": pl.Float64}.items():
            columns.append(pl.Series(name, [getattr(trace, name) for trace in traces], kind))
        for metric in self.scores:
            scores = [item.scores[metric] for item in items]
            columns.append(pl.Series(f"{metric}/score", [score.value for score in scores], pl.Float64))
            for part in ("outcome", "rationale", "error_message"):
                columns.append(pl.Series(f"{metric}/{part}", [getattr(score, part) for score in scores], pl.String))
        return pl.DataFrame(columns)

    @cached_property
    def notes(self) -> list[str]:
        """What was left out of the means, and the commonest reason."""
        total, notes = len(self.items), [*self._notes]
        if errors := [item.trace.error for item in self.items if item.trace.error is not None]:
            notes.append(f"The app failed on {len(errors):,} of {total:,}{_commonest(errors)}")
        if self.run.halt:
            notes.append(f"The judge stopped early. {self.run.halt}")
        for metric in self.scores:
            for outcome, words in _UNRATED.items():
                unrated = [score for item in self.items if (score := item.scores[metric]).outcome == outcome]
                if reasons := [score.error_message or score.rationale or "" for score in unrated]:
                    why = "." if set(reasons) == {self.run.halt} else _commonest(reasons)
                    notes.append(f"{metric}, {len(reasons):,} of {total:,} {words}{why}")
        return notes

    def as_dict(self) -> dict[str, Any]:
        extra = {"app_errors": self.app_errors, "notes": self.notes}
        return {"name": self.name, "run": self.run.number, "scores": self.scores, **asdict(self.run), **extra}

    def __repr__(self) -> str:
        scores = [f"{name} {'not rated' if mean is None else f'{mean:.3f}'}" for name, mean in self.scores.items()]
        return "\n  ".join([f"{self.name}: {counted(len(self.items), 'item')}", *scores, *self.notes])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _commonest(reasons: list[str]) -> str:
    [(reason, count)] = Counter(reasons).most_common(1)
    return (": " if count == len(reasons) else ". For example: ") + " ".join(reason.split())[:300]
