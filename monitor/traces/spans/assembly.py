"""All the spans of one trace id, read as one Trace."""

from types import MappingProxyType

from monitor.traces.cells.jsontext import as_text, first_of, to_json
from monitor.traces.cells.values import read_cost, read_count, read_id, read_label, read_status
from monitor.traces.model import Trace
from monitor.traces.payloads.conversation import final_text, history_of, latest_question
from monitor.traces.payloads.messages import Message
from monitor.traces.spans.contents import add_evidence, answered_in, asked_in, failure_in
from monitor.traces.spans.span import Span, merged, time_of
from monitor.traces.spans.tree import Node, gen_ai_nodes, has_root, innermost, without_twins
from monitor.traces.usage import Prices, Usage, add_usage

SESSION_KEYS = (
    "session.id",
    "gen_ai.conversation.id",
    "nat.conversation.id",
    "traceloop.association.properties.session_id",
)
_STATED = {
    "model": read_label,
    "execution_time_ms": read_count,
    "input_tokens": read_count,
    "output_tokens": read_count,
    "cost_usd": read_cost,
}
_HTTP_STATUS = ("http.response.status_code", "http.status_code")


def trace_from_spans(spans: list[Span], prices: Prices = MappingProxyType({})) -> Trace | None:
    """The Trace of spans that come in any order, perhaps twice. None if none of them is a gen-AI span."""
    spans = merged(spans)
    trace = assemble(spans, prices)
    if trace:
        trace.trace = to_json(spans)
    return trace and trace.storable()


def assemble(spans: list[Span], prices: Prices) -> Trace | None:
    """The Trace of spans that are already merged, without their JSON text."""
    nodes = gen_ai_nodes(spans)
    if not nodes:
        return None
    whole = [span for span in spans if not span.fragment] or spans
    ids = {span.span_id for span in whole}
    root = next((span for span in whole if span.parent_id is None), None)
    root = root or next((span for span in whole if span.remote_parent and span.parent_id not in ids), None)
    trace = Trace(spans[0].trace_id or None, span_count=len(whole))
    _add_labels(trace, whole, root)

    main = [node for node in nodes if not node.supporting]
    models = [node for node in main if node.step.kind == "llm"]
    calls = without_twins(innermost([n for n in models if n.step.prompt or n.step.completion]) or innermost(models))
    outer = [node for node in main if node.parent is None and node.step.kind != "llm"]
    last = max(outer or [node for node in main if node.parent is None] or nodes[:1], key=_end)

    trace.error = (root.error if root else None) or last.span.error or trace.error
    if not trace.error and nodes[0].step.unrooted_error and not has_root(spans):
        trace.error = nodes[0].step.unrooted_error
    _add_request(trace, _with_wrapped(outer[0], main) if outer else [], calls, main or nodes)
    answered = _add_response(trace, _with_wrapped(last, main) if outer else [], calls, models)
    add_evidence(trace, nodes, calls, answered)
    _add_model_calls(trace, nodes, calls, prices)
    if root:
        _add_stated(trace, root)
    return trace


def _add_stated(trace: Trace, root: Span) -> None:
    """Take what the application told our Tracer about the whole request over what its spans add up to."""
    for name, read in _STATED.items():
        if (cell := root.attributes.get(f"monitor.{name}")) is not None and (value := read(cell)) is not None:
            setattr(trace, name, value)


def _add_labels(trace: Trace, spans: list[Span], root: Span | None) -> None:
    start = root.start_ns if root else spans[0].start_ns
    end = root.end_ns if root else max(span.end_ns for span in spans)
    if start:
        trace.timestamp = time_of(start)
        trace.execution_time_ms = round((end - start) / 1e6) if end >= start else None
    if root:
        trace.status_code, trace.error = read_status(first_of(root.attributes, _HTTP_STATUS))
    for span in spans:
        if not trace.app_version:
            version = span.attributes.get("service.version") or span.resource.get("service.version")
            trace.app_version = read_label(version)
        if not trace.session_id:
            session = first_of(span.attributes, SESSION_KEYS) or span.resource.get("session.id")
            trace.session_id = None if session in (None, "unknown") else read_id(session)


def _with_wrapped(node: Node, main: list[Node]) -> list[Node]:
    """The node and, for as long as it merely wraps one other step, that step."""
    line = [node]
    for below in main:
        if below.parent is line[-1] and line[-1].children == 1 and below.step.kind != "llm":
            line.append(below)
    return line


def _question(messages: list[Message]) -> str:
    return messages[latest_question(messages)].text if messages else ""


def _add_request(trace: Trace, line: list[Node], calls: list[Node], others: list[Node]) -> None:
    prompts = [(call, asked) for call in calls if (asked := asked_in(call.step))]
    # A ReAct agent sends each tool result as a user message.
    prompts = [pair for pair in prompts if not _question(pair[1]).startswith("Observation:")] or prompts
    found = next(((node, asked) for node in line if (asked := asked_in(node.step))), None)
    if not found and prompts:
        # An agent starts from the user's words. Of bare calls, the last one's question is the one that was answered.
        found = prompts[0] if line else prompts[-1]
    found = found or next(((node, asked) for node in others if (asked := asked_in(node.step))), None)
    if not found:
        trace.request = trace.request_raw = (as_text(line[0].step.input) or None) if line else None
        return
    node, asked = found
    trace.request = _question(asked) or None
    trace.request_raw = as_text(node.step.input) or trace.request
    trace.history = history_of(asked)
    if prompts and not any(turn.role == "system" for turn in trace.history):
        sent = next((asked for _, asked in reversed(prompts) if _question(asked) == trace.request), prompts[-1][1])
        if sent is not asked:
            trace.history[:0] = [turn for turn in history_of(sent) if turn.role == "system" or not trace.history]


def _add_response(trace: Trace, line: list[Node], calls: list[Node], models: list[Node]) -> list[Message]:
    last_call = max(calls, key=_end, default=None)
    said = final_text(answered_in(last_call.step)) if last_call else None
    answered: list[Message] = []
    for node in line[:1] if trace.error else line:
        if answered := answered_in(node.step, said):
            break
    trace.response = final_text(answered)
    if trace.error and line:
        if answered and (answered[-1].calls or answered[-1].results):
            trace.response = None  # what the agent said on its way is no answer
    elif trace.response is None:
        # With no answer from the app, the steps that should have given one decide. A failed call may hold no text.
        ends = [*line, last_call, max(innermost(models), key=_end, default=None)]
        failures = (node.span.error or failure_in(node.step) for node in ends if node)
        trace.error = trace.error or next(filter(None, failures), None)
        trace.response = None if trace.error and last_call and not last_call.span.error and line else said
    return answered


def _end(node: Node) -> int:
    return node.span.end_ns


def _add_model_calls(trace: Trace, nodes: list[Node], calls: list[Node], prices: Prices) -> None:
    generative = [node for node in nodes if node.step.kind not in ("embedding", "reranker")]
    trace.model = next((node.step.model for node in [*reversed(calls), *generative] if node.step.model), None)
    usages: list[Usage] = []
    # A span that reports usage around others that do is a wrapper or a total.
    for node in without_twins(innermost([node for node in generative if node.step.usage])):
        if usage := node.step.usage:
            usage.model = node.step.model or trace.model
            usages.append(usage)
    add_usage(trace, usages, prices)
