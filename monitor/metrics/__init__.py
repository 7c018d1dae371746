"""The metrics that judges rate. To add one, write a file that defines `METRIC`, and name the file in `_FILES`."""

from importlib import import_module

from monitor.metrics.base import TRACE_FIELDS, Metric
from monitor.metrics.custom import CUSTOM
from monitor.traces.model import Trace

GUIDELINES = "guideline_adherence"  # the one metric that is made of several checks, one for each guideline

_FILES = (
    GUIDELINES,
    "groundedness",
    "safety",
    "relevance_to_query",
    "chunk_relevance",
    "response_groundedness",
    "trajectory",
    "answer_accuracy",
)
METRICS: dict[str, Metric] = {name: import_module(f"{__name__}.{name}").METRIC for name in _FILES}


def metric_of(key: str) -> Metric:
    """The metric behind a stored key, such as "safety" or "guideline_adherence/tone". `CUSTOM` for a user's own."""
    return METRICS.get(key.partition("/")[0], CUSTOM)


def usual_metrics() -> list[str]:
    """The metrics that `preview` and `calibrate` assume when none are named."""
    return [name for name, metric in METRICS.items() if metric.usual]


def judged_fields() -> list[str]:
    """The fields of a Trace that can change a verdict, apart from its spans."""
    read = {section for metric in (*METRICS.values(), CUSTOM) for section in metric.reads}
    return ["error", *(field for section, field in TRACE_FIELDS.items() if section in read)]


def judges_see_a_change(before: Trace, after: Trace) -> bool:
    """Whether to judge the request again on every metric, which a span that changes no other field is not worth."""
    return any(getattr(before, field) != getattr(after, field) for field in judged_fields())
