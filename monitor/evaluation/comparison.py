"""How one version differs from another, and what can be concluded."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from monitor.common.stats import Estimate
from monitor.registry.evaluations import MetricSummary
from monitor.registry.items import Item

Kind = Literal["score", "errors", "latency", "tokens", "cost"]
Finding = Literal["better", "worse", "about the same", "too few items to tell"]

APP_ERRORS = "app errors"  # with a space, so that it is no metric's name
MARGIN = 0.05  # of the scale for a share, and of the baseline for an amount
LATENCY_NOISE_MS = 5  # two runs of one app differ by this much, in a way that no interval over items shows
_SHARES = ("score", "errors")
_FORMS = {"score": "{:.3f}", "errors": "{:.1%}", "latency": "{:,.0f} ms", "tokens": "{:,.1f}", "cost": "${:.6f}"}


@dataclass(frozen=True, slots=True)
class MeasureDifference:
    """How b differs from a on one metric or amount: b minus a, with a 95% interval if there are two items or more."""

    name: str
    kind: Kind
    a: float | None
    b: float | None
    count_a: int
    count_b: int
    lower: float | None = None
    upper: float | None = None

    @classmethod
    def of(
        cls,
        name: str,
        kind: Kind,
        means: tuple[float | None, float | None],
        counts: tuple[int, int],
        by: Estimate | None,
    ) -> "MeasureDifference":
        if by is None:
            return cls(name, kind, *means, *counts)
        bounds = (max(by.lower, -1), min(by.upper, 1)) if kind in _SHARES else (by.lower, by.upper)
        return cls(name, kind, *means, *counts, *bounds)

    @property
    def difference(self) -> float | None:
        return None if self.a is None or self.b is None else self.b - self.a

    @property
    def verdict(self) -> Finding:
        if self.a is None or self.lower is None or self.upper is None:
            return "too few items to tell"
        margin = MARGIN if self.kind in _SHARES else MARGIN * self.a
        noise = max(margin, LATENCY_NOISE_MS) if self.kind == "latency" else 0
        if self.lower > noise or self.upper < -noise:
            return "better" if (self.lower > 0) == (self.kind == "score") else "worse"
        is_narrow = max(-self.lower, self.upper) <= max(margin, noise)
        return "about the same" if is_narrow else "too few items to tell"

    @property
    def cells(self) -> dict[str, str]:
        """The difference as a table's row of text, by column."""
        counts = dict.fromkeys(f"{count:,}" for count in (self.count_a, self.count_b))
        return {
            "name": self.name,
            "a": self._text(self.a),
            "b": self._text(self.b),
            "difference": self._signed(self.difference),
            "interval": "" if self.lower is None else f"{self._signed(self.lower)} to {self._signed(self.upper)}",
            "items": " and ".join(counts),
            "verdict": self.verdict,
        }

    def _text(self, value: float | None) -> str:
        return "" if value is None else _FORMS[self.kind].format(value)

    def _signed(self, value: float | None) -> str:
        if value is None or (text := self._text(abs(value))) == self._text(0):
            return self._text(value and 0)
        return f"{'-' if value < 0 else '+'}{text}"


@dataclass(frozen=True, slots=True)
class ChangedItem:
    """One question that the two versions did differently on."""

    a: Item
    b: Item
    metrics: list[str]

    @classmethod
    def between(cls, a: Item, b: Item, metrics: list[str]) -> "ChangedItem | None":
        """The change between the two items, or None if there is none. A rating that one lacks is no change."""
        if (a.trace.error is None) != (b.trace.error is None):
            return cls(a, b, [APP_ERRORS])
        changed = [name for name in metrics if (both := values_of(a, b, name)) and both[0] != both[1]]
        return cls(a, b, changed) if changed else None

    @property
    def gain(self) -> float:
        """The sum of b's scores minus a's, which is below 0 if b did worse."""
        if self.metrics == [APP_ERRORS]:
            return -1 if self.a.trace.error is None else 1
        return sum(both[1] - both[0] for name in self.metrics if (both := values_of(self.a, self.b, name)))

    def as_dict(self) -> dict[str, Any]:
        def side(item: Item) -> dict[str, Any]:
            scores = {name: asdict(score) for name, score in item.scores.items()}
            return {"id": item.id, "generated_answer": item.trace.response, "error": item.trace.error, "scores": scores}

        asked = {"question": self.b.question, "answer": self.b.answer}
        return {**asked, "metrics": self.metrics, "a": side(self.a), "b": side(self.b)}


def values_of(a: Item, b: Item, metric: str) -> tuple[float, float] | None:
    """The two items' scores on the metric, or None unless both were rated."""
    one, other = a.scores.get(metric), b.scores.get(metric)
    return None if not (one and other) or one.value is None or other.value is None else (one.value, other.value)


@dataclass(frozen=True, slots=True, repr=False)
class Comparison:
    a: str  # the baseline
    b: str
    paired: bool  # on the same items; otherwise on each version's own requests
    differences: list[MeasureDifference]
    changes: list[ChangedItem]  # worst first
    notes: list[str]
    unrated: list[str]  # metrics on which a has ratings, and b has none to compare with them
    metrics_of_b: list[MetricSummary]  # over all of its items

    def __getitem__(self, name: str) -> MeasureDifference:
        return {difference.name: difference for difference in reversed(self.differences)}[name]

    @property
    def regressions(self) -> list[str]:
        """The metrics on which b is worse, app errors included. Latency, tokens and cost are trade-offs."""
        return [each.name for each in self.differences if each.kind in _SHARES and each.verdict == "worse"]

    @property
    def headline(self) -> str:
        named = {v: ", ".join(d.name for d in self.differences if d.verdict == v) for v in ("worse", "better")}
        if found := [f"{verdict} on {names}" for verdict, names in named.items() if names]:
            return f"Against {self.a}, {self.b} is {', and '.join(found)}."
        if all(each.verdict == "about the same" for each in self.differences):
            return f"{self.a} and {self.b} are about the same."
        return f"No difference between {self.a} and {self.b} is certain; more items may show one."

    @property
    def radar(self) -> list[tuple[str, float, float]]:
        """An axis with both values, from 0 to 1. Outward is better: an amount is the lower one over its own."""
        axes = []
        for each in self.differences:
            if each.a is None or each.b is None:
                continue
            if each.kind in _SHARES:
                is_score = each.kind == "score"
                axes.append((each.name, each.a, each.b) if is_score else ("answered", 1 - each.a, 1 - each.b))
            else:
                a, b = (max(v, LATENCY_NOISE_MS if each.kind == "latency" else 0) for v in (each.a, each.b))
                axes.append((f"low {each.name}", min(a, b) / a if a else 1, min(a, b) / b if b else 1))
        return axes

    def as_dict(self) -> dict[str, Any]:
        return {
            **{name: getattr(self, name) for name in ("a", "b", "paired", "headline", "regressions", "notes")},
            "differences": [asdict(d) | {"difference": d.difference, "verdict": d.verdict} for d in self.differences],
            "changes": [change.as_dict() for change in self.changes],
        }

    def __repr__(self) -> str:
        def line(cells: dict[str, str]) -> str:
            interval = f" ({cells['interval']})" if cells["interval"] else ""
            return f"{cells['name']}: {cells['a'] or '?'} to {cells['b'] or '?'}{interval}, {cells['verdict']}"

        return "\n  ".join([self.headline, *(line(each.cells) for each in self.differences), *self.notes])
