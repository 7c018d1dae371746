"""The Tracer: a `with` block that records one step."""

import sys
from types import TracebackType
from typing import Any, Self, Unpack

from opentelemetry import context

from monitor.tracing import places
from monitor.tracing.attributes import label, of_metadata, of_output, of_value
from monitor.tracing.block import Block, enter
from monitor.tracing.kinds import EmbeddingMetadata, LlmMetadata, TraceType, kind_of
from monitor.tracing.tracking import Details, track_request


class Tracer:
    """Blocks nest, and the outermost is a request. An exception that leaves a block marks it as failed."""

    def __init__(self, trace_type: TraceType | str = TraceType.CHAIN, *, name: str | None = None, input: Any = None):
        type_name = str(trace_type) if isinstance(trace_type, TraceType) else label(trace_type)
        self._name, self._kind = type_name if name is None else label(name), kind_of(type_name)
        self._input = input
        self._caller = sys._getframe(1).f_code
        # Judges read a tool's name, and the function around the block is the best one at hand.
        self._tool = (self._name if name else self._caller.co_name) if self._kind == "TOOL" else None
        self._latest: Block | None = None
        self._identity = object()  # blocks hold this and not the Tracer, which would make a cycle

    def __enter__(self) -> Self:
        if block := enter(self._name, self._kind, self._caller):
            block.owner = self._identity
            if self._tool:
                block.record.attributes["tool.name"] = self._tool
            if self._input is not None:
                block.describe(of_value, "input", self._input)
        self._latest = block
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if block := self._block():
            block.leave(error)
            block.end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def set_parameters(self, output: Any = None, metadata: LlmMetadata | EmbeddingMetadata | None = None) -> None:
        """What the step returned. A retriever's output is the context that the answer is judged against."""
        if block := self._block():
            block.describe(of_output, self._kind, output)
            if metadata is not None:
                block.describe(of_metadata, metadata)

    def track(
        self,
        event_name: str | None = None,
        model: str | None = None,
        input: Any = None,
        response: Any = None,
        retrieval_context: Any = None,
        **details: Unpack[Details],
    ) -> str:
        """Describe the request that this block is part of, and return its id. The block may have just ended."""
        block = self._block()
        if block and block.record.parent_id and "input.value" not in block.record.attributes:
            block.describe(of_value, "input", input)
        request = block.place.request if block else None
        return track_request(request, event_name, model, input, response, retrieval_context, details)

    def _block(self) -> Block | None:
        """One Tracer may be entered by several threads or tasks at once, or within itself."""
        block = places.block_in(context.get_current())
        while block and not (block.owner is self._identity and block.place.is_open):
            block = block.outer
        return block or self._latest
