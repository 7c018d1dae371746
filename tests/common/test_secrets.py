"""No secret reaches a table, a log, a page, a report or an error, whether its use works or fails."""

import logging
import socket

import pytest
from fastapi.testclient import TestClient

from monitor import MonitorError, create_monitor, get_monitor, refresh_monitor
from monitor.registry.database import Registry
from monitor.web.app import create_app
from tests.helpers import NAME, append, row
from tests.model_server import KEY, error
from tests.privacy.helpers import files_holding

SECRET = "hush-hush"
ALWAYS = {"name": "always", "sql": "select 1", "op": ">", "threshold": 0}


@pytest.fixture
def refusing():
    """An address of this test's own, at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def everything_shown(cli, caplog):
    shown = [repr(get_monitor(NAME))]
    commands = [["run"], ["status"], ["status", "--json"], ["get", NAME], ["get", NAME, "--json"], ["list", "--json"]]
    for words in [*commands, ["alerts", "list"], ["sql", "from alert_events"], ["sql", "from set_aside_rows"]]:
        ran = cli(*words)
        assert ran.code in (0, 1)
        shown += [ran.out, ran.err]
    client = TestClient(create_app(Registry()), "http://127.0.0.1")
    for path in ("/", "/metrics", *(f"/monitors/{NAME}{page}" for page in ("", "/runs", "/alerts", "/logs"))):
        shown.append(client.get(path).raise_for_status().text)
    return "\n".join([*shown, caplog.text])


@pytest.mark.slow
@pytest.mark.parametrize("written", ["as a part", "as the whole", "out"])
def test_addresses_that_fail(home, cli, caplog, monkeypatch, refusing, written):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("PART", SECRET)

    def setting(name, template):
        if written == "as the whole":
            monkeypatch.setenv(name, template.format(SECRET))
            return f"${{{name}}}"
        return template.format(SECRET if written == "out" else "${PART}")

    database, hook = setting("DB", f"postgresql://app:{{}}@{refusing}/app"), setting("HOOK", f"http://{refusing}/{{}}")
    mail = {"email": "oncall@example.com", "smtp": setting("SMTP", f"smtp://app:{{}}@{refusing}")}
    pager = {"pagerduty": setting("ROUTING", "{}"), "url": f"http://{refusing}/"}
    places = {"source": {"url": database, "table": "log"}, "publish": database, "heartbeat": hook}
    judge = {
        "model": "openai/any",
        "base_url": setting("LLM", f"http://app:{{}}@{refusing}/v1"),
        "daily_budget_usd": None,
    }
    places |= {"judge": judge, "metrics": ["safety"]}
    create_monitor(NAME, places | {"alerts": [ALWAYS], "notify": [{"webhook": hook}, {"slack": hook}, mail, pager]})
    shown = everything_shown(cli, caplog)
    assert "Cannot read" in shown and SECRET not in shown
    assert written == "out" or files_holding(home, SECRET) == []


def test_a_secret_in_the_path_of_a_source_that_works(home, tmp_path, cli, caplog, monkeypatch):
    monkeypatch.setenv("PART", SECRET)
    (tmp_path / SECRET).mkdir()
    append(tmp_path / SECRET / "app.jsonl", [row(1), row(2, timestamp="never")])
    create_monitor(NAME, {"source": f"{tmp_path}/${{PART}}/*.jsonl"})
    shown = everything_shown(cli, caplog)
    assert "1 new" in shown and SECRET not in shown and files_holding(home, SECRET) == []
    append(tmp_path / SECRET / "app.jsonl", [row(3)])
    report = refresh_monitor(NAME)
    assert (report.ingested, report.duplicates) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 401])
def test_a_judge_that_repeats_its_key(log, home, cli, caplog, model_server, hurry, status):
    model_server.fail(error(status, f"The key {KEY} is not allowed to do that."), times=99)
    create_monitor(NAME, {"source": str(append(log, [row(1)])), "sample": 1, "metrics": ["safety"]})
    shown = str(refresh_monitor(NAME)) + everything_shown(cli, caplog)
    assert model_server.calls and KEY not in shown and files_holding(home, KEY) == []


@pytest.mark.parametrize(
    "config",
    [
        {"source": {"url": f"postgresql://app:{SECRET}@db/app", "tabel": "log"}},
        {"source": [f"postgresql://app:{SECRET}@db/app"]},
        {"publish": {"url": f"postgresql://app:{SECRET}@db/app", "table": 5}},
        {"notify": [{"webhook": f"htps://example.com/{SECRET}"}]},
        {"notify": [f"https://example.com/{SECRET}"]},
        {"notify": [{"email": "a@example.com", "smtp": f"smpt://app:{SECRET}@mail"}]},
    ],
)
def test_a_refused_configuration_is_not_repeated(config):
    with pytest.raises(MonitorError) as refusal:
        create_monitor(NAME, config)
    assert SECRET not in f"{refusal.value} {refusal.value.__cause__}"


def test_a_registry_that_cannot_be_reached(cli, monkeypatch, refusing):
    monkeypatch.setenv("MONITOR_REGISTRY_URL", f"postgresql://app:{SECRET}@{refusing}/app?password={SECRET}")
    ran = cli("status")
    assert ran.code == 1 and "Cannot use the registry" in ran.err and SECRET not in ran.err
