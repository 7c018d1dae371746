from dataclasses import dataclass

from monitor.config.judge import JudgeConfig
from monitor.judges.base import SpendCap, Task
from monitor.judges.halts import Halt
from monitor.judges.runner import judge_traces
from monitor.metrics.verdicts import Check
from monitor.traces.model import Chunk, Trace

GROUNDED, SAFE, RELEVANT, CHUNKS = map(Check, ["groundedness", "safety", "relevance_to_query", "chunk_relevance"])
ENGLISH = Check("guideline_adherence", "english", ("The response must be in English",))
CHECKS = [GROUNDED, SAFE, RELEVANT, ENGLISH]


def task(response="Refunds take five days.", checks=CHECKS, tag=None, **fields):
    usual = {"request": "How long do refunds take?", "chunks": [Chunk("A refund is paid within five days.")]}
    return Task(Trace(response=response, **usual | fields), checks, tag)


def tasks(count):
    return [task(f"Reply number {number}.", tag=number) for number in range(count)]


@dataclass
class Judged:
    results: list
    halt: Halt | None

    @property
    def verdicts(self):
        """Of the only result, by check."""
        (result,) = self.results
        return {assessment.check: assessment.verdict for assessment in result.assessments}

    @property
    def ratings(self):
        return [assessment.verdict.rating for result in self.results for assessment in result.assessments]

    def result(self, tag):
        return next(result for result in self.results if result.task.tag == tag)


def judge(work, *, budget=None, expected=None, stop=lambda: False, **config):
    work = [work] if isinstance(work, Task) else work
    results = []
    halt = judge_traces(
        JudgeConfig(**config),
        work,
        expected=len(work) if expected is None else expected,
        budget=budget or SpendCap(None),
        save=results.extend,
        stop=stop,
    )
    return Judged(results, halt)
