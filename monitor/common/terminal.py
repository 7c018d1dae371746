"""Output to a terminal: progress lines, and text whose control codes are escaped."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


@contextmanager
def progress() -> Iterator[Callable[[str, str], None]]:
    """A function that shows a line of progress for each subject. It shows nothing unless stderr is a terminal."""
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
