"""Ingest through `refresh_monitor`, each case in a process of its own: `python -m benchmarks.ingest`."""

import argparse
import multiprocessing
import os
import random
import resource
import shutil
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import duckdb
import orjson

from benchmarks import readers
from benchmarks.parts.peers import run_peer
from monitor import create_monitor, query, refresh_monitor

DAYS, PEER_TRACES = 29, 300
_TEXT = readers.prose(4_000_000)


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s ({self.cpu_seconds:.2f} s of CPU, {self.megabytes:,.0f} MB)"


def line(number: int, moment: float, characters: int) -> bytes:
    def text(share: float) -> str:
        start = random.randrange(len(_TEXT) - characters)
        return _TEXT[start : start + int(characters * share)]

    row = {
        "request_id": f"r-{number}",
        "timestamp": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment)),
        "request": text(0.07),
        "response": text(0.22),
        "retrieved_context": [text(0.14) for _ in range(5)],
        "status_code": 200,
        "execution_time_ms": 900,
    }
    return orjson.dumps(row) + b"\n"


def write_log(path: Path, rows: int, characters: int) -> None:
    start = time.time() - DAYS * 86400
    with path.open("wb") as log:
        log.writelines(line(n, start + n / rows * DAYS * 86400, characters) for n in range(rows))


def measured(work: Callable[[], object]) -> Cost:
    wall, cpu = time.perf_counter(), time.process_time()
    work()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Cost(time.perf_counter() - wall, time.process_time() - cpu, peak)


def apart(case: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(case, *arguments).result()


def copy(source: Path, target: Path) -> Cost:
    with duckdb.connect() as db:
        db.execute("set enable_progress_bar = false")
        return measured(lambda: db.execute(f"copy (from '{source}') to '{target}' (compression zstd)"))


def watch(source: Path) -> None:
    home = source.with_name("home")
    shutil.rmtree(home, ignore_errors=True)
    os.environ["MONITOR_HOME"] = str(home)
    with redirect_stderr(StringIO()):
        create_monitor("app", {"source": source, "lookback_days": 36500})


def refresh(rows: int) -> None:
    report = refresh_monitor("app")
    assert (report.ingested, report.problems) == (rows, []), report


def first_ingest(source: Path, rows: int) -> tuple[Cost, Cost]:
    """Until a query counts the rows; then a run with nothing new."""
    watch(source)

    def work() -> None:
        refresh(rows)
        assert query("select count(*) from evaluated_traces").item() == rows

    return measured(work), measured(lambda: refresh(0))


def later_refresh(log: Path, stored: int) -> float:
    write_log(log, stored, 300)
    watch(log)
    refresh(stored)
    times = []
    for turn in range(1, 8):
        with log.open("ab") as file:
            file.writelines(line(-turn * 1000 - n, time.time(), 6000) for n in range(1000))
        times.append(measured(lambda: refresh(1000)).seconds)
    return median(times)


def large_files(folder: Path, rows: int) -> None:
    write_log(folder / "log.jsonl", rows, 6000)
    for name, target in (("log.jsonl", "log.parquet"), ("log.parquet", "copy.parquet")):
        bare, (ours, _) = apart(copy, folder / name, folder / target), apart(first_ingest, folder / name, rows)
        print(f"first ingest of {rows:,} rows of 6 KB, {name}: {ours}; DuckDB {bare}")
        ratios = f"{ours.seconds / bare.seconds:.2f}x, and {ours.cpu_seconds / bare.cpu_seconds:.2f}x the CPU"
        print(f"  {ratios} (target: 2x at most, under 1,000 MB)")


def traces(folder: Path, thousands: int) -> None:
    count, body = thousands * readers.TRACES, readers.otlp_body()
    (folder / "mlflow.jsonl").write_bytes(b"".join(readers.mlflow_line(n) + b"\n" for n in range(count)))
    (folder / "otlp").mkdir()
    for number in range(thousands):
        for span in body.resource_spans[0].scope_spans[0].spans:
            span.trace_id = number.to_bytes(8) + span.trace_id[8:]
        (folder / "otlp" / f"{number}.pb").write_bytes(body.SerializeToString())
    peer = PEER_TRACES / run_peer("mlflow", folder, PEER_TRACES)
    print(f"MLflow's SQLite store: {peer:.1f} five-span traces a second")
    for name in ("mlflow.jsonl", "otlp"):
        ours, _ = apart(first_ingest, folder / name, count)
        print(f"{count:,} five-span traces until queryable, {name}: {ours}")
        speed = count / ours.seconds
        print(f"  {speed:,.0f} a second, {speed / peer:.0f}x MLflow (target: 1,000 a second, and 50x)")


def growth(folder: Path, stored: int) -> None:
    small, large = (apart(later_refresh, folder / "log.jsonl", rows) for rows in (10_000, stored))
    print(f"a refresh of 1,000 new rows: {large:.3f} s over {stored:,} stored, {small:.3f} s over 10,000")
    print(f"  {large / small:.2f}x (target: 1.5x at most)")


def small_files(folder: Path, count: int) -> None:
    (folder / "logs").mkdir()
    for number in range(count):
        (folder / "logs" / f"{number}.jsonl").write_bytes(line(number, time.time() - number * 60, 6000))
    bare = apart(copy, folder / "logs" / "*.jsonl", folder / "copy.parquet")
    ours, idle = apart(first_ingest, folder / "logs", count)
    print(f"{count:,} files of one row: {ours}; DuckDB {bare}")
    print(f"  {ours.seconds / bare.seconds:.2f}x; a run with nothing new takes {idle.seconds:.2f} s")


def main() -> None:
    cases = {"rows": (large_files, 200_000), "traces": (traces, 10), "stored": (growth, 1_000_000)}
    cases["files"] = (small_files, 10_000)
    parser = argparse.ArgumentParser(description=f"{__doc__} Give sizes to run only those cases; traces in thousands.")
    for name in cases:
        parser.add_argument(f"--{name}", type=int)
    chosen = {name: size for name, size in vars(parser.parse_args()).items() if size}
    for name, size in (chosen or {name: size for name, (_, size) in cases.items()}).items():
        with tempfile.TemporaryDirectory() as folder:
            cases[name][0](Path(folder), size)


if __name__ == "__main__":
    main()
