"""Chooses the modules of agent-monitor-tracer: `monitor.tracing`, and everything in `monitor` that it imports."""

import ast
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = "agent_monitor_tracer"


class TracerModules(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        in_sdist = Path(self.root, FOLDER)
        root = in_sdist if in_sdist.is_dir() else Path(self.root).parents[1]
        for path in imported_files(root, "monitor.tracing") | {root / "monitor" / "__main__.py"}:
            build_data["force_include"][str(path)] = f"{FOLDER}/{path.relative_to(root).as_posix()}"


def imported_files(root: Path, module: str) -> set[Path]:
    files: set[Path] = set()
    waiting = [module]
    while waiting:
        name = waiting.pop()
        stem = root.joinpath(*name.split("."))
        for path in (stem / "__init__.py", stem.with_suffix(".py")):
            # The folder is listed because a Windows or macOS disk would take the class `Span` for span.py.
            if path not in files and path.is_file() and stem.name in {each.stem for each in stem.parent.iterdir()}:
                files.add(path)
                names = [name.rpartition(".")[0], *_imports(ast.parse(path.read_bytes()))]
                waiting += [each for each in names if each.partition(".")[0] == "monitor"]
    return files


def _imports(node: ast.AST) -> Iterator[str]:
    """Every dotted name that may be imported at run time, in functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (str(node.module), *(f"{node.module}.{alias.name}" for alias in node.names))
    types_only = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if types_only else ast.iter_child_nodes(node):
        yield from _imports(child)
