"""The spans of one trace as a tree. Nothing here recurses, so no depth or cycle can break it."""

from dataclasses import dataclass
from datetime import timedelta

from monitor.traces.spans.conventions import read_step
from monitor.traces.spans.conventions.step import GenAiStep
from monitor.traces.spans.span import Span

# Steps that serve a request, and whose own input and output are not the request's.
SUPPORTING = frozenset(("retriever", "reranker", "embedding", "tool", "guardrail", "evaluator"))
ONE_REQUEST = timedelta(minutes=15)  # after a longer pause, an id alone does not show that a request goes on


@dataclass(slots=True, eq=False)
class Node:
    """A gen-AI span. Other spans are left out, and their children move up."""

    span: Span
    step: GenAiStep
    parent: "Node | None"
    supporting: bool  # it is a supporting step, or inside one
    children: int = 0


def has_root(spans: list[Span]) -> bool:
    """Whether the span that ends last has arrived.

    A span whose parent is in another process counts, as the caller may send its spans elsewhere or nowhere. But a
    service that only retrieved is serving another one, whose spans are worth waiting for.
    """
    whole = [span for span in spans if not span.fragment]
    if any(span.parent_id is None for span in whole):
        return True
    ids = {span.span_id for span in whole}
    orphans = [span for span in whole if span.parent_id not in ids]
    if any(span.attributes.get("nat.event_type") == "WORKFLOW_START" for span in orphans):
        return True
    if not orphans or not all(span.remote_parent for span in orphans):
        return False
    return any((step := read_step(span)) and step.kind not in SUPPORTING for span in whole)


def separate_traces(spans: list[Span]) -> list[list[Span]]:
    """Split spans that share a trace id where the id was used again: after a pause, by unrelated spans."""
    pause_ns = ONE_REQUEST.total_seconds() * 1e9
    timed = sorted((span for span in spans if span.start_ns), key=lambda span: span.start_ns)
    if not timed or timed[-1].start_ns - timed[0].start_ns <= pause_ns:
        return [spans]
    bursts: list[list[Span]] = []
    reached_ns = 0
    for span in timed:
        if not bursts or span.start_ns > reached_ns + pause_ns:
            bursts.append([])
        bursts[-1].append(span)
        reached_ns = max(reached_ns, span.start_ns, span.end_ns)
    traces: list[list[Span]] = []
    number_of: dict[int, int] = {}  # by the span object, since span ids may have been used again too
    latest_with: dict[str | None, int] = {}
    awaited: dict[str | None, int] = {}  # parents that start after their children, by another host's clock
    for burst in bursts:
        own = {span.span_id for span in burst if not span.fragment}
        outside = {span.span_id if span.fragment else span.parent_id for span in burst} - own - {None}
        kin = [latest_with[key] for key in outside if key in latest_with]
        kin += [awaited[key] for key in own if key in awaited]
        if not kin or any(latest_with.get(key) == max(kin) for key in own):
            kin = [len(traces)]
            traces.append([])
        number_of |= dict.fromkeys(map(id, burst), max(kin))
        latest_with |= dict.fromkeys(own, max(kin))
        awaited |= dict.fromkeys((key for key in outside if key not in latest_with), max(kin))
    for span in spans:
        traces[number_of.get(id(span), latest_with.get(span.span_id, -1))].append(span)
    return traces


def in_tree_order(spans: list[Span]) -> list[tuple[Span, int]]:
    """Each span with its depth, parents before their children. `spans` are distinct, and siblings keep their order."""
    ids = {span.span_id for span in spans}
    children: dict[str | None, list[Span]] = {}
    for span in spans:
        children.setdefault(span.parent_id if span.parent_id in ids else None, []).append(span)
    ordered: list[tuple[Span, int]] = []
    for start in children.get(None, []) + spans:  # what the roots do not reach hangs on a cycle
        stack = [(start, 0)]
        while stack:
            span, depth = stack.pop()
            if span.span_id in ids:
                ids.remove(span.span_id)
                ordered.append((span, depth))
                if below := children.get(span.span_id):
                    stack += [(child, depth + 1) for child in reversed(below)]
    return ordered


def gen_ai_nodes(spans: list[Span]) -> list[Node]:
    """The tree of the gen-AI spans, as a list with parents before their children."""
    nodes = []
    nearest: dict[str | None, Node | None] = {}
    for span, _ in in_tree_order(spans):
        node = parent = nearest.get(span.parent_id)
        if step := read_step(span):
            node = Node(span, step, parent, step.kind in SUPPORTING or (parent is not None and parent.supporting))
            nodes.append(node)
            if parent:
                parent.children += 1
                if step.kind == parent.step.kind == "llm":
                    step.model = step.model or parent.step.model
        nearest[span.span_id] = node
    return nodes


def innermost(chosen: list[Node]) -> list[Node]:
    """The chosen nodes that have no other chosen node below them."""
    above: set[Node] = set()
    for node in chosen:
        parent = node.parent
        while parent and parent not in above:
            above.add(parent)
            parent = parent.parent
    return [node for node in chosen if node not in above]


def without_twins(calls: list[Node]) -> list[Node]:
    """The calls in order of start, each once, although a framework and the SDK under it may both have traced it."""
    kept = []
    latest: dict[int | None, Node] = {}
    for node in sorted(calls, key=lambda node: node.span.start_ns):
        if usage := node.step.usage:
            earlier = latest.get(usage.input_tokens)
            if earlier and _are_one_call(earlier, node):
                continue
            latest[usage.input_tokens] = node
        kept.append(node)
    return kept


def _are_one_call(first: Node, second: Node) -> bool:
    """Whether two spans with as many input tokens record one call. Two libraries may agree on little else."""
    one, other = first.step, second.step
    if first.span.name == second.span.name or not (one.usage and other.usage):
        return False
    if one.model and other.model and one.model not in other.model and other.model not in one.model:
        return False
    same_output = one.usage.output_tokens == other.usage.output_tokens
    same_prompt = one.prompt[-1].text == other.prompt[-1].text if one.prompt and other.prompt else None
    if first.span.start_ns and second.span.end_ns <= first.span.end_ns:
        return same_output or same_prompt is None
    return same_output and bool(same_prompt)  # a framework's span for a stream can end before the SDK's begins


def outermost(chosen: list[Node], nodes: list[Node]) -> list[Node]:
    """The chosen nodes that have no other chosen node above them."""
    if len(chosen) < 2:
        return chosen
    covered = set(chosen)
    for node in nodes:
        if node.parent in covered:
            covered.add(node)
    return [node for node in chosen if node.parent not in covered]
