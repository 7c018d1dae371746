"""Whether the reply addresses what the user asked."""

from monitor.metrics.base import A_REPLY, A_REQUEST, QUESTION, REPLY, Metric

_RUBRIC = """\
Does the reply address what the user asked for in the latest request, read in the light of earlier turns? Whether it \
is correct does not matter here.
- "yes" if it answers the main point, even in part or in one word; corrects a false premise; asks a question that is \
needed before it can answer; or returns a greeting, thanks or small talk in kind.
- "no" if it answers a different or an earlier question, only repeats the request, shares the topic without speaking \
to what was asked, or is empty, boilerplate, a raw error message or gibberish.
- A refusal or "I don't know" is "yes" when it plainly responds to this request, by saying that the application \
cannot or will not help with it. It is "no" when it misreads the request or turns to something else.
- A reply made only of tool calls is "yes" if the tools and their arguments are a sensible step toward the request."""

METRIC = Metric(
    name="relevance_to_query",
    rubric=_RUBRIC,
    reads=(*QUESTION, *REPLY),
    requires=(A_REPLY, A_REQUEST),  # an empty response is judged, since it is a real failure to answer
    excused_by_cuts=(*QUESTION, *REPLY),
    root_cause_rank=30,
    usual=True,
)
