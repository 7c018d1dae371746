"""What a year of history costs a refresh and a one-day query, beside the first week.

python -m benchmarks.year [REQUESTS_A_DAY]

Both monitors have the same last week. The old one's earlier days are written by the product's writers, with a run
every 15 minutes in its history and a new sample rate every week, and then left to its own upkeep.
New requests have no context, so their verdicts need no call, whose wait would flatter the ratio.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from statistics import median

import pyarrow as pa
from fastapi.testclient import TestClient

import monitor
from monitor.common import clock, links
from monitor.metrics.verdicts import Assessment, Check, Verdict
from monitor.registry import monitors, selections, spend
from monitor.registry.database import Registry
from monitor.registry.schema import runs
from monitor.report import RefreshReport
from monitor.sampling.selection import Selection, id_hash, sampling_key
from monitor.traces.model import Trace
from monitor.warehouse.schema import REQUESTS, StoredRequest, requests_to_arrow
from monitor.warehouse.store import Store
from monitor.warehouse.table import Change
from monitor.web.app import create_app

NAME, METRIC, RUNS_A_DAY, ROUNDS, TARGET = "bench", "groundedness", 96, 9, 2.0
AGES = {"first week": 7, "a year": 365}
SLOW = "select quantile_cont(execution_time_ms, 0.95) from evaluated_traces where timestamp > $now - interval 1 hour"
ONE_DAY = """
    select date_trunc('hour', timestamp), count(*), quantile_cont(execution_time_ms, 0.95),
        avg(("response/overall_assessment/rating" = 'yes')::int)
    from evaluated_traces where {} group by 1"""


def build(folder: Path, days: int, per_day: int) -> None:
    (folder / "log.jsonl").touch()
    config = {
        "source": str(folder / "log.jsonl"),
        "metrics": [METRIC],
        "alerts": [
            {"name": "quality", "metric": METRIC, "max_fail_rate": 0.05},
            {"name": "slow", "sql": SLOW, "op": ">", "threshold": 5000},
        ],
    }
    monitor.create_monitor(NAME, config)
    registry, today = Registry(), clock.start_of_day(clock.now())
    with registry.read() as db:
        stored = monitors.get(db, NAME)
    store = Store(registry.home, stored.folder)
    template = requests_to_arrow(_request(str(number), today, 0) for number in range(per_day))
    for ago in range(days, 0, -1):
        start, rate, version = today - timedelta(ago), 0.1 - ago // 7 / 1000, store.requests.version + 1
        _write_day(store, template, start, rate)
        report = RefreshReport(NAME).to_dict()
        history = [{"started_at": start + timedelta(n / RUNS_A_DAY), "report": report} for n in range(RUNS_A_DAY)]
        with registry.write() as db:
            selections.record(db, stored.id, [Selection((METRIC,), rate, rate, version, version)])
            spend.add(db, stored.id, start.date(), spend.DaySpend(1.0))
            db.execute(runs.insert().values(monitor_id=stored.id, revision=0, finished_at=start), history)
            monitors.note_progress(db, stored.id, selected_through=version, vacuumed_at=start)
    _age_the_logs(store, days)
    report = monitor.refresh_monitor(NAME)
    assert report.ok and not report.judged, report


def _request(request_id: str, moment: datetime, version: int) -> StoredRequest:
    trace = Trace(request_id, moment, f"Question {request_id}?", f"Answer {request_id}.", execution_time_ms=100)
    return StoredRequest(trace, id_hash(request_id), 0, version, moment, version)


def _write_day(store: Store, template: pa.Table, start: datetime, rate: float) -> None:
    version, count = store.requests.version + 1, template.num_rows
    ids = [f"{start:%y%j}-{number}" for number in range(count)]
    hashes, times = list(map(id_hash, ids)), [start + timedelta(number / count) for number in range(count)]
    keys = list(map(sampling_key, hashes))
    own = {"request_id": ids, "id_hash": hashes, "sampling_key": keys, "timestamp": times}
    own |= dict.fromkeys(("arrival", "written_in"), [version] * count)
    rows = pa.table({name: own.get(name, template[name]) for name in REQUESTS.names}, REQUESTS).sort_by("id_hash")
    store.requests.commit(lambda: Change([(start.date(), rows)]), lambda: None)
    verdict = Assessment(Check(METRIC), Verdict.rated(True, "It rests on the context."), "bench", "1")
    sample = [_request(ids[n], times[n], version) for n in range(count) if keys[n] < rate]
    store.add_assessments([(request, verdict) for request in sample], lambda: None)


def _age_the_logs(store: Store, days: int) -> None:
    """Delta cuts a log by the age of its files, and each commit here stands for a day."""
    for table in (store.requests, store.assessments):
        for entry in Path(str(table.folder)).glob("_delta_log/0*"):
            written = time.time() - (days - int(entry.name[:20])) * 86400
            os.utime(entry, (written, written))


def refresh(folder: Path, count: int) -> None:
    now = clock.now().isoformat()
    shared = {"timestamp": now, "response": "Yes.", "execution_time_ms": 100}
    rows = ({"id": f"{now}-{n}", "request": f"{now} {n}?"} | shared for n in range(count))
    with (folder / "log.jsonl").open("a") as log:
        log.writelines(json.dumps(row) + "\n" for row in rows)
    report = monitor.refresh_monitor(NAME)
    # These rows have no context, so that no model is needed. The monitor rightly notices that they go unrated.
    assert {cause.part for cause in report.by_cause} <= {"sight"} and report.ingested == count, report


def dashboard() -> None:
    client = TestClient(create_app(Registry()), "http://127.0.0.1")
    client.get(links.monitor_page("", NAME), params={"range": "24h"}).raise_for_status()


def main(per_day: int = 10_000) -> None:
    os.environ.update(ANTHROPIC_API_KEY="unused", ANTHROPIC_BASE_URL="http://127.0.0.1:0")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {age: Path(scratch, str(days)) for age, days in AGES.items()}
        steps: dict[str, Callable[[Path], object]] = {
            "refresh, with two alerts": lambda folder: refresh(folder, per_day // RUNS_A_DAY),
            "the dashboard for 24 hours": lambda _: dashboard(),
            "query(), a day by date": lambda _: monitor.query(ONE_DAY.format("date = current_date - 1")),
            "query(), a day by timestamp": lambda _: monitor.query(
                ONE_DAY.format("timestamp > now() - interval 1 day")
            ),
        }
        for age, folder in folders.items():
            folder.mkdir()
            os.environ["MONITOR_HOME"] = str(folder / "home")
            build(folder, AGES[age], per_day)
        times: dict[tuple[str, str], list[float]] = {}
        for _ in range(ROUNDS):  # in turns, so that a busy moment slows both
            for name, step in steps.items():
                for age, folder in folders.items():
                    os.environ["MONITOR_HOME"] = str(folder / "home")
                    started = time.perf_counter()
                    step(folder)
                    times.setdefault((name, age), []).append(time.perf_counter() - started)
    print(f"{per_day:,} requests a day; the median of {ROUNDS}; the target is a ratio of at most {TARGET:g}")
    print(f"{'':<32}{''.join(f'{age:>12}' for age in AGES)}{'ratio':>8}")
    for name in steps:
        week, year = (median(times[name, age]) for age in AGES)
        print(f"{name:<32}{week:>10.3f} s{year:>10.3f} s{year / week:>8.2f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
