"""How libraries name a span's attributes. A new convention is one file, and one entry in `_CONVENTIONS`."""

from monitor.traces.cells.jsontext import as_dict, decoded
from monitor.traces.cells.pyrepr import is_repr, structured
from monitor.traces.cells.values import read_label
from monitor.traces.payloads import read_request, read_response
from monitor.traces.payloads.documents import read_documents
from monitor.traces.spans.conventions import genai, mlflow, nat, openinference
from monitor.traces.spans.conventions.step import GenAiStep
from monitor.traces.spans.span import Span

_CONVENTIONS = (nat.read_step, mlflow.read_step, openinference.read_step, genai.read_step)


def read_step(span: Span) -> GenAiStep | None:
    """What a span says, by the first convention that finds text in it. None unless it is a gen-AI span."""
    step = None
    for read in _CONVENTIONS:
        if found := read(span):
            if found.input or found.output or found.prompt or found.completion or found.documents:
                found.usage = found.usage or (step.usage if step else None)
                step = found
                break
            step = step or found
    if step and step.kind == "llm":
        _add_payloads(step)
    elif step and step.kind in ("retriever", "reranker") and not step.documents:
        output = structured(step.output)
        step.documents = [] if is_repr(output) else [c for c in read_documents(output) if not is_repr(c.content)]
    return step


def _add_payloads(step: GenAiStep) -> None:
    """Fill a model call's gaps from its input and output, which are often the API's own request and response."""
    if not (step.prompt and step.model):
        request = decoded(step.input)
        step.prompt = step.prompt or [message for message in read_request(request) if not is_repr(message.text)]
        step.model = step.model or read_label(as_dict(request).get("model"))
    if not (step.completion and step.usage) and (reply := read_response(decoded(step.output))):
        step.completion = step.completion or reply.messages
        step.usage = step.usage or reply.usage
        step.model = reply.model or step.model
