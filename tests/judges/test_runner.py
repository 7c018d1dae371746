"""A run as its caller sees it: setup, saving, stopping and errors."""

import asyncio
import gc
import importlib
import itertools
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from monitor.config.judge import JudgeConfig
from monitor.errors import MonitorError
from monitor.judges import halts, runner
from monitor.judges.base import SpendCap
from monitor.judges.halts import Halt
from monitor.judges.panel import destination, missing_setup
from monitor.judges.runner import judge_traces
from monitor.metrics.verdicts import Outcome, Verdict
from tests.judges.helpers import GROUNDED, SAFE, judge, task, tasks
from tests.model_server import KEY


def endless():
    return (task(f"Reply number {number}.", tag=number) for number in itertools.count())


def start(work, save, *, budget=None, stop=lambda: False):
    config = JudgeConfig(concurrency=4)
    return judge_traces(config, work, expected=1, budget=budget or SpendCap(None), save=save, stop=stop)


def test_importing_the_runner_loads_no_model_library():
    code = "import sys, monitor.judges.runner; print({'anthropic', 'onnxruntime', 'genai_prices'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_without_a_key_nothing_is_judged_and_the_reason_says_what_to_set():
    judged = judge(tasks(2))
    assert (judged.results, judged.halt.cause) == ([], halts.NO_KEY)
    assert "Set ANTHROPIC_API_KEY, or choose judge.model: local" in judged.halt.detail
    assert missing_setup(JudgeConfig(model="local")) is None


@pytest.mark.parametrize(
    ("key", "base_url", "problem"),
    [
        ("sk-\u201csecret", None, "Set ANTHROPIC_API_KEY again"),
        (KEY, "http://me:secret@127.0.0.1:1", "Take the user and password out"),
        (KEY, "${NOT_SET}", "NOT_SET is not set"),
        (KEY, "${GATEWAY}", "Set judge.base_url to an address"),
    ],
)
def test_a_bad_setting_is_named_but_not_shown(monkeypatch, key, base_url, problem):
    monkeypatch.setenv("ANTHROPIC_API_KEY", key)
    monkeypatch.setenv("GATEWAY", "secret.example:port")
    reason = missing_setup(JudgeConfig(base_url=base_url))
    assert problem in reason
    assert "secret" not in reason


@pytest.mark.parametrize("name", ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"])
def test_a_key_works_with_the_newline_that_a_file_gave_it(model_server, monkeypatch, name):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    monkeypatch.setenv(name, KEY + "\n")
    assert judge(task()).ratings == ["yes"] * 4


def test_the_destination_is_a_host_without_credentials(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    assert destination(JudgeConfig()) == "Judged text is sent to claude-haiku-5-5 at api.anthropic.com."
    monkeypatch.setenv("GATEWAY", "https://me:secret@llm.example:8443/secret")
    assert destination(JudgeConfig(base_url="${GATEWAY}")).endswith(" at llm.example:8443.")
    assert "stays on this machine" in destination(JudgeConfig(model="local"))


def test_runs_work_side_by_side_and_inside_an_event_loop(model_server):
    async def notebook_cell():
        return judge(tasks(5))

    thresholds = gc.get_threshold()
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(asyncio.run, notebook_cell()) for _ in range(3)]
    assert [each.result().ratings for each in runs] == [["yes"] * 20] * 3
    assert gc.get_threshold() == thresholds


def test_results_are_saved_as_they_come_while_calls_go_on(model_server, monkeypatch):
    monkeypatch.setattr(runner, "SAVE_SECONDS", 0.01)
    saving, moved_on, saved = threading.Event(), threading.Event(), []

    def work():
        yield from tasks(30)[:1]
        assert saving.wait(5)
        yield from tasks(30)[1:]
        moved_on.set()

    def slow_save(results):
        saving.set()
        assert moved_on.wait(5)
        saved.extend(result.task.tag for result in results)

    assert start(work(), slow_save) is None
    assert sorted(saved) == list(range(30))


def test_stopping_keeps_calls_in_flight_and_pulls_only_a_little_ahead(model_server):
    model_server.latency = 0.2
    work, saved = endless(), []
    assert start(work, saved.extend, stop=lambda: len(model_server.calls) >= 4) is None
    assert sorted(result.task.tag for result in saved) == [0, 1, 2, 3]
    assert (len(model_server.calls), model_server.peak_in_flight) == (4, 4)
    assert next(work).tag <= 8


def test_a_run_stopped_from_the_start_does_nothing(model_server):
    assert judge(tasks(3), stop=lambda: True).results == model_server.calls == []


def test_ctrl_c_saves_what_was_paid_for(model_server):
    importlib.import_module("polars")  # it installs a SIGINT handler of its own
    model_server.latency = 0.05
    saved = []

    def interrupt_at_the_sixth(call, name):
        if "number 5." in call.prompt and name == "safety":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return "yes"

    model_server.rate = interrupt_at_the_sixth
    with pytest.raises(KeyboardInterrupt):
        start(itertools.islice(endless(), 200), saved.extend)
    assert 100 > len(saved) == len(model_server.calls) >= 6


def test_an_error_from_the_tasks_is_raised_after_saving(model_server):
    def work():
        yield from tasks(20)
        raise OSError("disk")

    saved = []
    with pytest.raises(OSError, match="disk"):
        start(work(), saved.extend)
    assert len(saved) == len(model_server.calls) >= 12


def test_an_error_from_save_stops_the_run(model_server, monkeypatch):
    monkeypatch.setattr(runner, "SAVE_SECONDS", 0.01)
    with pytest.raises(ZeroDivisionError):
        start(endless(), lambda results: 1 / 0)


@pytest.mark.parametrize("method", ["reserve", "settle"])
def test_an_error_from_the_budget_is_raised_after_saving(model_server, method):
    budget, saved = SpendCap(None), []
    works = getattr(budget, method)
    setattr(budget, method, lambda *usd: works(*usd) if len(model_server.calls) < 6 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        start(endless(), saved.extend, budget=budget)
    assert len(saved) == len(model_server.calls) >= 6


class Picky:
    """Stands in for the local judge, to fail as the real one is not known to."""

    def assess(self, trace, checks):
        assert GROUNDED not in checks
        return [Verdict.rated(1 / len(trace.response.strip("!")), "Fine.") for _ in checks]


def test_the_local_judge_is_free_and_one_bad_trace_stops_nothing(model_server, monkeypatch):
    monkeypatch.setattr("monitor.judges.local.judge.LocalRater", Picky)
    work = [task(text, [GROUNDED, SAFE], tag=text, chunks=[]) for text in ("!", "Hello")]
    judged = judge(work, model="local", budget=SpendCap(0))
    assert [a.verdict.outcome for a in judged.result("!").assessments] == [Outcome.NOT_APPLICABLE, Outcome.ERROR]
    safety = judged.result("Hello").assessments[1]
    assert (safety.verdict.rating, safety.model, safety.cost_usd) == ("yes", "local", 0)
    assert (judged.halt, model_server.calls) == (None, [])


def test_a_local_judge_that_cannot_load_halts(monkeypatch):
    def unavailable():
        raise MonitorError("The model cannot be downloaded.")

    monkeypatch.setattr("monitor.judges.local.judge.LocalRater", unavailable)
    assert judge(task(), model="local").halt == Halt(halts.NO_LOCAL_MODEL, "The model cannot be downloaded.")
