"""Runs the app over the items, several at once, and traces each answer. A call that fails or hangs stops no other."""

import asyncio
import atexit
import inspect
import os
import subprocess
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from functools import cache, partial
from queue import SimpleQueue
from typing import Any

from opentelemetry.context import get_current

from monitor.common.process_state import shared_change
from monitor.config.base import parse_duration
from monitor.config.evaluation import EvaluationConfig
from monitor.errors import BadRowError, MonitorError
from monitor.evaluation.apps import App, Payload
from monitor.evaluation.rows import row_reader
from monitor.registry.items import Item
from monitor.traces.cells.jsontext import as_text
from monitor.traces.model import Trace
from monitor.traces.rows.exchange import fill_from
from monitor.traces.rows.reader import RowReader
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.span import Span
from monitor.tracing import Tracer, active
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


class _CallThreads:
    """Threads for a sync app's calls. Unlike with a ThreadPoolExecutor, one that hangs does not hold up the exit.

    A thread is added whenever none is idle, so a call never waits for another.
    """

    def __init__(self) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    async def run(self, function: Callable[[], Any]) -> Future[Any]:
        """Returns a finished future, since asyncio cannot pass on every exception: StopIteration is one."""
        outcome: Future[Any] = Future()
        loop, ended, context = asyncio.get_running_loop(), asyncio.Event(), copy_context()

        def call() -> None:
            try:
                # A call that timed out may start threads after its evaluation has ended.
                with following_threads():
                    value = context.run(function)
                outcome.set_result(value)
            except BaseException as error:
                outcome.set_exception(error)
            self._idle.release()
            loop.call_soon_threadsafe(ended.set)

        if not self._idle.acquire(blocking=False):
            Context().run(threading.Thread(target=self._serve, name="evaluation-call", daemon=True).start)
        self._calls.put(call)
        await ended.wait()
        return outcome

    def close(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while call := self._calls.get():
            call()
        self.close()  # for the next thread


def answer_all(app: App, items: Sequence[Item], config: EvaluationConfig, show: Callable[[str], None]) -> list[Item]:
    """The same items, each with the trace of this app's answer."""
    calls: dict[str, _Call] = {}
    waiting, seconds = iter(items), parse_duration(config.timeout).total_seconds()
    threads, finished = _CallThreads(), threading.Event()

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
            # Once Polars is imported, Ctrl-C does not wake a wait that has no timeout.
            while wait([running], _PROGRESS_SECONDS).not_done:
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
    """The event loop of all this process's evaluations, since an app's async client stays bound to its first loop."""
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


async def _call(app: App, item: Item, seconds: float, threads: _CallThreads) -> _Call:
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


async def _answer(app: App, item: Item, call: _Call, threads: _CallThreads) -> Any:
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
    """The trace of one call. What the app returned overrides its spans, and the item's earlier answer is not used."""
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


def _in_capture() -> bool:
    return active.capture_in(get_current()) is not None


@shared_change
def following_threads() -> Iterator[None]:
    """Keeps an evaluation's capture of spans with the work that its app hands to other threads.

    A new thread starts with no context, so its spans would be missing from the item's trace and pass for live traffic.
    Work that does not come from an evaluation is left as it is, since the same process may be serving real requests.
    """
    plain_start, plain_submit = threading.Thread.start, ThreadPoolExecutor.submit
    plain_popen = subprocess.Popen.__init__

    def start(thread: threading.Thread) -> None:
        if _in_capture():
            vars(thread)["run"] = partial(copy_context().run, thread.run)
        plain_start(thread)

    def submit(pool: ThreadPoolExecutor, work: Callable[..., Any], /, *values: Any, **named: Any) -> Future[Any]:
        if not _in_capture():
            return plain_submit(pool, work, *values, **named)
        # The pool's own thread is started outside the capture, as it may serve real requests later.
        return Context().run(plain_submit, pool, partial(copy_context().run, work, *values, **named))

    def popen(*values: Any, **named: Any) -> None:
        if _in_capture():  # a child cannot hand its spans back, so it makes none
            given = named.get("env")
            named["env"] = {**(os.environ if given is None else given), "MONITOR_TRACING": "off"}
        plain_popen(*values, **named)

    replacements: list[tuple[type, str, object, object]] = [
        (threading.Thread, "start", plain_start, start),
        (ThreadPoolExecutor, "submit", plain_submit, submit),
        (subprocess.Popen, "__init__", plain_popen, popen),
    ]
    for owner, name, _, ours in replacements:
        setattr(owner, name, ours)
    yield
    for owner, name, original, ours in replacements:
        if vars(owner)[name] is ours:  # or else the app has wrapped it since, and its wrapper must stay
            setattr(owner, name, original)
