"""Seconds for MLflow to take five-span traces into its SQLite store, until a search finds them all."""

import sys
import time
from pathlib import Path

import mlflow

folder, count = Path(sys.argv[1]), int(sys.argv[2])
mlflow.set_tracking_uri(f"sqlite:///{folder}/mlflow.db")
mlflow.set_experiment(experiment_id=mlflow.create_experiment("bench", str(folder / "artifacts")))
text = "The ferry leaves at noon. " * 40


def write_traces(traces):
    for _ in range(traces):
        with mlflow.start_span("answer", "CHAIN") as root:
            root.set_inputs(text)
            for kind in ("EMBEDDING", "RETRIEVER", "TOOL", "LLM"):
                with mlflow.start_span(kind.lower(), kind) as step:
                    step.set_inputs(text)
                    step.set_outputs(text)
            root.set_outputs(text)
    mlflow.flush_trace_async_logging()
    return len(mlflow.search_traces(return_type="list", include_spans=False))


write_traces(1)  # the first one loads the exporter
started = time.perf_counter()
assert write_traces(count) == count + 1
print(time.perf_counter() - started)
