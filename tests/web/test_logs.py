"""Finding requests, paging through them and exporting them."""

import csv
import io
import json
from itertools import pairwise

import pytest

from monitor import refresh_monitor, update_monitor
from monitor.web.pages import logs
from tests.helpers import NAME, append, row, watch
from tests.web.helpers import BASE, listed, visit

pytestmark = pytest.mark.integration

LOGS = f"{BASE}/logs"


def test_filters(filled, client):
    wanted = {
        "q=qUESTION+11%3F": [11],
        "q=r119": [119],
        "q=.*": [],
        "q=%27+or+1%3D1+--": [],
        "verdict=no&q=answer+3": [30, 32, 34, 36, 38],
        "verdict=no&metric=safety": [],
        "verdict=refused": [101],
        "verdict=not_applicable&metric=groundedness": [102],
        "status=error": [100],
        "status=skipped": [100],
        "version=2&verdict=yes&min_ms=136": [37, 39],
        "session=s1": [102],
        "range=2h": [0, 1],
    }
    for query, numbers in wanted.items():
        assert listed(client, f"{LOGS}?{query}") == [f"r{n}" for n in numbers], query


def test_a_misspelt_metric_is_refused_and_a_former_one_is_not(filled, client):
    for page in ("logs", "failing", "export.csv", "export.jsonl"):
        assert "did you mean 'groundedness'" in visit(client, f"{BASE}/{page}", 400, metric="groundednes").text
    failed = listed(client, f"{LOGS}?verdict=no&metric=groundedness")
    update_monitor(NAME, {"metrics": ["safety"], "alerts": []})
    assert listed(client, f"{LOGS}?verdict=no&metric=Groundedness") == failed != []


def test_paging_reaches_each_row_once_though_times_are_equal(client, log, monkeypatch):
    monkeypatch.setattr(logs, "PAGE_ROWS", 4)
    moment = row(0)["timestamp"]
    watch(append(log, [row(n, timestamp=moment) for n in range(11)]), metrics=[])
    refresh_monitor(NAME)
    pages = [visit(client, LOGS)]
    while older := pages[-1].values("href", rel="next"):
        pages.append(visit(client, older[0]))
    assert sorted(found for page in pages for found in page.request_ids) == sorted(f"r{n}" for n in range(11))
    assert "11 requests" in pages[0].text
    assert "had no metrics" in pages[0].text
    for newer, page in pairwise(pages):
        assert visit(client, page.values("href", rel="prev")[0]).request_ids == newer.request_ids


def test_paging_crosses_days(filled, client):
    assert listed(client, LOGS) == [f"r{n}" for n in range(120)]


def test_an_export_holds_every_matching_row(filled, client):
    lines = [json.loads(line) for line in client.get(f"{BASE}/export.jsonl?version=1").text.splitlines()]
    assert [line["request_id"] for line in lines] == [f"r{n}" for n in range(40, 120)]
    assert lines[0]["retrieved_context"] == [{"content": "Fact 40.", "doc_uri": None}]
    text = client.get(f"{BASE}/export.csv?verdict=no&range=24h").content.decode("utf-8-sig")
    ratings = [line["response/llm_judged/groundedness/rating"] for line in csv.DictReader(io.StringIO(text))]
    assert ratings == ["no"] * 12


@pytest.mark.parametrize("address", [f"{BASE}/export.csv", "/sql.csv?sql=from+evaluated_traces"])
def test_no_exported_cell_is_a_formula(client, log, address):
    watch(append(log, [row(1, request='=HYPERLINK("x")', response="Grüße,\n你好")]), metrics=[])
    refresh_monitor(NAME)
    [line] = csv.DictReader(io.StringIO(client.get(address).content.decode("utf-8-sig")))
    assert (line["request"], line["response"]) == ('\'=HYPERLINK("x")', "Grüße,\n你好")
