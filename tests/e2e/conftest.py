"""A monitor in the middle of its day: an app logs, an analyst queries, an operator edits, and a webhook listens."""

import json
import random
import threading
import time
from collections import Counter
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from monitor import StorageError, refresh_monitor, update_monitor
from monitor.common import clock
from monitor.common.inbox import Inbox
from monitor.sampling.selection import id_hash, sampling_key
from monitor.traces.cells.jsontext import to_json
from monitor.traces.spans.otlp import decode_spans
from tests.helpers import NAME, append, row, rows, value, watch
from tests.web.test_otlp import chat

SAMPLE, METRICS = 0.5, ["groundedness", "safety"]
# It changes state with nearly every run, so that there is always a notice to lose.
FLIPPING = {"name": "odd", "sql": "select count(*) % 2 from evaluated_traces", "op": ">", "threshold": 0}


class Scene:
    def __init__(self, home, log, hook):
        self.random = random.Random(7)
        self.log, self.sent, self.notices = log, [], hook.notices
        self.registry_may_be_down = False
        self._inbox, self._over, self._errors = Inbox(home, NAME), threading.Event(), []
        self._most_seen = 0
        rule = FLIPPING | {"notify": [{"webhook": hook.url}]}
        watch(log.parent, sample=SAMPLE, metrics=METRICS, alerts=[rule], judge={"batch": False})
        self._others = [
            threading.Thread(target=self._repeat, args=each) for each in ((self._query, 0.3), (self._edit, 5))
        ]
        for other in self._others:
            other.start()

    def traffic(self):
        """New rows, late rows, a resent row, and a trace in two deliveries. Now and then the log is rotated."""
        if self.log.exists() and self.random.random() < 0.2:
            self.log.rename(self.log.with_name(f"app-{len(self.sent)}.jsonl"))
        first, ages = len(self.sent), [timedelta(minutes=1)] * 3 + [timedelta(days=3)]
        new = [row(first + n, age=self.random.choice(ages)) for n in range(self.random.randint(20, 60))]
        append(self.log, [*new, row(self.random.choice(new)["request_id"][1:])])
        spans = decode_spans({"resourceSpans": [{"scopeSpans": [{"spans": chat(first + 10**6)}]}]}, [])
        for part in (spans[:1], spans[1:]):
            self._inbox.put(to_json(part).encode(), "json")
        self.sent += [each["request_id"] for each in new] + [f"{first + 10**6:032x}"]

    def end(self):
        self._over.set()
        for other in self._others:
            other.join()

    def assert_nothing_lost(self, travel):
        self.end()
        assert self._errors == []
        travel(hours=2)  # past any wait between a notice's tries
        report = refresh_monitor(NAME)
        assert (report.status, report.problems, report.waiting) == ("ok", [], 0)
        assert Counter(id_ for (id_,) in rows("select request_id from evaluated_traces")) == Counter(self.sent)
        sampled = [id_ for id_ in self.sent if sampling_key(id_hash(id_)) < SAMPLE]
        results = Counter(rows("select request_id, metric, outcome from assessments"))
        assert results == Counter((id_, metric, "rated") for id_ in sampled for metric in METRICS)
        assert value("select count(*) from set_aside_rows") == 0
        assert self._inbox.files() == []
        # A repeat carries the same id, so each id stands for one change of state.
        heard = {notice["id"]: notice["state"] for notice in self.notices if notice["alert"] == "odd"}
        changes = Counter(state for (state,) in rows("select state from alert_events where alert = 'odd'"))
        assert Counter(heard.values())["TRIGGERED"] == changes["TRIGGERED"] > 0
        assert list(heard.values())[-1] == report.alerts["odd"]

    def _repeat(self, action, pause):
        while not self._over.wait(pause):
            try:
                action()
            except Exception as error:
                if not (self.registry_may_be_down and isinstance(error, StorageError)):
                    self._errors.append(error)

    def _query(self):
        [(count, distinct)] = rows("select count(*), count(distinct request_id) from evaluated_traces")
        assert count == distinct >= self._most_seen
        self._most_seen = count

    def _edit(self):
        update_monitor(NAME, {"judge": {"concurrency": 8 + clock.now().second}})


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(size := int(self.headers["content-length"]))
        time.sleep(0.05)  # a moment in which the sender can die
        if len(body) == size:
            self.server.notices.append(json.loads(body))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def scene(home, log, model_server):
    model_server.latency = 0.05
    with ThreadingHTTPServer(("127.0.0.1", 0), _Hook) as hook:
        hook.notices, hook.url = [], f"http://127.0.0.1:{hook.server_port}/"
        hook.handle_error = lambda *_: None  # its client was killed
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        scene = Scene(home, log, hook)
        yield scene
        scene.end()
        hook.shutdown()


@pytest.fixture
def faults(request):
    return request.config.getoption("--faults")


@pytest.fixture
def move_to(tmp_path, monkeypatch):
    """Go on as another machine: one with a home folder of its own."""
    return lambda machine: monkeypatch.setenv("MONITOR_HOME", str(tmp_path / machine))
