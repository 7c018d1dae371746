"""A block that stays open for a generator's life, and is the current one only while the generator runs."""

import weakref
from collections.abc import AsyncGenerator, Generator
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from opentelemetry import context

from monitor.tracing.attributes import Attributes
from monitor.tracing.block import Block
from monitor.tracing.problems import failed
from monitor.tracing.streams import Chunks


class Stream:
    """Enter it for each step of the generator. Each step may run in another thread or task."""

    def __init__(self, block: Block | None) -> None:
        self._block, self._chunks = block, Chunks()
        self._inside = block.scope() if block else None
        self._outside: context.Context | None = None
        self.started = False

    def __enter__(self) -> None:
        self.started = True
        if self._inside is not None:
            self._outside = context.get_current()
            context.attach(self._inside)

    def __exit__(self, *_: object) -> None:
        if self._outside is not None:
            self._inside = context.get_current()  # the generator may be within blocks of its own
            context.attach(self._outside)

    def note(self, chunk: Any) -> None:
        try:
            if self._block:
                self._chunks.add(chunk)
        except Exception as trouble:
            failed("record a value", trouble)

    def end(self, error: BaseException | None = None) -> None:
        if block := self._block:
            block.describe(self._output, block)
            block.end(error)
        self._block, self._inside, self._outside, self._chunks = None, None, None, Chunks()

    def _output(self, block: Block) -> Attributes:
        attributes, block.record.error = self._chunks.joined(block.kind)
        return attributes


def followed(generator: Generator[Any, Any, Any], stream: Stream) -> Generator[Any, Any, Any]:
    step: Any = generator.send
    given = None
    try:
        while True:
            try:
                with stream:
                    chunk = step(given)
            except StopIteration as stop:
                return stop.value
            stream.note(chunk)
            try:
                step, given = generator.send, (yield chunk)
            except GeneratorExit:
                with stream:
                    generator.close()
                raise
            except BaseException as thrown:
                step, given = generator.throw, thrown
    except BaseException as error:
        stream.end(error)
        raise
    finally:
        stream.end()


def async_follower(start: Any) -> Any:
    """An async generator function. `start` gets its arguments, and returns the generator to follow and its Stream.

    There is no `yield from` for these, so a decorator cannot delegate to a common generator as it does above.
    """

    async def follow(*arguments: Any, **options: Any) -> AsyncGenerator[Any, Any]:
        generator, stream = start(*arguments, **options)
        step, given = generator.asend, None
        try:
            while True:
                try:
                    with stream:
                        chunk = await step(given)
                except StopAsyncIteration:
                    return
                stream.note(chunk)
                try:
                    step, given = generator.asend, (yield chunk)
                except GeneratorExit:
                    with stream:
                        await generator.aclose()
                    raise
                except BaseException as thrown:
                    step, given = generator.athrow, thrown
        except BaseException as error:
            stream.end(error)
            raise
        finally:
            stream.end()

    return follow


_async_followed = async_follower(lambda generator, stream: (generator, stream))


def handed_over(result: Any, block: Block) -> Any:
    """If a function's result is a stream still to be read, one that ends the block when it ends. Otherwise None."""
    if type(result) in (GeneratorType, AsyncGeneratorType):
        stream = Stream(block)
        follower = (followed if type(result) is GeneratorType else _async_followed)(result, stream)
        weakref.finalize(follower, _end_if_unread, stream).atexit = False
        return follower
    if any(kind.__name__ == "StreamingResponse" for kind in type(result).__mro__):  # Starlette's
        body = getattr(result, "body_iterator", None)
        if type(body) is AsyncGeneratorType:
            result.body_iterator = handed_over(body, block)
            return result
    return None


def _end_if_unread(stream: Stream) -> None:
    """A generator that never started runs no `finally`."""
    if not stream.started:
        stream.end(GeneratorExit())
