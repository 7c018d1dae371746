"""Values that were logged with Python's `repr`. They are parsed, never run."""

import ast
import re
import warnings
from typing import Any

from monitor.traces.cells.jsontext import decoded

MAX_REPR_CHARS = 1_000_000
MAX_UNQUOTED_CHARS = 100_000  # the syntax tree takes up to 500 bytes for each
CLASS = "__class__"

_OPENS_REPR = re.compile(r"""[\[({]\s*["'{]|\[?[A-Z]\w*\(\w+=""")
_OBJECT_REPR = re.compile(r"\[?(?:<[\w.]+(?:\(\w+=| object\b| at 0x)|[A-Z]\w*\((?:\w+=|\)$)|\{'_\w+': )")
_STRING = r"""'(?:[^'\\\n]|\\.)*+'?|"(?:[^"\\\n]|\\.)*+"?"""
_STRING_OR_OPAQUE = re.compile(rf"({_STRING})|<[\w.]++: ('\w*')>|<[^<>]*+>")
_STRING_OR_GAP = re.compile(rf"({_STRING})(\s+(?=['\"]))?")

# The parser warns about odd escape sequences. `catch_warnings` would change the filters under other threads.
_FILE_NAME = "<logged value>"
warnings.filterwarnings("ignore", module=_FILE_NAME)


def is_repr(value: Any) -> bool:
    """Whether it is the repr of an object, which may be cut short, rather than anyone's words."""
    return isinstance(value, str) and _OBJECT_REPR.match(value) is not None


def structured(value: Any) -> Any:
    """What a JSON text or a repr holds; `Doc(text='a')` gives a dict. Any other value comes back as it is."""
    if type(value) is dict or type(value) is list:
        return value
    value = decoded(value)
    if not isinstance(value, str) or len(value) > MAX_REPR_CHARS or not _OPENS_REPR.match(value):
        return value
    if len(value) > MAX_UNQUOTED_CHARS and len(re.sub(_STRING, "", value)) > MAX_UNQUOTED_CHARS:
        return value
    source = _STRING_OR_OPAQUE.sub(lambda found: found[1] or found[2] or "None", value) if "<" in value else value
    if source.startswith(("['", '["')):  # NumPy writes no commas, and Python would join the strings
        source = _STRING_OR_GAP.sub(lambda found: found[1] + ("," if found[2] else ""), source)
    try:
        parsed = _literal(ast.parse(source, _FILE_NAME, mode="eval").body)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return value
    return parsed if isinstance(parsed, dict | list) else value


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=str() | int() | float() as value):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float() as number)):
            return -number
        case ast.List() | ast.Tuple() | ast.Set():
            return [_literal(item) for item in node.elts]
        case ast.Dict():
            return {str(_literal(key)): _literal(item) for key, item in zip(node.keys, node.values, strict=True)}
        case ast.Call(func=ast.Name(id=name), keywords=[_, *_]):
            return {CLASS: name} | {str(keyword.arg): _literal(keyword.value) for keyword in node.keywords}
        case ast.Call(args=[only]):
            return _literal(only)
    return None
