"""One request to an app, whatever format it was logged in."""

from dataclasses import dataclass, field, fields
from datetime import UTC, datetime

import orjson

from monitor.traces.cells.jsontext import clean


@dataclass(slots=True)
class Chunk:
    content: str
    doc_uri: str | None = None


@dataclass(slots=True)
class Turn:
    role: str  # system, user, assistant or tool
    content: str


@dataclass(slots=True)
class ToolCall:
    name: str
    arguments: str


@dataclass(slots=True)
class Trace:
    request_id: str | None = None
    timestamp: datetime | None = None  # in UTC
    request: str | None = None  # the latest user message
    response: str | None = None
    request_raw: str | None = None
    trace: str | None = None  # the spans, as JSON text
    history: list[Turn] = field(default_factory=list)  # the system prompt and the turns before `request`
    tool_calls: list[ToolCall] = field(default_factory=list)  # made in answer to `request`
    chunks: list[Chunk] = field(default_factory=list)  # retrieved documents, else documents in the prompt
    tool_results: list[str] = field(default_factory=list)  # evidence for groundedness, but not retrieval
    status_code: int | None = None
    execution_time_ms: int | None = None
    error: str | None = None  # set whenever the request failed
    app_version: str | None = None
    session_id: str | None = None
    model: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    span_count: int | None = None

    @classmethod
    def from_json(cls, text: bytes) -> "Trace":
        """The reverse of `orjson.dumps`."""
        trace = cls(**(cells := orjson.loads(text)))
        trace.timestamp = cells["timestamp"] and datetime.fromisoformat(cells["timestamp"]).astimezone(UTC)
        trace.history = [Turn(**turn) for turn in cells["history"]]
        trace.tool_calls = [ToolCall(**call) for call in cells["tool_calls"]]
        trace.chunks = [Chunk(**chunk) for chunk in cells["chunks"]]
        return trace

    @property
    def has_reply(self) -> bool:
        return self.response is not None or bool(self.tool_calls)

    @property
    def evidence(self) -> list[str]:
        """The text that the response should rest on."""
        return [chunk.content for chunk in self.chunks] + self.tool_results

    def storable(self) -> "Trace":
        """This trace, with any lone surrogate replaced: Arrow and UTF-8 cannot hold one."""
        texts = [self.request_id, self.request, self.response, self.request_raw, self.trace, self.error]
        texts += (self.app_version, self.session_id, self.model, *self.tool_results)
        for chunk in self.chunks:
            texts += (chunk.content, chunk.doc_uri)
        for turn in self.history:
            texts.append(turn.content)
        for call in self.tool_calls:
            texts += (call.name, call.arguments)
        for text in texts:
            if text and not text.isascii() and clean(text) is not text:
                self._replace_surrogates()
                break
        return self

    def _replace_surrogates(self) -> None:
        self.tool_results = [clean(text) for text in self.tool_results]
        parts: list[Trace | Chunk | Turn | ToolCall] = [self, *self.chunks, *self.history, *self.tool_calls]
        for part in parts:
            for slot in fields(part):
                if isinstance(value := getattr(part, slot.name), str):
                    setattr(part, slot.name, clean(value))
