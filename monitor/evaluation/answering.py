"""Runs the app over the items, several at once. Whatever one call does, the others go on."""

import asyncio
import atexit
import inspect
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from monitor.config.base import parse_duration
from monitor.config.evaluation import EvaluationConfig
from monitor.errors import BadRowError, MonitorError
from monitor.evaluation.apps import App, Payload
from monitor.evaluation.call_threads import CallThreads
from monitor.evaluation.rows import row_reader
from monitor.evaluation.threads import following_threads
from monitor.process_wide import shared_change
from monitor.registry.items import Item
from monitor.traces.embedded import fill_from
from monitor.traces.jsontext import as_text
from monitor.traces.model import Trace
from monitor.traces.rows import RowReader
from monitor.traces.span import Span
from monitor.traces.spans import trace_from_spans
from monitor.tracing import Tracer
from monitor.tracing.active import captured
from monitor.tracing.attributes import failure
from monitor.tracing.values import plain

_PROGRESS_SECONDS = 0.1
_WIND_DOWN_SECONDS = 1.0  # an async app may block the loop, or ignore that it is cancelled
_loop_in_use = threading.Lock()


@dataclass(slots=True)
class _Call:
    value: Any = None
    error: str | None = None
    seconds: float = 0.0
    spans: list[Span] = field(default_factory=list)


def answer_all(app: App, items: Sequence[Item], config: EvaluationConfig, show: Callable[[str], None]) -> list[Item]:
    """The same items, each with the trace of this app's answer."""
    calls: dict[str, _Call] = {}
    waiting, seconds = iter(items), parse_duration(config.timeout).total_seconds()

    threads, finished = CallThreads(), threading.Event()

    async def work() -> None:
        for item in waiting:
            calls[item.id] = await asyncio.create_task(_call(app, item, seconds, threads))  # in its own context

    async def work_together() -> None:
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(config.concurrency, len(items))):
                    group.create_task(work())
        finally:
            finished.set()

    with following_threads(), _running_loop():
        running = asyncio.run_coroutine_threadsafe(work_together(), _loop(os.getpid()))
        try:
            while not finished.wait(_PROGRESS_SECONDS):
                show(f"{len(calls):,} of {len(items):,} answered")
            running.result()
        finally:
            running.cancel()
            finished.wait(_WIND_DOWN_SECONDS)
            threads.close()
    # Only now, so that this work is in no call's latency.
    reader = row_reader(config.prices)
    return [replace(item, trace=_trace_of(item, calls.pop(item.id), reader, config)) for item in items]


@cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """One for all evaluations, since an app's async client stays bound to the loop that it first ran on."""
    loop = asyncio.new_event_loop()

    @atexit.register
    def close() -> None:
        if os.getpid() == process and not loop.is_running():  # a fork shares its parent's selector
            loop.close()

    return loop


@shared_change
def _running_loop() -> Iterator[None]:
    loop, helpers = _loop(os.getpid()), ThreadPoolExecutor(thread_name_prefix="evaluation")

    def run() -> None:
        with _loop_in_use:
            loop.set_default_executor(helpers)
            loop.run_forever()
        helpers.shutdown(wait=False)

    thread = threading.Thread(target=run, name="evaluation", daemon=True)
    Context().run(thread.start)
    yield
    loop.call_soon_threadsafe(loop.stop)
    thread.join(_WIND_DOWN_SECONDS)


async def _call(app: App, item: Item, seconds: float, threads: CallThreads) -> _Call:
    call, deadline, started = _Call(), asyncio.timeout(seconds), time.perf_counter()
    with captured() as spans:
        try:
            with Tracer(name=app.name, input=item.question) as block:
                async with deadline:
                    call.value = await _answer(app, item, call, threads)
                block.set_parameters(call.value.body if isinstance(call.value, Payload) else call.value)
        except BaseException as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            call.seconds = time.perf_counter() - started
            call.error = str(error) if type(error) is MonitorError else failure(error, 0)[0]
            if deadline.expired():
                call.error = f"The app did not answer within {seconds:g} s."
    call.spans = list(spans)
    return call


async def _answer(app: App, item: Item, call: _Call, threads: CallThreads) -> Any:
    turns = [{"role": turn.role, "content": turn.content} for turn in item.earlier_turns]
    history = {"history": turns} if app.takes_history else {}

    def ask() -> Any:
        started = time.perf_counter()
        value = app.function(item.question, **history)
        value = _joined(list(value)) if isinstance(value, Iterator) else value
        call.seconds = time.perf_counter() - started
        return value

    value = ask() if inspect.iscoroutinefunction(app.function) else (await threads.run(ask)).result()
    started = time.perf_counter()
    if inspect.isawaitable(value):
        value = await value
    if isinstance(value, AsyncIterator):
        value = _joined([chunk async for chunk in value])
    call.seconds += time.perf_counter() - started
    return value


def _joined(chunks: list[Any]) -> Any:
    given = [chunk for chunk in chunks if chunk is not None]
    given = [as_text(b"".join(given))] if all(isinstance(chunk, bytes) for chunk in given) else given
    return "".join(given) if all(isinstance(chunk, str) for chunk in given) else given


def _trace_of(item: Item, call: _Call, reader: RowReader, config: EvaluationConfig) -> Trace:
    """What the app returned goes before what its spans say. Nothing is taken from the answer that the item had."""
    traced = trace_from_spans(call.spans, config.prices) or Trace()
    trace = Trace(error=call.error)
    if isinstance(call.value, str | bytes):
        trace.response = as_text(call.value)
    elif call.value is not None:
        body = call.value.body if isinstance(call.value, Payload) else plain(call.value)
        try:
            trace = reader.read({"request": {"question": item.question}, "response": body})
        except BadRowError as error:
            trace.error = f"The app's answer cannot be read: {error}."
        if isinstance(body, dict) and body.get("answer", True) in (None, ""):
            trace.response = None  # the rest of the mapping is no answer
        elif body == f"<{type(call.value).__name__} object>":
            trace = Trace(error=f"The app returned {body}, which holds no text.")
    failed = trace.error  # a step that failed on the way is no failure of the app
    if call.value is not None:
        traced.response = None
    if traced.input_tokens is not None:  # the spans saw every model call
        trace.input_tokens = trace.output_tokens = trace.cost_usd = None
    fill_from(trace, traced)
    # A judge would leave a blank answer out of the mean, so that a version could pass by saying nothing.
    only_calls_a_tool = trace.has_reply and trace.tool_calls and not isinstance(call.value, str)
    answered = (trace.response or "").strip() or only_calls_a_tool
    trace.error = failed or (None if answered else "The app returned no answer.")
    trace.request, trace.request_raw, trace.execution_time_ms = item.question, None, round(call.seconds * 1000)
    if all(turn.role == "system" for turn in trace.history):
        trace.history += item.earlier_turns
    return trace.storable()
