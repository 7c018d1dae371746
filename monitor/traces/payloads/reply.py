"""What a response payload holds, whichever API it came from."""

from dataclasses import dataclass
from typing import Any

from monitor.traces.cells.values import read_error, read_label
from monitor.traces.model import Chunk
from monitor.traces.payloads.messages import Message
from monitor.traces.usage import Usage, read_usage

CUT_SHORT = "the stream ended before the reply was complete"

Body = dict[Any, Any]


@dataclass(slots=True)
class ParsedResponse:
    messages: list[Message]
    error: str | None = None
    model: str | None = None
    usage: Usage | None = None
    id: Any = None
    created: Any = None
    documents: list[Chunk] | None = None


def reply_of(body: Body, messages: list[Message]) -> ParsedResponse:
    """These messages, with the body's model, error, usage, id and time, which all the APIs name alike."""
    model = read_label(body.get("model"))
    error = read_error(body["error"]) if body.get("error") else None
    created = body.get("created") or body.get("created_at")
    return ParsedResponse(messages, error, model, read_usage(body.get("usage"), model), body.get("id"), created)
