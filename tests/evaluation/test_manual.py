import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from monitor import compare
from monitor.config.evaluation import EvaluationConfig
from tests.helpers import code_blocks

ROOT = Path(__file__).parents[2]


def example(language):
    [text] = code_blocks("docs/evaluation.md", language)
    return text


@pytest.mark.slow
def test_the_walk_through_shows_the_regression(tmp_path, monkeypatch):
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    shell = ["sh", "-e", "-c", example("sh")]
    done = subprocess.run(shell, cwd=tmp_path, env=os.environ | path, capture_output=True, text=True, check=False)
    assert done.stderr.endswith("Failed: bad is worse than good on response_groundedness.\n")
    assert done.returncode == 1
    assert (tmp_path / "radar.svg").exists()
    monkeypatch.setenv("MONITOR_HOME", str(tmp_path / "demo"))
    assert compare("good", "bad")["response_groundedness"].upper < -0.3
    assert "groundedness" in compare("1.0", "1.1", endpoint_name="larkspur-help", since="7d").regressions


def test_the_python_example(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    exec(example("python"), {})
    assert capsys.readouterr().out.endswith("too few items to tell\n")


def test_the_yaml_example():
    assert EvaluationConfig.parse(yaml.safe_load(example("yaml"))).app.name == "support-bot at http://localhost:8000/v1"


@pytest.mark.slow
def test_the_shipped_configuration_runs_and_shows_the_regression(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    config = shutil.copytree(ROOT / "conf", tmp_path / "conf") / "eval.yaml"
    assert cli("eval", "--config", config, "--fail-under", "0.8").code == 0
    assert len(json.loads((config.parent / "eval-output" / "workflow_output.json").read_text())) == 24
    bad = ["--app", "monitor.demo.versions:bad", "--alias", "candidate", "--baseline", "current"]
    outcome = cli("eval", "--config", config, *bad, "--fail-on-regression")
    assert (outcome.code, outcome.err) == (1, "Failed: candidate is worse than current on response_groundedness.\n")
