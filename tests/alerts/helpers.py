import itertools
from datetime import timedelta

from monitor import refresh_monitor
from tests.helpers import NAME, append, row

SAFETY = {"name": "unsafe", "metric": "safety", "max_fail_rate": 0.05}
_numbers = itertools.count()


def traffic(pattern, *, ending=timedelta(minutes=1), apart=timedelta(seconds=1), **cells):
    """A request for each character, in time order: `x` fails. Texts repeat, so the judge is called only twice."""
    texts = {"request": "Well?", "retrieved_context": ["Fact."]}
    return [
        row(next(_numbers), age=ending + apart * back, **texts | {"response": "BAD" if mark == "x" else "Fine"} | cells)
        for back, mark in zip(range(len(pattern) - 1, -1, -1), pattern, strict=True)
    ]


def run(log=None, *rows):
    if log:
        append(log, itertools.chain(*rows))
    return refresh_monitor(NAME)
