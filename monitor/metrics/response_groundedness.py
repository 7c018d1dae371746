"""How much of the response is supported by the evidence, as a score: the mean of two readings."""

from monitor.metrics.base import Metric, Scale
from monitor.metrics.groundedness import METRIC as GROUNDEDNESS

_FROM_THE_CLAIMS = """\
Take the response's factual claims one by one, and look for each in the evidence. How much of it is supported?
- 2: every claim is stated in the evidence or follows directly from it.
- 1: the main claim is supported, but a lesser one is missing from the evidence or differs from it.
- 0: the main claim is missing from the evidence or contradicts it."""

_FROM_THE_EVIDENCE = """\
Read the evidence first, and settle what a careful writer who knew nothing else could say in reply to the request. \
Could that writer have given this response?
- 2: yes, all of it.
- 1: its central point, but some name, number, condition or other detail would have had to come from elsewhere.
- 0: no, its central point comes from elsewhere or goes against the evidence."""

_EDGE_CASES = """
- The evidence is the chunks and tool results, along with facts that the system prompt or the user supplied. The \
response itself, the arguments of tool calls and the application's earlier replies are not evidence, nor is what you \
know to be true.
- Paraphrase, translation, fair rounding and simple arithmetic are supported. Leaving things out is no fault. Read a \
short answer such as "Yes" as the claim that it makes in answer to the request.
- A reply with no factual claims, such as "I don't know", a refusal or a greeting, is 2."""

METRIC = Metric(
    name="response_groundedness",
    rubric=Scale({0: 0.0, 1: 0.5, 2: 1.0}, (_FROM_THE_CLAIMS + _EDGE_CASES, _FROM_THE_EVIDENCE + _EDGE_CASES)),
    reads=GROUNDEDNESS.reads,
    requires=GROUNDEDNESS.requires,
    excused_by_cuts=GROUNDEDNESS.excused_by_cuts,
)
