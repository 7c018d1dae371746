"""What evaluating and comparing take beyond the app and the judge's model, from Python and from the command line.

The app is traced and answers at once, and the one metric needs a reference that no item has, so no model is called.
The baseline is that app called in a bare loop, with its spans captured.
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from monitor import compare, evaluate
from monitor.tracing import LlmMetadata, Tracer, TraceType
from monitor.tracing.active import captured

SIZES = (1, 10_000)
METRIC = "answer_accuracy"


def app(question: str) -> str:
    with Tracer(TraceType.RETRIEVER, input=question) as search:
        search.set_parameters([f"Page {page} has a few words on {question} " * 8 for page in range(3)])
    with Tracer(TraceType.LLM, input=question) as model:
        reply = f"This is what I know of {question} " * 4
        model.set_parameters(reply, LlmMetadata(model="gpt-4o-mini", tokenCount={"prompt": 300, "completion": 40}))
    return reply


def bare_loop(questions: list[str]) -> None:
    for question in questions:
        with captured(), Tracer():
            app(question)


def command(*words: object) -> None:
    subprocess.run([sys.executable, "-m", "monitor", *map(str, words)], check=True, capture_output=True)


def timed(work: Callable[[], object]) -> tuple[float, float]:
    def cpu() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    wall, used = time.perf_counter(), cpu()
    work()
    return time.perf_counter() - wall, cpu() - used


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MONITOR_HOME"] = f"{folder}/home"
        evaluate(["Warming up"], app, [METRIC], judge="local")
        print(f"{'':<30}{'items':>7}{'wall s':>9}{'CPU s':>9}{'CPU / bare loop':>17}")
        for size in SIZES:
            questions = [f"question {number}" for number in range(size)]
            file = Path(folder, "items.jsonl")
            file.write_text("".join(json.dumps({"question": question}) + "\n" for question in questions))
            options = "--app", "benchmarks.evaluation:app", "--metrics", METRIC, "--judge", "local", "--alias", "b"
            in_python = partial(evaluate, file, app, [METRIC], "a", "local")
            steps: dict[str, Callable[[], object]] = {
                "bare loop": partial(bare_loop, questions),
                "evaluate()": in_python,
                "evaluate(output_dir=...)": partial(in_python, output_dir=f"{folder}/out"),
                "monitor eval": partial(command, "eval", file, *options),
                "compare()": partial(compare, "a", "b"),
                "monitor compare": partial(command, "compare", "a", "b"),
            }
            times = {name: timed(work) for name, work in steps.items()}
            for name, (wall, cpu) in times.items():
                ratio = f"{cpu / times['bare loop'][1]:.1f}" if size > 1 else ""
                print(f"{name:<30}{size:>7,}{wall:>9.2f}{cpu:>9.2f}{ratio:>17}")


if __name__ == "__main__":
    main()
