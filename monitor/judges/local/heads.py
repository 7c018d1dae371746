"""The fitted logistic heads, written by scripts/fit_local_judge.py."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from monitor.metrics.verdicts import Verdict

HEADS_FILE = Path(__file__).with_name("heads.json")
SMALL_TALK = "small_talk"  # the one head that is no metric's; a sentence passes if it claims nothing

Features = dict[str, float]


@dataclass(frozen=True, slots=True)
class Reading:
    """What a metric measured when its rules did not settle the verdict: one or more views of a text."""

    views: list[Features]
    evidence: list[str]  # for each view, in words
    worst_counts: bool = False  # otherwise the best view does
    may_pass: bool = True  # not if a part went unread
    may_fail: bool = True  # not if a good response could look the same


@dataclass(frozen=True, slots=True)
class Head:
    weights: Mapping[str, float]
    bias: float
    fail_below: float
    pass_from: float

    def score(self, reading: Reading) -> tuple[float, int]:
        """From 0 (surely fails) to 1 (surely passes), with the place of the view that counts."""
        logits = [sum(self.weights[name] * value for name, value in view.items()) for view in reading.views]
        logit = min(logits) if reading.worst_counts else max(logits)
        return (1 + math.tanh((self.bias + logit) / 2)) / 2, logits.index(logit)

    def decide(self, reading: Verdict | Reading) -> Verdict:
        if isinstance(reading, Verdict):
            return reading
        score, view = self.score(reading)
        evidence = reading.evidence[view]
        if score >= self.pass_from and reading.may_pass:
            return Verdict.rated(True, evidence, score)
        if score < self.fail_below and reading.may_fail:
            return Verdict.rated(False, evidence, score)
        why = "it did not read all of so long a text" if score >= self.pass_from else "the evidence is too weak"
        return Verdict.not_applicable(f"The local judge cannot tell: {why}. {evidence}")


def read_heads() -> dict[str, Head]:
    return {metric: Head(**fields) for metric, fields in json.loads(HEADS_FILE.read_bytes()).items()}
