"""Tracing of generators: the span lasts until the stream ends, and the chunks are joined into its output."""

import weakref
from collections import deque
from collections.abc import AsyncGenerator, Generator
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from opentelemetry import context

from monitor.traces.cells.jsontext import as_dict, dicts_in, to_json
from monitor.traces.payloads import read_response
from monitor.traces.payloads.conversation import final_text
from monitor.traces.payloads.reply import CUT_SHORT, ParsedResponse
from monitor.tracing.attributes import DOCUMENTS_OF, Attributes, label, of_output, of_usage
from monitor.tracing.diagnostics import failed
from monitor.tracing.step import Step
from monitor.tracing.values import plain

_ROOM = 16_000_000  # characters: a provider spends hundreds on each token
_CHUNK_COST = 64
_LAST_KEPT = 16  # the end of a stream holds its token counts
_TEXT_KEYS = ("delta", "content", "text", "token", "response")


class Chunks:
    """What a stream has yielded: its first chunks up to a size limit, and its last few."""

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
        attributes = of_output(kind, _reply_output(reply, cut) or text or chunks) | of_usage(reply.usage)
        if reply.model:
            attributes["llm.model_name"] = label(reply.model)
        return attributes, None if reply.error == CUT_SHORT else reply.error


def _text(chunks: list[Any], cut_at: int, cut: str) -> str | None:
    if all(isinstance(chunk, bytes) for chunk in chunks):  # a character may straddle two chunks
        return b"".join([*chunks[:cut_at], cut.encode(), *chunks[cut_at:]]).decode(errors="replace")
    pieces = [chunk for chunk in chunks if isinstance(chunk, str)]
    if not pieces and not any(event.get("choices") or _is_provider_event(event) for event in dicts_in(chunks)):
        pieces = [piece for event in dicts_in(chunks) if (piece := _piece(event)) is not None]
    return "".join([*pieces[:cut_at], cut, *pieces[cut_at:]]) if pieces else None


def _is_provider_event(event: dict[str, Any]) -> bool:
    return str(event.get("type")).startswith(("message_start", "content_block_", "response."))


def _piece(event: dict[str, Any]) -> str | None:
    """The new text in a framework's chunk. `delta` goes first, since other keys may hold all the text so far."""
    holders = (event, as_dict(event.get("message")))
    return next((text for holder in holders for key in _TEXT_KEYS if isinstance(text := holder.get(key), str)), None)


def _reply_output(reply: ParsedResponse, cut: str) -> Any:
    text = (final_text(reply.messages) or "") + cut
    calls = [{"name": call.name, "arguments": call.arguments} for said in reply.messages for call in said.calls or ()]
    return {"role": "assistant", "content": text, "tool_calls": calls} if calls else text


class StreamStep:
    """A generator's step. Enter it each time the generator is resumed, which may be in another thread or task."""

    def __init__(self, step: Step | None) -> None:
        self._step, self._chunks = step, Chunks()
        self._inside = step.scope() if step else None
        self._outside: context.Context | None = None
        self.started = False

    def __enter__(self) -> None:
        self.started = True
        if self._inside is not None:
            self._outside = context.get_current()
            context.attach(self._inside)

    def __exit__(self, *_: object) -> None:
        if self._outside is not None:
            self._inside = context.get_current()  # the generator may be within steps of its own
            context.attach(self._outside)

    def add_chunk(self, chunk: Any) -> None:
        try:
            if self._step:
                self._chunks.add(chunk)
        except Exception as fault:
            failed("record a value", fault)

    def end(self, error: BaseException | None = None) -> None:
        if step := self._step:
            step.describe(self._output, step)
            step.end(error)
        self._step, self._inside, self._outside, self._chunks = None, None, None, Chunks()

    def _output(self, step: Step) -> Attributes:
        attributes, step.record.error = self._chunks.joined(step.kind)
        return attributes


def traced_generator(generator: Generator[Any, Any, Any], stream: StreamStep) -> Generator[Any, Any, Any]:
    advance: Any = generator.send
    given = None
    try:
        while True:
            try:
                with stream:
                    chunk = advance(given)
            except StopIteration as stop:
                return stop.value
            stream.add_chunk(chunk)
            try:
                advance, given = generator.send, (yield chunk)
            except GeneratorExit:
                with stream:
                    generator.close()
                raise
            except BaseException as thrown:
                advance, given = generator.throw, thrown
    except BaseException as error:
        stream.end(error)
        raise
    finally:
        stream.end()


def async_generator_wrapper(start: Any) -> Any:
    """An async generator function. `start` gets its arguments, and returns the generator to trace and its step.

    There is no `yield from` for these, so a decorator cannot delegate to a common generator as it does above.
    """

    async def follow(*arguments: Any, **options: Any) -> AsyncGenerator[Any, Any]:
        generator, stream = start(*arguments, **options)
        advance, given = generator.asend, None
        try:
            while True:
                try:
                    with stream:
                        chunk = await advance(given)
                except StopAsyncIteration:
                    return
                stream.add_chunk(chunk)
                try:
                    advance, given = generator.asend, (yield chunk)
                except GeneratorExit:
                    with stream:
                        await generator.aclose()
                    raise
                except BaseException as thrown:
                    advance, given = generator.athrow, thrown
        except BaseException as error:
            stream.end(error)
            raise
        finally:
            stream.end()

    return follow


_traced_async_generator = async_generator_wrapper(lambda generator, stream: (generator, stream))


def traced_stream(result: Any, step: Step) -> Any:
    """If a function returned a stream, a wrapper of it that ends the step when the stream ends. Otherwise None."""
    if type(result) in (GeneratorType, AsyncGeneratorType):
        stream = StreamStep(step)
        traced = (traced_generator if type(result) is GeneratorType else _traced_async_generator)(result, stream)
        weakref.finalize(traced, _end_if_unread, stream).atexit = False
        return traced
    if any(kind.__name__ == "StreamingResponse" for kind in type(result).__mro__):  # Starlette's
        body = getattr(result, "body_iterator", None)
        if type(body) is AsyncGeneratorType:
            result.body_iterator = traced_stream(body, step)
            return result
    return None


def _end_if_unread(stream: StreamStep) -> None:
    """A generator that never started runs no `finally`."""
    if not stream.started:
        stream.end(GeneratorExit())
