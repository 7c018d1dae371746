"""Random histories of a folder of logs, against a model of what was logged.

Each request must end up stored once, unless the monitor said that it could not read it. None is ever stored twice.
"""

import gzip
import os
import random
from collections import Counter
from datetime import timedelta

import pytest

from monitor import create_monitor
from monitor.common import clock
from tests.helpers import NAME, rows
from tests.sources.helpers import add_bytes, encoded, refresh, slow_but

OUTCOMES = ("ingested", "replaced", "duplicates", "too_old", "set_aside", "forgotten")
LAYOUTS = [("question", "answer"), ("prompt", "completion"), ("request", "response")]
UNKNOWN_LAYOUT = ("frage", "antwort")


class Replica:
    """One writer and its file. Its ids count from 1, as every other replica's do."""

    def __init__(self, app, name):
        self.app, self.path = app, app.folder / f"{name}.{app.extension}"
        self.layout, self.extra = app.chance.choice(LAYOUTS), {}
        self.content, self.unflushed, self.has_header = [], b"", False
        self.next_id = self.generation = 1

    def request(self, age=timedelta()):
        app, (question, answer) = self.app, self.layout
        app.logged[marker := f"Answer {len(app.logged)}."] = self.layout != UNKNOWN_LAYOUT
        cells = {"id": self.next_id} if app.has_ids else {}
        self.next_id += 1
        if app.has_times:
            cells["ts"] = (clock.now() - age).isoformat(timespec=app.precision)
        return cells | {question: f"Question {app.chance.randrange(4)}?", answer: marker} | self.extra

    def write(self, content, held_back=0):
        data = self.unflushed + (encoded(self.path.name, content, not self.has_header) if content else b"")
        add_bytes(self.path, data[: len(data) - held_back])
        self.content, self.unflushed = self.content + content, data[len(data) - held_back :]
        self.has_header = self.has_header or bool(content)

    def append(self):
        self.write([self.request() for _ in range(self.app.chance.randint(5, 9))])

    def append_late_rows(self):
        self.write([self.request(timedelta(hours=self.app.chance.randint(1, 70))) for _ in range(5)])

    def write_half_a_row(self):
        self.write([self.request() for _ in range(6)], held_back=self.app.chance.randint(3, 9))

    def resend(self):
        if self.app.has_ids and self.content:
            self.write(self.content[-3:])

    def start_and_end(self):
        if self.app.has_ids:
            whole = self.request()
            self.write([whole | {self.layout[1]: None}])
            self.app.maybe_run()
            self.write([whole])

    def restart_ids(self):
        self.next_id = 1
        self.append()

    def rotate(self):
        self.write([])
        old = self.path.with_name(f"{self.path.name}.{self.generation}")
        if self.app.chance.random() < 0.5:
            self.path.rename(old)
        else:
            old.with_name(f"{old.name}.gz").write_bytes(gzip.compress(self.path.read_bytes()))
            self.path.unlink()
        self.content, self.has_header, self.generation = [], False, self.generation + 1
        self.append()

    def copy_and_truncate(self):
        self.write([])
        self.app.run()  # a header that no run has seen cannot be known
        self.path.with_name(f"{self.path.name}.{self.generation}").write_bytes(self.path.read_bytes())
        os.truncate(self.path, 0)
        self.content, self.generation = [], self.generation + 1
        self.append()

    def _rewrite(self, content):
        self.path.unlink()
        self.content, self.unflushed, self.has_header = [], b"", False
        self.write(content)

    def export_with_another_column(self):
        self.extra = self.extra | {f"note_{len(self.extra)}": "x"}
        self._rewrite([cells | self.extra for cells in self.content])

    def trim(self):
        self.write([])
        self.app.run()  # what is cut off before any run has seen it is gone
        self._rewrite(self.content[2:] if len(self.content) > 8 else self.content)

    def change_layout(self):
        self.layout = self.app.chance.choice([*LAYOUTS, UNKNOWN_LAYOUT])
        self.rotate()

    EVENTS = (
        *[append, append_late_rows, write_half_a_row, resend, start_and_end, restart_ids] * 2,
        *[rotate, copy_and_truncate, export_with_another_column, trim, change_layout],
    )


class App:
    def __init__(self, folder, seed):
        self.folder, self.chance = folder, random.Random(seed)
        self.extension = ("jsonl", "csv")[seed % 2]
        self.has_ids, self.has_times = seed % 3 > 0, seed % 5 > 0
        self.precision = self.chance.choice(["seconds", "microseconds"])
        self.logged = {}  # each request's answer, and whether its layout can be read
        self.complaints = 0
        self.replicas = []

    def add_replica(self):
        self.replicas.append(Replica(self, f"replica{len(self.replicas)}"))
        self.replicas[-1].append()

    def maybe_run(self):
        if self.chance.random() < 0.6:
            self.run()

    def run(self):
        report = refresh()
        if not any("crash" in problem for problem in report.problems):
            assert report.read == sum(getattr(report, outcome) for outcome in OUTCOMES), report
            self.complaints += report.set_aside + len(report.problems)


@pytest.mark.parametrize("seed", slow_but({1, 3, 4}, range(int(os.environ.get("HISTORIES", 30)))))
def test_each_request_is_stored_once_or_reported(seed, log, travel, crash):
    app, story = App(log.parent, seed), []
    app.add_replica()
    create_monitor(NAME, {"source": str(app.folder), "metrics": []})
    for _ in range(14):
        travel(seconds=app.chance.choice([2, 900, 86_400]))
        if app.chance.random() < 0.12:
            app.add_replica()
        if app.chance.random() < 0.08:
            crash()
        story.append(event := app.chance.choice(Replica.EVENTS))
        event(app.chance.choice(app.replicas))
        app.maybe_run()
    crash(0)
    for replica in app.replicas:
        replica.write([])
    app.run()

    found = Counter(response for (response,) in rows("select response from evaluated_traces"))
    readable = Counter(marker for marker, can_be_read in app.logged.items() if can_be_read)
    assert found == readable, [event.__name__ for event in story]
    assert bool(app.complaints) == (len(readable) < len(app.logged))
