"""The event name of a request that failed before its `track`, so that the error counts under the right endpoint.

A handler is the code that opened a request's outermost step.
"""

import ast
import inspect
from functools import lru_cache
from textwrap import dedent
from types import CodeType


class EventNames:
    def __init__(self) -> None:
        self._given: dict[CodeType, str | None] = {}  # None for a handler that gives several

    def note(self, handler: CodeType, name: str) -> None:
        if self._given.setdefault(handler, name) != name:
            self._given[handler] = None

    def usual(self, handler: CodeType) -> str | None:
        """The one name that its other requests had. If all have failed, as after a bad deploy, the one in its code."""
        return self._given[handler] if handler in self._given else _written_in(handler)


@lru_cache(maxsize=256)
def _written_in(handler: CodeType) -> str | None:
    try:
        nodes = ast.walk(ast.parse(dedent(inspect.getsource(handler))))
    except (OSError, SyntaxError):
        return None
    constants = getattr(inspect.getmodule(handler), "__dict__", {})
    names: set[str | None] = set()
    for call in nodes:
        if isinstance(call, ast.Call) and ast.unparse(call.func).rpartition(".")[2] == "track":
            for given in [*call.args[:1], *(each.value for each in call.keywords if each.arg == "event_name")]:
                name: object = given.value if isinstance(given, ast.Constant) else None
                if isinstance(given, ast.Name) and given.id in handler.co_names:  # a global, and no local variable
                    name = constants.get(given.id)
                names.add(name if isinstance(name, str) else None)
    return names.pop() if len(names) == 1 else None
