"""Whether the response's claims are supported by the retrieved chunks and tool results."""

from monitor.metrics.base import (
    A_REPLY,
    CONTENT,
    EVIDENCE,
    REPLY,
    Metric,
    Requirement,
    has_chunk_text,
    is_blank,
    tool_evidence,
)

_RUBRIC = """\
Is every factual claim in the response supported by the evidence? The evidence is the chunks and tool results, along \
with facts that the system prompt or the user supplied. The application's own earlier replies and the arguments \
of its tool calls are not evidence.
- "no" if any claim contradicts the evidence or adds a fact that it does not give, even one that is true in the \
world. Check names, numbers, units, dates, links, negations and conditions: "may" does not support "will", nor "some" \
"all". A claim to have done something needs a tool result that shows it.
- Paraphrase, translation, summary, fair rounding, simple arithmetic and conclusions that follow directly are \
supported. Leaving things out is no fault here. Where sources disagree, support from one is enough.
- Read a short answer such as "Yes" or "42" as the claim that it makes in answer to the request.
- A reply with no factual claims is "yes": "I don't know", a refusal, a greeting, an apology, a question back to the \
user or an offer of help. If it goes on to guess, check the guess."""

_CLAIMS = Requirement(
    lambda trace, _: not is_blank(trace.response), "The reply only calls tools, so it makes no claims."
)
_SOURCES = Requirement(
    lambda trace, _: has_chunk_text(trace) or not all(map(is_blank, tool_evidence(trace))),
    "No retrieved context or tool result was logged to check the response against.",
    "retrieved_context",
)

METRIC = Metric(
    name="groundedness",
    rubric=_RUBRIC,
    reads=(*EVIDENCE, *REPLY),
    requires=(A_REPLY, CONTENT, _CLAIMS, _SOURCES),
    excused_by_cuts=EVIDENCE,
    root_cause_rank=20,
    usual=True,
)
