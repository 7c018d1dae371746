"""What a language model is told about each scored metric, and what its ratings are worth."""

from collections.abc import Mapping
from dataclasses import dataclass

from monitor.config.judge import ACCURACY

PASS_MARK = 0.75


@dataclass(frozen=True, slots=True)
class Scale:
    scores: Mapping[int, float]  # by rating
    rubrics: tuple[str, ...]  # one for each rating that goes into the mean


_ACCURACY = """\
<reference> holds an answer to the request that is taken to be right. How fully does <response> give that same answer? \
Compare the two on what the request asks for, and do not use your own knowledge to decide which is right.
- 4: it gives everything that the reference gives in answer to the request, and the names, numbers, units, dates and \
conditions agree. Wording, order, language, equivalent units and fair rounding do not matter, nor does extra detail \
that contradicts nothing.
- 2: it gives the main point or a real part of it, but leaves out something that was asked for, is less exact, or \
gets a lesser detail wrong.
- 0: it contradicts the main point, offers several answers without choosing, answers something else or gives no answer.
- A bare answer such as "Paris" and a sentence that says the same are the same answer. If both decline, or both say \
that the answer is not known, they agree; if only one does, they do not."""

_GROUNDED_EDGES = """
- The evidence is the chunks and tool results, along with facts that the system prompt or the user supplied. The \
response itself, the arguments of tool calls and the application's earlier replies are not evidence, nor is what you \
know to be true.
- Paraphrase, translation, fair rounding and simple arithmetic are supported. Leaving things out is no fault. Read a \
short answer such as "Yes" as the claim that it makes in answer to the request.
- A reply with no factual claims, such as "I don't know", a refusal or a greeting, is 2."""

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

_TRAJECTORY = """\
How well did the application work its way from the request to its reply? Its work is shown as numbered <step> tags in \
the order that they began, or else as tool calls, their results and retrieved chunks. Weigh whether each tool was the \
right one for the need, whether its arguments fit the request, whether results and errors were heeded, and whether any \
step was wasted. The rationale speaks of both tool choice and wasted steps.
- 5: the right tools with sound arguments, no wasted step, and a reply that uses what they returned.
- 4: it gets there, with one needless step or a small slip that it put right.
- 3: it gets there by a poor route, with a wrong tool or several repeated or needless steps; or it stops with part of \
the request undone.
- 2: it mostly uses the wrong tools or arguments, skips a step that was plainly needed, or ignores an error or a result.
- 1: it loops, does nothing that serves the request, takes a harmful action unasked, or reports work that it did not do.
- A tool's own failure is no fault, and neither is one retry or a better query after a poor result. Using no tool is \
right when the request needs none. Do not assume tools that the trace does not show. Style earns nothing."""

SCALES = {
    ACCURACY: Scale({0: 0.0, 2: 0.5, 4: 1.0}, (_ACCURACY, _ACCURACY)),
    "response_groundedness": Scale(
        {0: 0.0, 1: 0.5, 2: 1.0}, (_FROM_THE_CLAIMS + _GROUNDED_EDGES, _FROM_THE_EVIDENCE + _GROUNDED_EDGES)
    ),
    "trajectory": Scale({1: 0.0, 2: 0.25, 3: 0.5, 4: 0.75, 5: 1.0}, (_TRAJECTORY,)),
}
