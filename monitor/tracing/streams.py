"""The chunks that a generator yields, joined into the one output that they stand for."""

from collections import deque
from typing import Any

from monitor.traces.conversation import final_text
from monitor.traces.jsontext import as_dict, dicts_in, to_json
from monitor.traces.payloads import read_response
from monitor.traces.payloads.reply import CUT_SHORT, Reply
from monitor.tracing.attributes import DOCUMENTS_OF, Attributes, label, of_output, of_usage
from monitor.tracing.values import plain

_ROOM = 16_000_000  # characters: a provider spends hundreds on each token
_CHUNK_COST = 64
_LAST_KEPT = 16  # the end of a stream holds its token counts
_TEXT_KEYS = ("delta", "content", "text", "token", "response")


class Chunks:
    def __init__(self) -> None:
        self._first: list[Any] = []
        self._last: deque[Any] = deque(maxlen=_LAST_KEPT)
        self._count = self._size = 0

    def add(self, chunk: Any) -> None:
        if chunk is None:
            return
        if not isinstance(chunk, bytes) or len(chunk) > _ROOM:
            chunk = plain(chunk)
        self._count += 1
        if self._size < _ROOM:
            self._size += _CHUNK_COST + len(chunk if isinstance(chunk, str | bytes) else to_json(chunk))
            self._first.append(chunk)
        else:
            self._last.append(chunk)

    def joined(self, kind: str) -> tuple[Attributes, str | None]:
        """The span's attributes, and the error if the stream itself reported one."""
        chunks = [*self._first, *self._last]
        cut = f"[cut: {self._count - len(chunks):,} chunks]" if self._count > len(chunks) else ""
        if not chunks or kind in (*DOCUMENTS_OF, "EMBEDDING"):
            return of_output(kind, chunks or None), None
        text = _text(chunks, len(self._first), cut)
        reply = read_response(chunks if text is None else text)
        if reply is None:
            return of_output(kind, chunks if text is None else text), None
        attributes = of_output(kind, _said(reply, cut) or text or chunks) | of_usage(reply.usage)
        if reply.model:
            attributes["llm.model_name"] = label(reply.model)
        return attributes, None if reply.error == CUT_SHORT else reply.error


def _text(chunks: list[Any], cut_at: int, cut: str) -> str | None:
    if all(isinstance(chunk, bytes) for chunk in chunks):  # a character may straddle two chunks
        return b"".join([*chunks[:cut_at], cut.encode(), *chunks[cut_at:]]).decode(errors="replace")
    pieces = [chunk for chunk in chunks if isinstance(chunk, str)]
    if not pieces and not any(event.get("choices") or _is_providers(event) for event in dicts_in(chunks)):
        pieces = [piece for event in dicts_in(chunks) if (piece := _piece(event)) is not None]
    return "".join([*pieces[:cut_at], cut, *pieces[cut_at:]]) if pieces else None


def _is_providers(event: dict[str, Any]) -> bool:
    return str(event.get("type")).startswith(("message_start", "content_block_", "response."))


def _piece(event: dict[str, Any]) -> str | None:
    """The new text in a framework's chunk. A delta goes first, as beside it stands all the text so far."""
    places = (event, as_dict(event.get("message")))
    return next((text for place in places for key in _TEXT_KEYS if isinstance(text := place.get(key), str)), None)


def _said(reply: Reply, cut: str) -> Any:
    text = (final_text(reply.messages) or "") + cut
    calls = [{"name": call.name, "arguments": call.arguments} for said in reply.messages for call in said.calls or ()]
    return {"role": "assistant", "content": text, "tool_calls": calls} if calls else text
