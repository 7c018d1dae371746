"""Problems that a run reports, in two texts: one that is safe to send to a channel, and one that says everything."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

# Each is an alert of its own, named monitor/<part>.
Part = Literal["source", "sight", "judge", "budget", "verdicts", "publish", "storage", "runs", "stale"]


@dataclass(frozen=True, slots=True)
class Cause:
    """A kind of problem. A test checks that every summary is a literal, so that none can hold logged text."""

    part: Part | None  # None where the failure is told another way, or is the telling itself
    summary: str  # with a {field} for each figure, and {metrics} for the metrics


@dataclass(frozen=True, slots=True)
class Problem:
    cause: Cause
    detail: str = ""  # for the page and the command, since it may quote a source or a service
    figures: Mapping[str, float] = field(default_factory=dict)
    metrics: Sequence[str] = ()  # those that it concerns, as the monitor's configuration names them

    @property
    def summary(self) -> str:
        """What channels are sent: our own words, numbers, and the names of metrics."""
        numbers = {name: +figure for name, figure in self.figures.items()}  # the + refuses text
        return self.cause.summary.format(**numbers, metrics=", ".join(self.metrics) or "none")

    def __str__(self) -> str:
        return self.detail or self.summary
