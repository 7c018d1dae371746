import shutil
from datetime import timedelta

import pytest

from monitor import refresh_monitor
from tests.helpers import NAME, append, row, watch
from tests.model_server import refusal
from tests.web.helpers import client_of


@pytest.fixture
def client():
    with client_of() as client:
        yield client


@pytest.fixture(scope="session")
def _kept(tmp_path_factory):
    return tmp_path_factory.mktemp("kept") / "home"


@pytest.fixture
def filled(_kept, home, request):
    """120 requests, an hour apart, r0 the newest. Version 2 served the last 40, and made up every other answer.

    r100 ended in an error, the judge refused r101, and r102 has no documents. One line cannot be read.
    """
    if _kept.exists():
        shutil.copytree(_kept, home, dirs_exist_ok=True)
        return
    judge, log = request.getfixturevalue("model_server"), _kept.with_name("app.jsonl")
    judge.rate = lambda call, name: "no" if "made up" in call.prompt and name == "groundedness" else "yes"
    judge.fail(refusal(), when="Question 101?")
    rows = [
        row(n, age=timedelta(hours=n, minutes=30), app_version="2" if n < 40 else "1", execution_time_ms=100 + n)
        for n in range(120)
    ]
    for each in rows[:40:2]:
        each["response"] += " This is made up."
    rows[100] |= {"status_code": 500, "response": None}
    rows[102] |= {"retrieved_context": None, "session_id": "s1"}
    log.write_text("{broken\n")
    rule = {"name": "ungrounded", "metric": "groundedness", "max_fail_rate": 0.05}
    watch(append(log, rows), metrics=["groundedness", "safety", "chunk_relevance"], alerts=[rule])
    assert refresh_monitor(NAME).alerts["ungrounded"] == "TRIGGERED"
    shutil.copytree(home, _kept)
