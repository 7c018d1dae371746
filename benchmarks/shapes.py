"""Unusual inputs, through Python, the command line and HTTP: python -m benchmarks.shapes"""

import json
import os
import tempfile
from contextlib import redirect_stderr
from io import StringIO
from pathlib import Path

from fastapi.testclient import TestClient

import monitor
from benchmarks.parts import mock_model
from benchmarks.queries import in_a_process, seconds
from benchmarks.readers import prose
from monitor.common import clock
from monitor.registry.database import Registry
from monitor.web.app import create_app

METRICS = ["groundedness", "safety", "guideline_adherence"]


def row(number, **cells):
    texts = {"request": f"Question {number}?", "response": f"Answer {number}.", "retrieved_context": [prose(1000)]}
    return {"request_id": f"r{number}", "timestamp": clock.now().isoformat(), **texts, **cells}


def spans(count):
    start, text = int(clock.now().timestamp() * 1e9), prose(1000)
    return [
        {
            "trace_id": "1" * 32,
            "span_id": f"{number + 1:016x}",
            "parent_id": f"{number // 3 + 1:016x}" if number else None,
            "name": "step",
            "start_ns": start + number,
            "end_ns": start + 10**9 - number,
            "attributes": {"openinference.span.kind": "CHAIN", "input.value": text, "output.value": text},
        }
        for number in range(count)
    ]


def measure(folder, url, rows, monitors=1, guidelines=1):
    os.environ["MONITOR_HOME"] = str(folder / "home")
    (folder / "log.jsonl").write_text("".join(json.dumps(each) + "\n" for each in rows))
    config = {"source": folder / "log.jsonl", "sample": 1, "metrics": METRICS, "judge": {"base_url": url}}
    config["global_guidelines"] = {f"rule {number}": [f"Keep rule {number}"] for number in range(guidelines)}
    with redirect_stderr(StringIO()):
        names = [monitor.create_monitor(f"app{number}", config).endpoint_name for number in range(monitors)]
    times = [seconds(lambda: [monitor.refresh_monitor(name) for name in names], repeats=1)]
    judged = "select count(*) from evaluated_traces where evaluation_status = 'processed'"
    assert monitor.query(judged).item() == len(rows) * monitors
    times += [seconds(lambda: monitor.query("from pass_rates")), in_a_process("-m", "monitor", "run")]
    times += [in_a_process("-m", "monitor", "status")]
    with TestClient(create_app(Registry()), "http://127.0.0.1") as client:
        for path in ("/", "/monitors/app0", "/monitors/app0/logs", "/monitors/app0/requests/r0"):
            times.append(seconds(lambda path=path: client.get(path).raise_for_status()))
    return times


def main():
    cases = {
        "one row": {"rows": [row(0)]},
        "a 5 MB trace": {"rows": [row(0, retrieved_context=[prose(50_000)] * 100)]},
        "500 spans": {"rows": [row(0, trace=spans(500))]},
        "50 guidelines, 300 rows": {"rows": list(map(row, range(300))), "guidelines": 50},
        "100 monitors, 10 rows each": {"rows": list(map(row, range(10))), "monitors": 100},
    }
    headings = ["refresh", "rates", "run", "status", "overview", "charts", "logs", "request"]
    print(f"{'seconds':28}{''.join(f'{heading:>10}' for heading in headings)}")
    with mock_model.running(0) as url:
        os.environ.update(ANTHROPIC_API_KEY="dummy", ANTHROPIC_BASE_URL=url)
        for name, case in [(None, cases["one row"]), *cases.items()]:  # the first pays for the imports
            with tempfile.TemporaryDirectory() as folder:
                times = measure(Path(folder), url, **case)
            if name:
                print(f"{name:28}{''.join(f'{each:10.2f}' for each in times)}", flush=True)


if __name__ == "__main__":
    main()
