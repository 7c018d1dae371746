"""Speed and cost of judging, beside arize-phoenix-evals, against a mock model: python -m benchmarks.judging

Ours is one refresh_monitor(), from reading the log to the stored results. Neither side's imports are timed.
"""

import argparse
import json
import os
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from benchmarks.parts import mock_model, workload
from benchmarks.parts.peers import run_peer
from monitor import create_monitor, query, refresh_monitor
from monitor.common.pricing import CACHE_READ_FACTOR, CACHE_WRITE_FACTOR, token_cost
from monitor.config.judge import JudgeConfig, Questions
from monitor.judges import batches
from monitor.judges.base import Task
from monitor.metrics.verdicts import checks_for
from monitor.traces.model import Chunk, Trace

LATENCY_SECONDS = 0.5
QUESTIONS = {"metrics": workload.METRICS, "global_guidelines": workload.GUIDELINES}


@dataclass
class Measured:
    traces: int
    counts: Counter  # the mock's
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    price_factor: float = 1.0

    @property
    def billed_input(self):
        """Characters a trace, each weighted by its price."""
        counts = self.counts
        chars = counts["fresh"] + CACHE_READ_FACTOR * counts["read"] + CACHE_WRITE_FACTOR * counts["written"]
        return self.price_factor * chars / self.traces

    @property
    def usd_per_thousand(self):
        output = self.price_factor * self.counts["output"] / self.traces
        tokens = (round(chars / mock_model.CHARS_PER_TOKEN) for chars in (self.billed_input, output))
        return 1000 * token_cost(workload.MODEL, *tokens)


def by_refresh(url, folder, count):
    name, now = f"judging-{count}", datetime.now(UTC).isoformat()
    log = folder / f"{name}.jsonl"
    rows = ({"request_id": f"r{number}", "timestamp": now, **workload.trace(number)} for number in range(count))
    log.write_text("".join(json.dumps(row) + "\n" for row in rows))
    judge = {"model": workload.MODEL, "base_url": url, "concurrency": workload.IN_FLIGHT, "batch": False}
    config = {"source": str(log), "sample": 1, "judge": judge, **QUESTIONS}
    table = create_monitor(endpoint_name=name, monitoring_config=config).evaluated_traces_table
    started, cpu = time.perf_counter(), time.process_time()
    report = refresh_monitor(name)
    times = time.perf_counter() - started, time.process_time() - cpu
    stored = query(f"""select count(*) from {table} where "response/overall_assessment/rating" = 'yes'""").item()
    assert stored == count, report
    return Measured(count, mock_model.take_counts(url), *times)


def by_batch(url, count):
    checks = checks_for(Questions.parse(QUESTIONS))
    tasks = [
        Task(
            Trace(request=t["request"], response=t["response"], chunks=list(map(Chunk, t["retrieved_context"]))), checks
        )
        for t in map(workload.trace, range(count))
    ]
    prepared = batches.prepare(JudgeConfig(model=workload.MODEL, base_url=url), tasks)
    collected = batches.collect(prepared.intent, batches.submit(prepared), tasks)
    assert sum(len(result.assessments) for result in collected.results) == count * workload.RATINGS
    return Measured(count, mock_model.take_counts(url), price_factor=batches.DISCOUNT)


def by_peer(url, count):
    times = run_peer("phoenix", url, count)
    return Measured(count, mock_model.take_counts(url), *times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", type=int, default=20_000, help="the peer, being slower, gets a tenth as many")
    count = parser.parse_args().traces
    with tempfile.TemporaryDirectory() as folder, mock_model.running(LATENCY_SECONDS) as url:
        os.environ.update(MONITOR_HOME=f"{folder}/home", ANTHROPIC_API_KEY="dummy", ANTHROPIC_BASE_URL=url)
        alone, ten = (by_refresh(url, Path(folder), few) for few in (1, 10))
        ours, batch, peer = by_refresh(url, Path(folder), count), by_batch(url, 1000), by_peer(url, count // 10)

    print(f"\n{'':34}{'traces/s':>9}{'ratio':>7}{'CPU ms':>8}{'calls':>7}{'in flight':>11}")
    for label, run in {"arize-phoenix-evals": peer, "ours, ingested and stored": ours}.items():
        speed = run.traces / run.seconds
        print(
            f"{label:34}{speed:9.1f}{speed * peer.seconds / peer.traces:7.1f}{1000 * run.cpu_seconds / run.traces:8.2f}"
            f"{run.counts['calls'] / run.traces:7.1f}{run.counts['peak_in_flight']:11}"
        )
    missed = Counter(fresh=batch.counts["fresh"], output=batch.counts["output"])
    missed["written"] = batch.counts["read"] + batch.counts["written"]
    costs = {
        "arize-phoenix-evals": peer,
        "ours, warm cache": ours,
        "ours, 10 traces from a cold cache": ten,
        "ours, 1 trace, no cache": alone,
        "ours by batch, warm cache": batch,
        "ours by batch, no cache hit": Measured(batch.traces, missed, price_factor=batches.DISCOUNT),
    }
    print(f"\n{'':34}{'billed input':>13}{'ratio':>7}{'$ per 1,000':>13}{'ratio':>7}")
    for label, run in costs.items():
        print(
            f"{label:34}{run.billed_input:13,.0f}{run.billed_input / peer.billed_input:7.2f}"
            f"{run.usd_per_thousand:13.3f}{run.usd_per_thousand / peer.usd_per_thousand:7.2f}"
        )
    print(f"\nWith one call a trace, no tool can pass {workload.IN_FLIGHT / LATENCY_SECONDS:g} traces/s.")
    print("Targets: 7 times the traces/s; 0.5 of the billed input, and 0.25 by batch; a third of the dollars.")


if __name__ == "__main__":
    main()
