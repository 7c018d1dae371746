"""The chunks, tool calls and tool results among a trace's spans."""

from monitor.traces.conversation import add_tool_results, distinct, prompt_documents, this_turn, tool_results_of
from monitor.traces.jsontext import as_text
from monitor.traces.messages import Message, ToolResult
from monitor.traces.model import Chunk, ToolCall, Trace
from monitor.traces.span_text import answered_in, asked_in
from monitor.traces.tree import Node, outermost


def add_evidence(trace: Trace, nodes: list[Node], calls: list[Node], answered: list[Message]) -> None:
    """`calls` are the model calls that worked on the answer, and `answered` is the outermost span's output."""
    trace.chunks = _retrieved(nodes)
    retrieved = bool(trace.chunks)
    tools = [node for node in nodes if node.step.kind == "tool" and not _repeats_parent(node)]
    results = [ToolResult(_name(node), node.step.output) for node in tools if node.step.output is not None]
    turns = [answered, *(this_turn(call.step.prompt or []) + (call.step.completion or []) for call in calls[-1:])]
    if not results:
        if not any(message.results for turn in turns for message in turn):
            turns.append(_graph_state(nodes))
        results = max((tool_results_of(turn) for turn in turns), key=len)
    if results:
        add_tool_results(trace, results)

    # Each of these may have lost calls, and none invents any.
    turns.append([message for call in calls for message in call.step.completion or ()])
    requested = [[made for message in turn for made in message.calls or ()] for turn in reversed(turns)]
    trace.tool_calls = max(*requested, [ToolCall(_name(node), as_text(node.step.input)) for node in tools], key=len)

    for call in () if retrieved else reversed(calls):
        if pasted := prompt_documents(asked_in(call.step)):
            trace.chunks = distinct(pasted + trace.chunks)
            break


def _retrieved(nodes: list[Node]) -> list[Chunk]:
    holders = [node for node in nodes if node.step.documents]
    retrievers = [node for node in holders if node.step.kind != "reranker"] or holders
    return distinct([chunk for node in outermost(retrievers, nodes) for chunk in node.step.documents or ()])


def _name(tool: Node) -> str:
    return tool.step.tool or tool.span.name


def _repeats_parent(tool: Node) -> bool:
    return tool.parent is not None and tool.parent.step.kind == "tool" and _name(tool.parent) == _name(tool)


def _graph_state(nodes: list[Node]) -> list[Message]:
    """A graph's final state may be the only place left that holds its tool results."""
    for node in nodes:
        output = node.step.output
        if node.step.kind != "llm" and isinstance(output, str) and "tool_call_id" in output:
            return answered_in(node.step)
    return []
