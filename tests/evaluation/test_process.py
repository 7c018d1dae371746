"""An evaluation leaves the user's process as it found it."""

import asyncio
import gc
import importlib
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from monitor import ConfigError, evaluate, list_monitors, tracing
from monitor.config.evaluation import EvaluationConfig
from monitor.evaluation.answering import answer_all
from monitor.evaluation.apps import App
from monitor.registry.items import Item
from tests.evaluation.helpers import agent, answers, echo, items


def state():
    patched = threading.Thread.start, ThreadPoolExecutor.submit, subprocess.Popen.__init__
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    return patched, handlers, gc.get_threshold(), list(sys.path), dict(os.environ), Path.cwd()


def evaluation_threads_end():
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("evaluation")]
    for thread in threads:
        thread.join(20)
    return not any(thread.is_alive() for thread in threads)


async def in_a_thread(question):
    return await asyncio.to_thread(echo, question)


@pytest.mark.parametrize("app", [echo, in_a_thread, f"{__name__}:in_a_thread", lambda question: 1 / 0])
def test_nothing_stays_changed(model_server, app):
    before = state()
    evaluate(items(3), app, ["safety"])
    assert state() == before
    assert evaluation_threads_end()


def test_nothing_stays_changed_after_an_error_or_ctrl_c():
    before, started, cancelled = state(), threading.Event(), threading.Event()
    with pytest.raises(ConfigError):
        answers("no_such_module:answer")

    async def hangs(question):
        try:
            started.set()
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    def interrupt(progress):
        started.wait(20)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        answer_all(App("hangs", hangs, False), [Item("1", "Why?")], EvaluationConfig(data="d"), interrupt)
    assert (state(), cancelled.is_set(), evaluation_threads_end()) == (before, True, True)


def test_an_evaluation_that_outlasts_an_earlier_one_still_follows_its_threads():
    before, first_began, second_began = state(), threading.Event(), threading.Event()

    def early(question):
        first_began.set()
        return str(second_began.wait(60))

    def late(question):
        second_began.set()
        first.result(60)
        return pool.submit(agent, question).result()

    with ThreadPoolExecutor(2) as pool:
        first = pool.submit(answers, early)
        assert first_began.wait(60)
        [row] = answers(late)
    assert (row["input_tokens"], state()) == (100, before)


def test_a_call_that_was_given_up_is_followed_until_it_ends(monkeypatch):
    monkeypatch.setenv("MONITOR_ENDPOINT_NAME", "live")
    before, released = state(), threading.Event()

    def app(question):
        released.wait(60)
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(agent, question).result()

    assert "did not answer" in answers(app, timeout=1)[0]["error"]
    released.set()
    assert evaluation_threads_end()
    assert tracing.flush(60)
    assert (list_monitors(), state()) == ([], before)


def test_only_the_apps_own_subprocesses_have_tracing_off():
    def child(question=""):
        code = "import os; print(os.environ.get('MONITOR_TRACING'), end='')"
        return subprocess.check_output([sys.executable, "-S", "-c", code], text=True)

    began = threading.Event()
    with ThreadPoolExecutor(1) as server:
        of_real_traffic = server.submit(lambda: began.wait(60) and child())
        [row] = answers(lambda question: began.set() or f"{child()} {of_real_traffic.result()}")
    assert row["generated_answer"] == "off None"


def test_ctrl_c_ends_the_wait_for_a_loop_that_the_app_blocks_after_its_last_answer():
    importlib.import_module("polars")  # its SIGINT handler resumes a wait that has no timeout
    released, woke = threading.Event(), threading.Event()

    def block_the_loop():
        if asyncio.all_tasks():  # the evaluation's own are still running
            asyncio.get_running_loop().call_soon(block_the_loop)
            return
        time.sleep(0.3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(10)
        woke.set()

    async def app(question):
        asyncio.get_running_loop().call_soon(block_the_loop)
        return "Because."

    with pytest.raises(KeyboardInterrupt):
        answer_all(App("app", app, False), [Item("1", "Why?")], EvaluationConfig(data="d"), lambda _: None)
    waited_for_the_loop = woke.is_set()
    released.set()
    assert (waited_for_the_loop, evaluation_threads_end()) == (False, True)
