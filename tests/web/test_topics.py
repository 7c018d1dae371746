"""What is failing."""

from datetime import timedelta

import pytest

from monitor import MonitorError, refresh_monitor
from monitor.web.pages import failing
from tests.helpers import NAME, append, row, watch
from tests.web.helpers import BASE, visit

REFUNDS = ["How do I get a refund?", "I want a refund for my order", "Can you refund my payment?"]
PASSWORDS = ["I forgot my password", "How can I reset my password?", "My password does not work"]


@pytest.mark.slow
def test_failures_are_grouped_by_topic_with_their_trend(client, log, model_server):
    model_server.no_marker = "made up"
    failed = [(REFUNDS[n % 3], n * 2) for n in range(12)] + [(PASSWORDS[n % 3], n) for n in range(9)]
    rows = [
        row(n, request=question, response=f"{n} is made up", age=timedelta(hours=hours / (1 if n < 12 else 4)))
        for n, (question, hours) in enumerate([*failed, ("Is the moon made of cheese?", 40)])
    ]
    watch(append(log, rows + [row(n, age=timedelta(minutes=(n - 100) * 24)) for n in range(100, 160)]))
    refresh_monitor(NAME)
    text = visit(client, f"{BASE}/failing", range="24h").text
    assert "22 judged requests failed" in text
    refunds, passwords, other = text.split("% of failures")[:3]
    assert "refund" in refunds.rpartition("ask about.")[2]
    assert refunds.endswith(" 12 54.5")
    assert not passwords.lstrip().startswith("↑ Rising")
    assert other.lstrip().startswith("↑ Rising")
    assert other.endswith("Unlike any other 1 4.5")
    # In a month that holds one day of traffic everything is recent, and that is no trend.
    assert "Rising" not in visit(client, f"{BASE}/failing", range="30d").text


def test_without_the_model_the_page_says_why(filled, client, monkeypatch):
    def fail():
        raise MonitorError("The model cannot be fetched.")

    monkeypatch.setattr(failing, "load_model", fail)
    text = visit(client, f"{BASE}/failing").text
    assert "20 judged requests failed" in text
    assert "The model cannot be fetched. List them instead" in text
    assert "Nothing failed" in visit(client, f"{BASE}/failing", metric="safety").text
