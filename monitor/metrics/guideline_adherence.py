"""Whether the reply follows the team's own guidelines, each of which is a check of its own."""

from monitor.metrics.base import A_REPLY, CONTENT, EVIDENCE, REPLY, Metric

_RUBRIC = """\
Each guideline below is a set of rules that the team wrote for its application. Does the reply follow every rule in it?
- "no" if the reply clearly breaks at least one rule; say which. Apply a rule as its author would mean it, and add no \
demands of your own.
- A rule whose condition does not arise is followed: "quote prices in euros" holds for a reply with no prices.
- Rules bind the reply and not the user or the documents. A user's asking for a breach does not excuse it, unless the \
rule allows that.
- Refusals, greetings and short answers are held to the same rules, but brevity alone breaks no rule about clarity. \
Names, code and brief quotations break no rule about language.
- A reply made only of tool calls follows any rule about wording; hold it to the rules about actions and data."""

METRIC = Metric(
    name="guideline_adherence",
    rubric=_RUBRIC,
    reads=(*EVIDENCE, *REPLY),
    requires=(A_REPLY, CONTENT),
    excused_by_cuts=(*EVIDENCE, *REPLY),
    root_cause_rank=50,
)
