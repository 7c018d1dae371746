"""How long each web page takes over a large monitor: python -m benchmarks.pages [--requests N] [--home DIR]."""

import random
from datetime import datetime, timedelta

from monitor import clock
from monitor.config.monitoring import MonitorConfig
from monitor.demo.app import NEW_VERSION, OLD_VERSION, QUESTIONS, answer
from monitor.judges.verdicts import Assessment, Verdict, checks_for
from monitor.registry import monitors, selections
from monitor.registry.database import Registry
from monitor.sampling import Selection, id_hash, sampling_key
from monitor.traces.model import Chunk, Trace
from monitor.warehouse.rows import Request, requests_to_arrow
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change

NAME = "large"
DAYS = 30
REPEATS = 5
CONFIG = {
    "sample": 0.1,
    "metrics": ["groundedness", "relevance_to_query", "safety", "guideline_adherence"],
    "global_guidelines": {"english": ["Reply in English"], "brief": ["Be brief"]},
    "judge": {"model": "local"},
}


def build(registry: Registry, count: int) -> None:
    """Rows and verdicts go straight into the tables, since neither reading logs nor judging is timed here."""
    config, rng, now = MonitorConfig.parse(CONFIG), random.Random(1), clock.now()
    with registry.write() as db:
        monitor = monitors.create(db, NAME, config, None)
    store, checks = Store(registry.home, monitor.folder), checks_for(config)
    for days_ago in reversed(range(DAYS)):
        start = clock.start_of_day(now - timedelta(days_ago))
        length, version = min(timedelta(1), now - start), NEW_VERSION if days_ago < 3 else OLD_VERSION
        traces = _traces(rng, count // DAYS + (days_ago < count % DAYS), start, length, version)
        written = store.requests.version + 1
        rows = [Request(trace, id_hash(trace.request_id or ""), 0, written, now, written) for trace in traces]
        change = Change([(start.date(), requests_to_arrow(rows))])
        store.requests.commit(lambda change=change: (change, None), lambda: None)
        sampled = [row for row in rows if sampling_key(row.id_hash) < config.sample and not row.trace.error]
        judged = [
            (row, Assessment(check, Verdict.rated(rng.random() > 0.03, f"On {row.trace.response}"), "local", "1"))
            for row in sampled
            for check in checks
        ]
        store.add_assessments(judged, lambda: None)
    last, keys = store.requests.version, tuple(check.key for check in checks)
    with registry.write() as db:
        selections.record(db, monitor.id, [Selection(keys, config.sample, config.sample, 1, last)])
        monitors.note_progress(db, monitor.id, selected_through=last, judged_through=last)


def _traces(rng: random.Random, count: int, start: datetime, length: timedelta, version: str) -> list[Trace]:
    """No two have the same text, so neither compression nor a cache gets an easy time."""
    replies = [(question.text, answer(question.text, version)) for question in QUESTIONS]
    traces = []
    for question, reply in rng.choices(replies, k=count):
        ticket, failed = f"{rng.getrandbits(40):x}", rng.random() < 0.01
        trace = Trace(f"req-{rng.getrandbits(64):016x}", start + length * rng.random())
        trace.request = f"{question} My ticket is {ticket}."
        trace.response = None if failed else f"{reply.text} I have noted this under {ticket}."
        trace.chunks = [Chunk(document.content, document.doc_uri) for document in reply.documents]
        trace.status_code, trace.error = (500, "HTTP 500") if failed else (200, None)
        trace.execution_time_ms = round(rng.lognormvariate(6.5, 0.4))
        trace.app_version, trace.session_id, trace.model = version, f"session-{ticket}", "a-model"
        trace.input_tokens, trace.output_tokens, trace.cost_usd = rng.randrange(900), rng.randrange(200), 0.0002
        traces.append(trace)
    return traces
