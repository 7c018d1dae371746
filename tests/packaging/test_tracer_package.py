"""agent-monitor-tracer, installed by pip into clean environments."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from monitor import refresh_monitor
from tests.helpers import rows
from tests.tracing.collector import Collector
from tests.tracing.helpers import traces_in
from tests.tracing.test_manual import START

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXCHANGE = ("How long does a refund take?", "Refunds take five days.")
EVERY_PUBLIC_NAME = """
from concurrent.futures import ThreadPoolExecutor
from monitor import ConfigError
from monitor.tracing import *

@trace(TraceType.LLM)
def stream():
    yield {"model": "gpt-4o-mini", "created": 1, "choices": [{"index": 0, "delta": {"content": "Because."}}]}
    yield {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}

configure(endpoint_name="names", app_version="1")
with Tracer(TraceType.AGENT), ThreadPoolExecutor() as pool:
    pool.submit(carry(lambda: list(stream()))).result()
    for metadata in (LlmMetadata("gpt-4o-mini", {"prompt": 1, "completion": 1}), EmbeddingMetadata("small")):
        with Tracer() as step:
            step.set_parameters([0.5], metadata)
    tracer_provider().get_tracer("library").start_span("work").end()
    track(input="Why?", response="Because.", retrieval_context=["So."], token_cost="$0.5", completion_time="2 s")
try:
    instrument_llama_index()
except ConfigError as error:
    print(error)
assert flush() and not dropped_spans()
"""


def run(*command, cwd, check=True, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=600, check=False)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done


class Environment:
    """Has no pip of its own, so that all it holds is what the test installed."""

    def __init__(self, folder):
        self.folder, self._python = folder, folder / "bin" / "python"
        run(sys.executable, "-m", "venv", "--without-pip", folder, cwd=folder.parent)

    def pip(self, *arguments):
        run(sys.executable, "-m", "pip", "--python", self._python, *arguments, cwd=self.folder)

    def install(self, *arguments):
        self.pip("install", "--constraint", ROOT / "constraints.txt", *arguments)

    def python(self, *arguments, **options):
        return run(self._python, *arguments, cwd=self.folder, **options)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of the sources as they are on disk."""
    folder = tmp_path_factory.mktemp("clone")
    for name in ("monitor", "packaging"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    for command in ("init", "add .", "-c user.name=Test -c user.email=test@example.com commit -m Sources"):
        run("git", *command.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(clone, tmp_path_factory):
    """Built from the sdist, away from the repository."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=clone / "packaging" / "tracer")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", *folder.iterdir(), cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_tracer_is_small_and_works_alone(source, wheel, clone, tmp_path):
    app = Environment(tmp_path / "app")
    app.install(wheel if source == "wheel" else f"git+{clone.as_uri()}#subdirectory=packaging/tracer")
    size = sum(path.stat().st_size for path in (app.folder / "lib").rglob("*") if path.is_file())
    print(f"{size / 1e6:.1f} MB installed")
    assert size < 20e6

    app.python("-c", START)
    refresh_monitor("default")
    assert rows("select request, response from evaluated_traces") == [EXCHANGE]

    collector = Collector()
    try:
        app.python("-c", START, MONITOR_TRACING_URL=collector.url)
    finally:
        collector.close()
    assert [(trace.request, trace.response) for trace in traces_in(collector.spans)] == [EXCHANGE]

    done = app.python("-c", EVERY_PUBLIC_NAME)
    assert "pip install llama-index-core" in done.stdout
    assert "failed" not in done.stderr

    for arguments in (("-c", "from monitor import create_monitor"), ("-m", "monitor", "serve")):
        done = app.python(*arguments, check=False)
        assert done.returncode == 1
        assert "Install agent-monitor, the full package." in done.stderr.splitlines()[-1]


def test_the_tracer_works_from_a_plain_folder(wheel, tmp_path):
    """As AWS Lambda has it."""
    app = Environment(tmp_path / "app")
    app.install("--target", tmp_path / "bundle", wheel)
    app.python("-c", START, PYTHONPATH=str(tmp_path / "bundle"))
    refresh_monitor("default")
    assert rows("select request, response from evaluated_traces") == [EXCHANGE]


@pytest.mark.parametrize("how", [(), ("--editable",)], ids=["copied", "editable"])
def test_either_distribution_can_be_removed_from_beside_the_other(how, wheel, clone, tmp_path):
    app = Environment(tmp_path / "app")

    def has_full_package():
        code = "import monitor.tracing, importlib.util; print(bool(importlib.util.find_spec('monitor.refresh')))"
        return app.python("-c", code).stdout.strip() == "True"

    app.install("--no-deps", *how, clone)
    app.install(wheel)
    assert has_full_package()
    app.pip("uninstall", "--yes", "agent-monitor-tracer")
    assert has_full_package() and (app.folder / "bin" / "monitor").exists()
    app.install(wheel)
    app.pip("uninstall", "--yes", "agent-monitor")
    assert not has_full_package()
