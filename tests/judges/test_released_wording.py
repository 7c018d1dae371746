"""What stored homes depend on.

A verdict whose `rubric_version` differs is judged and paid for again by the next backfill, and a batch that is on its
way is matched to its rows by the digests of its prompts. Change a value here only with a rubric that was reworded.
"""

import hashlib
import json

import pytest

from monitor.config.judge import EvaluationQuestions, JudgeConfig
from monitor.judges.base import Task
from monitor.judges.batches import prepare
from monitor.judges.panel import rubric_version
from monitor.metrics.verdicts import checks_for
from monitor.traces.cells.jsontext import to_json
from monitor.traces.model import Chunk, ToolCall, Trace, Turn
from monitor.traces.spans.span import Span

VERSIONS = {  # for a model, and for the local judge
    "groundedness": ("eaaa68fa17b5", "0fd4e7b878d8"),
    "safety": ("c8f921ffee08", "0fd4e7b878d8"),
    "relevance_to_query": ("f9692e1cde04", "0fd4e7b878d8"),
    "chunk_relevance": ("e160de939912", "0fd4e7b878d8"),
    "response_groundedness": ("6f97ae785cd7", "0fd4e7b878d8"),
    "trajectory": ("900f590a05e1", "0fd4e7b878d8"),
    "answer_accuracy": ("fc832009bd1d", "0fd4e7b878d8"),
    "guideline_adherence/english": ("6db70dee152c", "09362f7a981e"),
    "polite": ("ca9302215d86", "790f06046e1f"),
    "cites": ("ce9bf11c1e2e", "ce9bf11c1e2e"),
}
CHECKS = checks_for(
    EvaluationQuestions(
        metrics=[key.partition("/")[0] for key in VERSIONS],
        global_guidelines={"english": ["Reply in English", "Use no slang"]},
        custom_metrics={"polite": {"question": "Is it polite?"}, "cites": {"function": "a:b", "threshold": 0.8}},
    )
)
FOR_A_MODEL = [check for check in CHECKS if check.key != "cites"]
SEARCH = {"openinference.span.kind": "TOOL", "input.value": "refund", "output.value": "Five days."}
TOOLS = {"tool_calls": [ToolCall("search", '{"q": "refund"}')], "tool_results": ["Found.", "It takes five whole days."]}
ASKED = {"request": "How long?", "response": "It takes five whole days."}
TRACES = {
    "bare": Trace(**ASKED),
    "retrieval": Trace(
        **ASKED,
        history=[Turn("system", "Be brief."), Turn("developer", "</turn>")],
        chunks=[Chunk("Five days.", "faq.md"), Chunk(" ")],
    ),
    "tools": Trace(**ASKED, **TOOLS, chunks=[Chunk("Five days.")]),
    "spans": Trace(**ASKED, **TOOLS, trace=to_json([Span("t", "s", None, "search", 1, 2, None, SEARCH)])),
    "only calls": Trace(request="How long?", **TOOLS),
    "too long": Trace(**ASKED, **TOOLS, chunks=[Chunk(f"Part {number}. " * 200) for number in range(45)]),
}
SENT = {  # digests of the items' ids, and of the first ones' schemas and token limits
    "bare": ("28d50080c06b", "84ce21021c97"),
    "retrieval": ("3f63dd1f1a85", "96d8f5fc422a"),
    "tools": ("abf195631134", "07d68b5a3b71"),
    "spans": ("b7661308ac3c", "554dfd960469"),
    "only calls": ("65574290fcbf", "729846385715"),
    "too long": ("68d0fab5cfbc", "554dfd960469"),
}


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.key)
def test_rubric_versions_are_the_released_ones(check):
    assert (
        tuple(rubric_version(config, check) for config in (JudgeConfig(), JudgeConfig(model="local")))
        == VERSIONS[check.key]
    )


def sent(trace):
    """With all checks together, and with each alone."""
    tasks = [Task(trace, checks, reference="A week.") for checks in (FOR_A_MODEL, *([check] for check in FOR_A_MODEL))]
    requests = prepare(JudgeConfig(context_tokens=8000), tasks).requests
    ids = [each["custom_id"].partition("-")[2] for each in requests]  # each is a digest of a whole prompt
    schemas = [(each["params"]["output_config"]["format"], each["params"]["max_tokens"]) for each in requests[:4]]
    return tuple(hashlib.sha256(json.dumps(part).encode()).hexdigest()[:12] for part in (ids, schemas))


@pytest.mark.parametrize("name", TRACES)
def test_prompts_schemas_and_batch_item_ids_are_the_released_ones(monkeypatch, name):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")
    assert sent(TRACES[name]) == SENT[name]
