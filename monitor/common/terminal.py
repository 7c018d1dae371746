"""Showing progress. Logged text is never passed on as a terminal's control codes."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


@contextmanager
def progress() -> Iterator[Callable[[str, str], None]]:
    """On a terminal, a line for each thing in progress; elsewhere nothing."""
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn

    columns = SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn()
    lines: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as display:

        def show(subject: str, text: str) -> None:
            if subject not in lines:
                lines[subject] = display.add_task("")
            display.update(lines[subject], description=printable(f"{subject}: {text}"))

        yield show
