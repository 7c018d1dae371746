"""How fully the response agrees with a dataset's reference answer, as a score."""

from monitor.metrics.base import A_REPLY, QUESTION, Metric, Requirement, Scale, is_blank

_RUBRIC = """\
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

_REFERENCE = Requirement(lambda _, reference: not is_blank(reference), "No reference answer was given.")
_ANSWER = Requirement(lambda trace, _: not is_blank(trace.response), "The response gives no answer.", fails=True)

METRIC = Metric(
    name="answer_accuracy",
    rubric=Scale({0: 0.0, 2: 0.5, 4: 1.0}, (_RUBRIC, _RUBRIC), swaps_reference=True),
    reads=(*QUESTION, "reference", "response"),
    requires=(A_REPLY, _REFERENCE, _ANSWER),
    excused_by_cuts=("reference", "response"),
)
