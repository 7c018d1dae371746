"""Publishing, through refresh_monitor: the first fill beside a bare copy, and then runs with little or nothing new.

python -m benchmarks.publishing [ROWS] [DATABASE_URL ...]
"""

import json
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import monitor
from benchmarks.queries import NAME, fill
from monitor.common import clock

NEW_ROWS = 500


def timed(work):
    started, cpu = time.perf_counter(), time.process_time()
    work()
    return time.perf_counter() - started, time.process_time() - cpu


def refresh():
    problems = [problem for problem in monitor.refresh_monitor(NAME).problems if "publish" in problem]
    assert not problems, problems


def bare_copy(folder):
    with monitor.connect() as db:
        return timed(lambda: db.execute(f"COPY evaluated_traces TO '{folder}/bare.parquet' (COMPRESSION zstd)"))


def measure(folder, url):
    """In a process of its own, so that the peak of memory is its own."""
    log = Path(folder) / "new.jsonl"
    log.touch()
    monitor.update_monitor(NAME, {"publish": url, "source": str(log), "sample": 0})
    first, idle = timed(refresh), timed(refresh)
    with log.open("a") as lines:
        for _ in range(NEW_ROWS):
            request = {"request_id": os.urandom(8).hex(), "timestamp": clock.now().isoformat()}
            print(json.dumps(request | {"request": "Question?", "response": "Answer."}), file=lines)
    return first, timed(refresh), idle, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def apart(work, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def main(rows="200000", *urls):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MONITOR_HOME"] = f"{folder}/home"
        apart(fill, int(rows))
        bare = apart(bare_copy, folder)
        print(f"{int(rows):,} requests; seconds (CPU). The view to one Parquet file: {bare[0]:.1f} ({bare[1]:.1f})")
        print(f"{'':<12}{'first run':>16}{'ratio':>8}{f'{NEW_ROWS} new rows':>16}{'nothing new':>16}{'peak MB':>10}")
        for url in (None, f"{folder}/delta", f"sqlite:///{folder}/a.db", f"duckdb:///{folder}/a.duckdb", *urls):
            *times, peak = apart(measure, folder, url)
            first, new, idle = (f"{wall:.2f} ({cpu:.2f})" for wall, cpu in times)
            name = "no publish" if url is None else url.partition(":")[0] if ":" in url else "delta"
            print(f"{name:<12}{first:>16}{times[0][0] / bare[0]:>8.1f}{new:>16}{idle:>16}{peak:>10.0f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
