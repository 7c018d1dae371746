"""How well an agent chose and used its tools, as a score."""

from monitor.metrics.base import A_REPLY, EVIDENCE, REPLY, Metric, Requirement, Scale, steps_of

_RUBRIC = """\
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

_STEPS = Requirement(lambda trace, _: trace.tool_calls or steps_of(trace), "No tool calls or steps were logged.")

METRIC = Metric(
    name="trajectory",
    rubric=Scale({1: 0.0, 2: 0.25, 3: 0.5, 4: 0.75, 5: 1.0}, (_RUBRIC,)),
    reads=(*EVIDENCE, *REPLY, "step"),  # steps, where the spans give them, replace the chunks, calls and results
    requires=(A_REPLY, _STEPS),
    excused_by_cuts=(*EVIDENCE, *REPLY, "step"),
)
