"""Queries and start-up, through the interfaces that users call.

python -m benchmarks.queries [ROWS]
"""

import os
import subprocess
import sys
import tempfile
import time
from datetime import timedelta
from statistics import median

import monitor
from monitor.common import clock
from monitor.metrics.verdicts import Assessment, Verdict, checks_for
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.sampling.selection import id_hash, sampling_key
from monitor.traces.model import Chunk, Trace
from monitor.warehouse.schema import StoredRequest
from monitor.warehouse.store import Store
from monitor.warehouse.writer import add_requests

NAME, DAYS, SAMPLE = "bench", 30, 0.1
CONFIG = {
    "sample": SAMPLE,
    "metrics": ["groundedness", "safety", "relevance_to_query", "guideline_adherence"],
    "global_guidelines": {"english": ["Reply in English"], "clear": ["Be clear"]},
}
QUERIES = {
    "pass rates by hour, 30 days": "select * from pass_rates",
    "one metric by hour, from the wide view": """
        select date_trunc('hour', timestamp), avg(("response/llm_judged/safety/rating" = 'yes')::int)
        from evaluated_traces group by 1""",
    "rows by status": "select evaluation_status, count(*) from evaluated_traces group by 1",
    "p95 latency, last hour": """
        select quantile_cont(execution_time_ms, 0.95) from evaluated_traces
        where timestamp > now() - interval 1 hour""",
    "one request, every column": "select * from evaluated_traces where request_id = '3-77'",
}


def fill(rows):
    """Store requests and a tenth's verdicts with the product's own writers, and no judge."""
    monitor.create_monitor(NAME, CONFIG)
    registry, now, per_day = Registry(), clock.now(), rows // DAYS
    with registry.read() as db:
        stored = monitors.get(db, NAME)
    store, checks = Store(registry.home, stored.folder), checks_for(stored.config)
    for day in range(DAYS):
        traces = [
            Trace(
                f"{day}-{n}",
                now - timedelta(days=day + n / per_day),
                f"Question {day} {n}?",
                f"Answer {day} {n}. " * 10,
                chunks=[Chunk(f"Fact {day} {n}. " * 20)],
                execution_time_ms=n % 3000,
            )
            for n in range(per_day)
        ]
        add_requests(store, traces, lambda: None)
        judged = [
            (StoredRequest(trace, hashed, 0, 0, now, 0), Assessment(check, verdict, "bench", "1"))
            for trace in traces
            if sampling_key(hashed := id_hash(trace.request_id)) < SAMPLE
            for check in checks
            for verdict in [Verdict.rated(hashed % 19 > 0, f"A reason of some length about {trace.request_id}. " * 3)]
        ]
        store.add_assessments(judged, lambda: None)
    assert monitor.refresh_monitor(NAME).waiting == 0


def seconds(work, repeats=5):
    def once():
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return median(once() for _ in range(repeats))


def in_a_process(*arguments):
    return seconds(lambda: subprocess.run([sys.executable, *arguments], capture_output=True, check=True))


def main(rows="1000000"):
    with tempfile.TemporaryDirectory() as home:
        os.environ["MONITOR_HOME"] = home
        fill(int(rows))
        print(f"{int(rows):,} requests, {SAMPLE:.0%} judged on five ratings; the median of five")
        times = {f"query(): {name}": seconds(lambda sql=sql: monitor.query(sql)) for name, sql in QUERIES.items()}
        times["import monitor"] = in_a_process("-c", "import monitor")
        for words in (["--help"], ["list"], ["status"], ["sql", "select count(*) from pass_rates"]):
            times[f"monitor {words[0]}"] = in_a_process("-m", "monitor", *words)
    for name, taken in times.items():
        print(f"{name:<52}{taken:>7.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
