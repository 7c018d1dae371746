"""A local cluster with two executor processes, against one machine."""

import json
import os
import subprocess
import sys
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path

import pytest

from monitor import query, refresh_monitor
from tests.helpers import append, row, statuses, value, watch

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
CHECKS = """
import os, pathlib, signal

def short(trace):
    fuse = pathlib.Path(__file__).with_name("fuse")
    if trace.request_id == "r70" and fuse.exists():
        fuse.unlink()
        os.kill(os.getppid(), signal.SIGKILL)  # the Spark task that started this process
    return len(trace.response) < 11
"""


def submit(tmp_path, *arguments):
    spark_home = Path(find_spec("pyspark").origin).parent
    settings = {"SPARK_HOME": str(spark_home), "SPARK_LOCAL_IP": "127.0.0.1", "SPARK_SCALA_VERSION": "2.13"}
    settings |= {"PYSPARK_PYTHON": sys.executable, "SPARK_WORKER_DIR": str(tmp_path / "work")}
    options = ["--master", "local-cluster[2,1,1024]", "--conf", "spark.ui.enabled=false"]
    options += ["--conf", "spark.default.parallelism=2"]
    words = [spark_home / "bin/spark-submit", *options, ROOT / "jobs/spark_job.py", *arguments, "--json"]
    ran = subprocess.run(words, env=os.environ | settings, cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert "[\n" in ran.stdout, ran.stdout + ran.stderr
    reports, _ = json.JSONDecoder().raw_decode(ran.stdout, ran.stdout.index("[\n"))
    return {report["endpoint_name"]: report for report in reports}


def test_the_table_equals_one_machines_after_a_task_fails(tmp_path, log, model_server):
    for day in range(5):
        rows = [row(day * 60 + n, age=timedelta(days=day, minutes=5)) for n in range(60)]
        append(log.with_name(f"{day}.jsonl"), [*rows, rows[0], row(f"no id {day}", request_id=None), {"bad": day}])
    (tmp_path / "checks.py").write_text(CHECKS)
    model_server.no_marker, model_server.latency = "Answer 1", 0.02
    config = {"metrics": ["safety", "groundedness", "short"], "judge": {"concurrency": 5, "batch": False}}
    config["custom_metrics"] = {"short": {"function": "checks:short", "folder": str(tmp_path)}}
    one, many = (watch(log.parent, name, **config) for name in ("one", "many"))
    expected = refresh_monitor("one")
    (tmp_path / "fuse").touch()
    model_server.peak_in_flight = 0

    report = submit(tmp_path, "many")["many"]

    assert not (tmp_path / "fuse").exists()
    assert report["problems"] == []
    assert (report["ingested"], report["judged"], report["set_aside"]) == (305, 305, expected.set_aside)
    assert 1 < model_server.peak_in_flight <= 5
    same = "select * exclude (endpoint_name, assessment_timestamp, judge_cost_usd) from {} order by request_id"
    assert query(same.format(many.evaluated_traces_table)).equals(query(same.format(one.evaluated_traces_table)))
    assert value("select count(*) from assessments where endpoint_name = 'many'") == 305 * 3


def test_the_executors_share_one_budget(tmp_path, log, model_server):
    append(log, (row(n, age=timedelta(days=3)) for n in range(400)))
    watch(log, judge={"daily_budget_usd": 0.05, "batch": False, "price": {"input": 1, "output": 5}})

    [report] = submit(tmp_path).values()

    assert "daily budget" in report["problems"][0]
    assert 0.025 < report["cost_usd"] <= 0.05
    assert value("select sum(cost_usd) from assessments") == pytest.approx(report["cost_usd"])
    assert statuses() == {"processed": len(model_server.calls), "to_process": 400 - len(model_server.calls)}
    assert value("select sum(reserved_usd) from judge_spend") == 0
