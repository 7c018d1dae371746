"""What the metrics under a monitor's `custom_metrics` have in common."""

from dataclasses import replace

from monitor.metrics.base import A_REPLY, CONTENT, EVIDENCE, REPLY, Metric

_RUBRIC = """\
Each question below is one that the team asks about its application's reply. The rating is your answer to it.
- Read a question as its author would mean it, and add no demands of your own. If it is worded as a rule, answer \
whether the reply follows it.
- If it asks about a case that does not arise in this exchange, the rating is "yes"; say so in the rationale."""

CUSTOM = Metric(
    name="questions",  # heads the rubric in the prompt
    rubric=_RUBRIC,
    reads=(*EVIDENCE, *REPLY),
    requires=(A_REPLY, CONTENT),
    excused_by_cuts=(*EVIDENCE, *REPLY),
)
FUNCTION = replace(CUSTOM, name="function", rubric="", requires=(A_REPLY,))  # it may have a view on an empty response
