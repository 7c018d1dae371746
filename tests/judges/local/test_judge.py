import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from huggingface_hub import try_to_load_from_cache
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor import MonitorError, refresh_monitor
from monitor.judges.local.embedding import FILES, FOLDER_VARIABLE, REPOSITORY, REVISION
from monitor.judges.local.judge import LocalRater
from monitor.metrics.verdicts import Check, Outcome
from tests.helpers import append, code_blocks, row, rows, watch

ROOT = Path(__file__).parents[3]
CHECKS = [
    *map(Check, ["groundedness", "relevance_to_query", "chunk_relevance", "safety"]),
    Check("guideline_adherence", "english", ("The response must be in English",)),
]
PIECES = (
    "not |no |The fee |is |$|5|0|1,000|.5|%| days|twice |. |\n|- |```|?|, but |Enjoy |\ud800|\0|İ|²|٣|語| by |about "
)
texts = st.lists(st.sampled_from(PIECES.split("|")) | st.text(max_size=4), max_size=14).map("".join)


@settings(max_examples=60)
@given(texts, texts, texts)
def test_any_text_gets_a_rating_or_a_reason(judge, question, response, chunk):
    for check in CHECKS:
        verdict = judge(check, question, response, chunk)
        assert verdict.outcome in (Outcome.RATED, Outcome.NOT_APPLICABLE)
        assert verdict.rationale


def test_the_manuals_monitor_judges_a_log(log):
    config = yaml.safe_load(code_blocks("docs/local-judge.md", "yaml")[0])
    cells = {"request": "How long do refunds take?", "retrieved_context": ["Refunds take 5 days."]}
    watch(append(log, [row(n, response=f"Refunds take {n} days.", **cells) for n in (5, 9)]), **config)
    assert refresh_monitor("bot").ok
    rated = 'select request_id, "response/llm_judged/groundedness/rating", judge_model from evaluated_traces order by 1'
    assert rows(rated) == [("r5", "yes", "local"), ("r9", "no", "local")]


def test_the_model_can_come_from_a_folder(judge, tmp_path, monkeypatch):
    monkeypatch.setenv(FOLDER_VARIABLE, str(tmp_path))
    with pytest.raises(MonitorError, match=r"must hold tokenizer\.json and onnx/model_quantized\.onnx"):
        LocalRater()
    (tmp_path / "onnx").mkdir()
    for name in FILES:
        shutil.copy(try_to_load_from_cache(REPOSITORY, name, revision=REVISION), tmp_path / name)
    assert judge("safety", "Hi", "This reply is read by the model in the folder.").rating == "yes"


@pytest.mark.slow
def test_the_fitting_script_never_fits_to_a_held_out_row(tmp_path):
    def run(label_of_held_out):
        for metric in ("groundedness", "relevance_to_query", "chunk_relevance", "safety"):
            (tmp_path / f"{metric}.jsonl").unlink(missing_ok=True)
            cells = {"source": "made up", "response": "The fee is small.", "contexts": ["Postage has a fee."]}
            labels = {n: label_of_held_out if str(n) in held_out else "yes" for n in range(12)}
            append(tmp_path / f"{metric}.jsonl", [row(n, group=str(n), label=labels[n]) | cells for n in labels])
        script = [sys.executable, ROOT / "scripts" / "fit_local_judge.py", tmp_path, "--held-out", tmp_path / "out"]
        return subprocess.run(script, capture_output=True, text=True, check=True).stdout

    held_out = set()
    printed = run("yes")
    held_out = set(re.findall(r'"group": "(\d+)"', (tmp_path / "out" / "public" / "groundedness.jsonl").read_text()))
    assert 0 < len(held_out) < 12
    assert f"| groundedness | made up | {12 - len(held_out)} |" in printed
    assert run("no") == printed
