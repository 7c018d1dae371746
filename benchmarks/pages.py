"""How long each web page takes over a large monitor: python -m benchmarks.pages [--requests N] [--home DIR]."""

import argparse
import random
import re
import statistics
import tempfile
import time
from datetime import date, datetime, timedelta
from pathlib import Path

from fastapi.testclient import TestClient

from monitor.common import clock, links
from monitor.config.monitoring import MonitorConfig
from monitor.demo.app import NEW_VERSION, OLD_VERSION, QUESTIONS, answer
from monitor.metrics.verdicts import Assessment, Verdict, checks_for
from monitor.registry import monitors, selections
from monitor.registry.database import Registry
from monitor.sampling.selection import Selection, id_hash, sampling_key
from monitor.traces.model import Chunk, Trace
from monitor.warehouse.schema import StoredRequest, requests_to_arrow
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change
from monitor.web.app import create_app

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
        rows = [StoredRequest(trace, id_hash(trace.request_id or ""), 0, written, now, written) for trace in traces]
        _append(store, start.date(), rows)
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


def _append(store: Store, day: date, rows: list[StoredRequest]) -> None:
    store.requests.commit(lambda: Change([(day, requests_to_arrow(rows))]), lambda: None)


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


def addresses(client: TestClient) -> dict[str, str]:
    base = links.monitor_page("", NAME)
    middle = clock.now() - timedelta(DAYS // 2)
    deep = f"{base}/logs?before={int(middle.timestamp() * 1e6)}_0"
    by_version = "select app_version, metric, count(rating) from verdicts group by all"
    return {
        "all monitors": "/",
        "all monitors, 30 days": "/?range=30d",
        "charts, 24 hours": f"{base}?range=24h",
        "charts, 30 days": base,
        "logs": f"{base}/logs",
        "logs, halfway down": deep,
        "logs, failed": f"{base}/logs?verdict=no",
        "logs, not judged": f"{base}/logs?status=skipped",
        "a request": re.findall(f'{base}/requests/[^"]+', client.get(deep).text)[0],
        "what is failing": f"{base}/failing",
        "versions compared": f"{base}/versions",
        "alerts": f"{base}/alerts",
        "runs": f"{base}/runs",
        "SQL box": links.with_query("/sql", sql=by_version),
        "search, a common word": f"{base}/logs?q=Bike",
        "search, a rare one": f"{base}/logs?q=abcde",
    }


def timed(client: TestClient, address: str) -> tuple[float, float]:
    """Seconds on the clock, and of this process's CPU."""
    started, used = time.perf_counter(), time.process_time()
    client.get(address).raise_for_status()
    return time.perf_counter() - started, time.process_time() - used


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--requests", type=int, default=1_000_000)
    parser.add_argument("--home", type=Path, help="keeps the tables for another run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        registry = Registry(options.home or Path(scratch))
        with registry.read() as db:
            built = monitors.find(db, NAME)
        if not built:
            build(registry, options.requests)
        client = TestClient(create_app(registry), "http://127.0.0.1")
        print(f"{options.requests:,} requests over {DAYS} days, a tenth judged on five ratings; in seconds")
        print(f"{'page':<26}{'first':>7}{'median':>8}{'CPU':>7}{'target':>8}{'ratio':>7}")
        for name, address in addresses(client).items():
            walls, cpus = zip(*(timed(client, address) for _ in range(REPEATS)), strict=True)
            wall, cpu, target = statistics.median(walls), statistics.median(cpus), 2 if "search" in name else 1
            print(f"{name:<26}{walls[0]:>7.2f}{wall:>8.2f}{cpu:>7.2f}{target:>8}{wall / target:>7.2f}")


if __name__ == "__main__":
    main()
