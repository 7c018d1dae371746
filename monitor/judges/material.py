"""What a judge is shown of a trace's tools and steps."""

from monitor.traces.model import Trace

_STEP_KINDS = ("llm", "tool", "retriever", "reranker")
_LONGEST_BARE_VALUE = 3  # words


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
    from monitor.traces.spans import describe, spans_of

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
