import re
import shlex

import pytest
import yaml

from monitor import create_monitor, refresh_monitor, update_monitor
from monitor.alerts.own_failures import PARTS
from monitor.config.alerts import defaults_of, ready_made_sql
from tests.alerts.helpers import traffic
from tests.helpers import append, code_blocks, page_text

PAGE = "docs/alerts.md"


@pytest.mark.slow
def test_the_examples_work(log, judge, receiver, cli, capsys, monkeypatch):
    monkeypatch.setenv("SLACK_HOOK", f"{receiver.url}/hook")
    monkeypatch.delenv("PAGERDUTY_KEY", raising=False)
    append(log, traffic("." * 20 + "x" * 8))
    create_monitor("support-bot", {"source": str(log), "sample": 1, "metrics": ["groundedness", "safety"]})
    for example in reversed(code_blocks(PAGE, "yaml")):
        update_monitor("support-bot", yaml.safe_load(example))
    assert refresh_monitor("support-bot").alerts == {"ungrounded": "TRIGGERED", "error_rate": "OK", "slow": "OK"}
    assert len(receiver.taken()) == 1
    exec(*code_blocks(PAGE, "python"), {})
    assert capsys.readouterr().out.count("TRIGGERED") == 2
    for line in code_blocks(PAGE, "sh")[0].splitlines():
        assert cli(*shlex.split(line, comments=True)[1:]).code == 0, line


def test_the_tables_match_the_code():
    for name in ready_made_sql():
        defaults = defaults_of(name)
        row = rf"\| `{name}` \|.*\| {defaults['op']} {defaults['threshold']} \| {defaults.get('window', 'today')}"
        assert re.search(row, page_text(PAGE)), name
    assert all(f"| `monitor/{part}` |" in page_text(PAGE) for part in PARTS)
