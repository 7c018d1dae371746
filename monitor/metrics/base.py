"""`Metric`, the whole definition of one metric, and the parts that definitions are built from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from monitor.traces.model import Trace

# The parts of an exchange that a judge can be shown. Each is also the tag that encloses that part in a prompt.
Section = Literal["turn", "request", "reference", "step", "chunk", "tool_call", "tool_result", "response"]
# Steps are worked out from the spans, and a reference answer comes from a dataset.
TRACE_FIELDS: dict[Section, str] = {
    "turn": "history",
    "request": "request",
    "chunk": "chunks",
    "tool_call": "tool_calls",
    "tool_result": "tool_results",
    "response": "response",
}
QUESTION: tuple[Section, ...] = ("turn", "request")
EVIDENCE: tuple[Section, ...] = (*QUESTION, "chunk", "tool_result")
REPLY: tuple[Section, ...] = ("tool_call", "response")

PASS_MARK = 0.75  # the lowest score on a Scale that passes
_STEP_KINDS = ("llm", "tool", "retriever", "reranker")
_LONGEST_BARE_VALUE = 3  # words


@dataclass(frozen=True, slots=True)
class Scale:
    """The rubric of a metric that is rated with a number. Its `repr` is hashed into `rubric_version`."""

    scores: Mapping[int, float]  # from 0 to 1, by rating
    rubrics: tuple[str, ...]  # each is asked in a call of its own, and the score is the mean
    swaps_reference: bool = field(default=False, repr=False)  # the second call swaps response and reference


class Requirement(NamedTuple):
    """Something that a trace must have before a judge is asked. Without it the verdict is "not applicable"."""

    is_met: Callable[[Trace, str | None], object]  # given the trace and the reference answer
    reason: str  # the verdict's rationale when it is not met
    column: str | None = None  # of evaluated_traces; when logs stop filling it, the alert names the metric
    fails: bool = False  # the verdict is "no" instead


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Metric:
    name: str
    rubric: str | Scale  # what a model is told; text alone asks for a yes or a no
    reads: tuple[Section, ...]  # what a model is shown
    requires: tuple[Requirement, ...]  # tested in order
    excused_by_cuts: tuple[Section, ...] = ()  # a "no" is not trusted if one of these was shortened to fit
    root_cause_rank: int | None = None  # of several failed metrics the lowest is blamed; None comes last
    column_prefix: str = "response"  # its columns in evaluated_traces are <prefix>/llm_judged/<name>/...
    per_chunk: bool = False  # each retrieved chunk is rated, and the trace passes if any does; one metric at most
    refusal_fails: bool = False  # alerts and gates count it as failed when the judge refuses to read the trace
    usual: bool = False  # see `usual_metrics`

    @property
    def scale(self) -> Scale | None:
        return self.rubric if isinstance(self.rubric, Scale) else None

    @property
    def evaluation_only(self) -> bool:
        """Live traffic has no reference answers."""
        return "reference" in self.reads

    def needs_column(self, column: str) -> bool:
        return any(requirement.column == column for requirement in self.requires)


def is_blank(text: str | None) -> bool:
    return not text or text.isspace()


def has_chunk_text(trace: Trace) -> bool:
    return not all(is_blank(chunk.content) for chunk in trace.chunks)


A_REQUEST = Requirement(lambda trace, _: not is_blank(trace.request), "No request was logged.", "request")
A_REPLY = Requirement(lambda trace, _: trace.has_reply, "No response was logged.")
CONTENT = Requirement(lambda trace, _: trace.tool_calls or not is_blank(trace.response), "The response is empty.")


def tool_evidence(trace: Trace) -> list[str]:
    """The tool results, less any that is the response itself, as from a "final answer" tool or an inner agent."""
    response = (trace.response or "").strip()
    if not response or all(result.strip() != response for result in trace.tool_results):
        return trace.tool_results
    bare_value = len(response.split(maxsplit=_LONGEST_BARE_VALUE)) <= _LONGEST_BARE_VALUE and len(response) < 40
    if bare_value and not any(response in call.arguments for call in trace.tool_calls):
        return trace.tool_results  # a tool said "42", and the reply passes it on
    return [result for result in trace.tool_results if result.strip() != response]


def steps_of(trace: Trace) -> list[str]:
    """The model, tool and retrieval spans in order, as text. Empty if they would hide its tool calls or chunks."""
    if not trace.trace:
        return []
    from monitor.traces.spans.stored import describe, spans_of

    steps, kinds = [], set()
    for span in sorted(spans_of(trace.trace), key=lambda span: span.start_ns):
        if (view := describe(span)).kind in _STEP_KINDS:
            kinds.add(view.kind)
            lines = {
                "input": None if view.kind == "llm" else view.input,  # a prompt repeats the steps before it
                "output": "\n".join(chunk.content for chunk in view.documents) or view.output,
                "error": span.error,
            }
            steps.append("\n".join([f"{view.kind}: {span.name}", *(f"{k}: {v}" for k, v in lines.items() if v)]))
    incomplete = (trace.tool_calls and "tool" not in kinds) or (trace.chunks and kinds == {"llm"})
    return [] if incomplete else steps
