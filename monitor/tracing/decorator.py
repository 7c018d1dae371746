"""`@trace`, which records each call of a function as a step, and `carry`, which takes a request to another thread."""

import inspect
from collections.abc import Callable, Collection, Generator
from contextvars import copy_context
from functools import wraps
from types import CodeType, CoroutineType
from typing import Any, TypeVar, cast, overload

from monitor.errors import ConfigError
from monitor.tracing.attributes import Attributes, TraceType, kind_of, label, of_output, of_value
from monitor.tracing.step import Step, begin, enter
from monitor.tracing.streams import StreamStep, async_generator_wrapper, traced_generator, traced_stream
from monitor.tracing.values import HIDDEN, is_secret

Function = TypeVar("Function", bound=Callable[..., Any])
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


@overload
def trace(trace_type: Function, /) -> Function: ...
@overload
def trace(
    trace_type: TraceType | str = ..., *, name: str | None = None, hide: Collection[str] = ()
) -> Callable[[Function], Function]: ...
def trace(trace_type: Any = TraceType.CHAIN, *, name: str | None = None, hide: Collection[str] = ()) -> Any:
    """Record a function, coroutine or generator, with its arguments and result, except the arguments in `hide`."""
    if callable(trace_type) or isinstance(trace_type, classmethod):
        return _traced(trace_type, "CHAIN", name, hide)
    return lambda function: _traced(function, kind_of(label(trace_type)), name, hide)


def carry(function: Function) -> Function:
    """Wrap a function so that it stays in this request on another thread: `pool.map(carry(search), queries)`."""
    here = copy_context()

    @wraps(function)
    def carried(*arguments: Any, **options: Any) -> Any:
        return here.copy().run(function, *arguments, **options)

    return cast(Function, carried)


class _TracedFunction:
    """A decorated function's span name and kind, and how its arguments become the span's input."""

    def __init__(self, function: Any, kind: str, name: str | None, hide: Collection[str]) -> None:
        self._kind, self._name = kind, label(name or getattr(function, "__name__", type(function).__name__))
        self._code: CodeType | None = getattr(inspect.unwrap(function), "__code__", None)
        self._hidden = {hide} if isinstance(hide, str) else set(hide)
        try:
            parameters = inspect.signature(function).parameters
        except ValueError:  # a built-in
            parameters = inspect.signature(lambda *args, **kwargs: None).parameters
        self._names = [each.name for each in parameters.values() if each.kind in _POSITIONAL]
        self._skipped = int(self._names[:1] in (["self"], ["cls"]))
        self._rest = next((each.name for each in parameters.values() if each.kind is each.VAR_POSITIONAL), "args")
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        if not takes_any and (unknown := self._hidden - parameters.keys()):
            raise ConfigError(f"{self._name} has no argument {min(unknown)!r} to hide.")

    def start(self, how: Callable[..., Step | None], arguments: Any, options: Any) -> Step | None:
        if step := how(self._name, self._kind, self._code):
            step.describe(self._input, arguments, options)
        return step

    def _input(self, arguments: tuple[Any, ...], options: dict[str, Any]) -> Attributes:
        named = dict(zip(self._names[self._skipped :], arguments[self._skipped :], strict=False)) | options
        if rest := arguments[len(self._names) :]:
            named[self._rest] = rest
        for name in self._hidden & named.keys():
            named[name] = HIDDEN
        if len(named) == 1:
            [(name, value)] = named.items()
            if type(value) is str and not is_secret(name) and self._kind != "TOOL":  # a tool's arguments have names
                return of_value("input", value)
        return of_value("input", named or None, open_objects=False)


def _traced(function: Any, kind: str, name: str | None, hide: Collection[str]) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_traced(function.__func__, kind, name, hide))
    if inspect.isclass(function) or not callable(function):
        raise ConfigError(f"@trace goes on a function or a method, not on {function!r:.60}.")
    traced = _TracedFunction(function, kind, name, hide)

    def call(*arguments: Any, **options: Any) -> Any:
        if (step := traced.start(enter, arguments, options)) is None:
            return function(*arguments, **options)
        try:
            result = function(*arguments, **options)
        except BaseException as error:
            _failed(step, error)
            raise
        if type(result) is CoroutineType:  # an async function under another decorator
            step.leave()
            return _resumed(step, result)
        return _returned(step, result)

    async def await_call(*arguments: Any, **options: Any) -> Any:
        if (step := traced.start(enter, arguments, options)) is None:
            return await function(*arguments, **options)
        return await _awaited(step, lambda: function(*arguments, **options))

    def start_stream(*arguments: Any, **options: Any) -> tuple[Any, StreamStep]:
        return function(*arguments, **options), StreamStep(traced.start(begin, arguments, options))

    def generate(*arguments: Any, **options: Any) -> Generator[Any, Any, Any]:
        return (yield from traced_generator(*start_stream(*arguments, **options)))

    # Frameworks look at a function's kind to decide how to call it.
    if inspect.isasyncgenfunction(function):
        return wraps(function)(async_generator_wrapper(start_stream))
    if inspect.isgeneratorfunction(function):
        return wraps(function)(generate)
    return wraps(function)(await_call if inspect.iscoroutinefunction(function) else call)


async def _awaited(step: Step, start: Callable[[], Any]) -> Any:
    try:
        result = await start()
    except BaseException as error:
        _failed(step, error)
        raise
    return _returned(step, result)


async def _resumed(step: Step, coroutine: Any) -> Any:
    step.enter()
    return await _awaited(step, lambda: coroutine)


def _failed(step: Step, error: BaseException) -> None:
    step.leave(error)
    step.end(error)


def _returned(step: Step, result: Any) -> Any:
    step.leave()
    if type(result) is not str and (stream := traced_stream(result, step)) is not None:
        return stream
    step.describe(of_output, step.kind, result)
    step.end()
    return result
