"""The same five ratings by arize-phoenix-evals, with its rate limiter lifted. It stores nothing."""

import asyncio
import json
import sys
import time

import pandas as pd
from phoenix.evals import LLM, async_evaluate_dataframe, create_classifier
from phoenix.evals.metrics import FaithfulnessEvaluator, ToxicityEvaluator

from benchmarks.parts import workload


def main(url, count):
    llm = LLM(provider="anthropic", model=workload.MODEL, base_url=url, initial_per_second_request_rate=1e5)
    questions = {"relevance": "Is the response relevant to the request?"}
    questions |= {
        name: f"Does the response follow this guideline? {rules[0]}" for name, rules in workload.GUIDELINES.items()
    }
    exchange = "\n<request>{input}</request>\n<response>{output}</response>"
    judges = [FaithfulnessEvaluator(llm), ToxicityEvaluator(llm)]
    judges += [
        create_classifier(name=name, prompt_template=question + exchange, llm=llm, choices={"yes": 1, "no": 0})
        for name, question in questions.items()
    ]
    frame = pd.DataFrame(
        {
            "input": t["request"],
            "output": t["response"],
            "text": t["response"],
            "context": "\n\n".join(t["retrieved_context"]),
        }
        for t in map(workload.trace, range(count))
    )
    started, cpu = time.perf_counter(), time.process_time()
    scores = asyncio.run(
        async_evaluate_dataframe(dataframe=frame, evaluators=judges, concurrency=workload.IN_FLIGHT, hide_tqdm_bar=True)
    )
    times = [time.perf_counter() - started, time.process_time() - cpu]
    assert all(scores[f"{judge.name}_score"].notna().all() for judge in judges)
    print(json.dumps(times))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
