"""What a judge is asked about a trace (a `Check`), and what it answers (a `Verdict`, within an `Assessment`)."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Literal

from monitor.metrics import GUIDELINES, METRICS
from monitor.metrics.base import Metric
from monitor.metrics.custom import CUSTOM, FUNCTION
from monitor.traces.model import Trace

if TYPE_CHECKING:
    from monitor.config.judge import CustomMetric, Questions

Rating = Literal["yes", "no"]


@dataclass(frozen=True, slots=True)
class Check:
    """One metric, or one named guideline of guideline_adherence. Records of batches store these fields."""

    metric: str
    name: str | None = None  # of the guideline
    sentences: tuple[str, ...] = ()  # of the guideline
    custom: "CustomMetric | None" = None

    @property
    def key(self) -> str:
        """What its verdicts are stored under."""
        return self.metric if self.name is None else f"{self.metric}/{self.name}"

    @property
    def definition(self) -> Metric:
        if self.custom:
            return FUNCTION if self.is_function else CUSTOM
        return METRICS[self.metric]

    @property
    def question(self) -> str | None:
        return self.custom.question if self.custom else None

    @property
    def is_function(self) -> bool:
        return self.custom is not None and self.custom.function is not None

    @property
    def scored(self) -> bool:
        """Whether its score says more than its rating."""
        return self.definition.scale is not None or self.is_function

    @property
    def reads_spans(self) -> bool:
        """Whether it needs `Trace.trace`, which is large."""
        return "step" in self.definition.reads or self.is_function

    def verdict_without_judge(self, trace: Trace, reference: str | None) -> "Verdict | None":
        """The verdict on a trace that lacks something that the metric requires. None if a judge must be asked."""
        if trace.error is not None:
            return Verdict.not_applicable("The request failed, so there is nothing to judge.")
        for need in self.definition.requires:
            if not need.is_met(trace, reference):
                return Verdict.rated(False, need.reason) if need.fails else Verdict.not_applicable(need.reason)
        return None


def checks_for(questions: "Questions") -> list[Check]:
    checks = []
    for metric in dict.fromkeys(questions.metrics):
        if metric == GUIDELINES:
            checks += [Check(metric, name, tuple(text)) for name, text in questions.global_guidelines.items()]
        else:
            checks.append(Check(metric, custom=questions.custom_metrics.get(metric)))
    return checks


class Outcome(StrEnum):
    RATED = "rated"
    NOT_APPLICABLE = "not_applicable"
    REFUSED = "refused"
    ERROR = "error"


@dataclass(frozen=True, slots=True)
class ChunkVerdict:
    """A rating; or only a rationale (not applicable); or only an error message."""

    rating: Rating | None = None
    rationale: str | None = None
    error_message: str | None = None


@dataclass(frozen=True, slots=True)
class Verdict:
    """The answer to one check. Only RATED has a rating; only REFUSED and ERROR have an error message."""

    outcome: Outcome
    rating: Rating | None = None
    rationale: str | None = None
    error_message: str | None = None
    score: float | None = None  # 0 to 1; for chunk_relevance, the precision
    chunks: tuple[ChunkVerdict, ...] = ()

    @classmethod
    def rated(cls, passes: bool, rationale: str, score: float | None = None) -> "Verdict":
        return cls(Outcome.RATED, "yes" if passes else "no", rationale, score=float(passes) if score is None else score)

    @classmethod
    def not_applicable(cls, why: str) -> "Verdict":
        return cls(Outcome.NOT_APPLICABLE, rationale=why)

    @classmethod
    def failed(cls, message: str, outcome: Outcome = Outcome.ERROR) -> "Verdict":
        return cls(outcome, error_message=message)

    @classmethod
    def of_chunks(cls, chunks: list[ChunkVerdict]) -> "Verdict":
        """Retrieval passes if any chunk is relevant, and fails only if every chunk is known not to be."""
        ratings = [chunk.rating for chunk in chunks if chunk.rating]
        relevant = ratings.count("yes")
        precision = relevant / len(ratings) if ratings else None
        if relevant or len(ratings) == len(chunks):
            summary = f"{relevant} of {len(ratings)} retrieved chunks are relevant."
            summary += f" {unrated} more could not be rated." if (unrated := len(chunks) - len(ratings)) else ""
            return cls(Outcome.RATED, "yes" if relevant else "no", summary, score=precision, chunks=tuple(chunks))
        if message := next((chunk.error_message for chunk in chunks if chunk.error_message), None):
            return cls(Outcome.ERROR, error_message=message, chunks=tuple(chunks))
        why = f"No chunk was found relevant, but {len(chunks) - len(ratings)} of {len(chunks)} could not be rated."
        return cls(Outcome.NOT_APPLICABLE, rationale=why, score=precision, chunks=tuple(chunks))


@dataclass(frozen=True, slots=True)
class Assessment:
    """A verdict, with who gave it, under which rubric and at what cost."""

    check: Check
    verdict: Verdict
    model: str
    rubric_version: str
    cost_usd: float = 0.0  # this check's share of what judging the trace cost
