"""The overview, the charts, the alerts and the runs."""

from datetime import timedelta

import pytest

from monitor import create_monitor, get_monitor, refresh_monitor, update_monitor
from monitor.web.formats import percent
from tests.helpers import NAME, append, row, value, watch
from tests.web.helpers import BASE, Page, client_of, listed, visit


def test_the_overview_leads_from_the_alert_to_its_rows(filled, client):
    page = visit(client, "/")
    for text in ("Firing ungrounded", "Requests 24", "Backlog 0", "Groundedness 50.0%", "Safety 100%", "of $25"):
        assert text in page.text
    failing = next(link for link in page.values("href", **{"class": "button"}) if "/logs" in link)
    assert listed(client, failing) == [f"r{n}" for n in range(0, 40, 2)]


def test_the_charts_add_up_and_each_bar_opens_its_rows(filled, client):
    page = visit(client, BASE, range="7d")
    charts, grounded = page.charts, page.charts["Groundedness"]
    assert sum(charts["Requests"]["Requests"]["values"]) == 120
    assert [sum(grounded[name]["values"]) for name in ("Failed", "Passed")] == [20, 97]
    assert "Failed 20 Passed 97 Needs review 1 Not applicable 1" in page.text
    assert "Median latency 160 ms" in page.text
    assert [(mark["kind"], mark["label"]) for mark in grounded["marks"]] == [("version", "2"), ("alert", "ungrounded")]
    for layer in (grounded["Failed"], grounded["Passed"], charts["Errors"]["Errors"]):
        count, link = max(zip(layer["values"], layer["links"], strict=True))
        assert len(listed(client, link)) == count > 0
    assert "No data The logs give no token counts." in page.text
    assert "No data No request ended in an error." in visit(client, BASE, range="24h").text


def test_the_rate_is_the_weighted_one_of_sql(client, log, model_server):
    model_server.no_marker = "made up"
    watch(append(log, [row(n) for n in range(60)]), sample=0.2)
    refresh_monitor(NAME)
    update_monitor(NAME, {"sample": 1})
    append(log, [row(n, response=f"{n} is made up") for n in range(60, 72)])
    refresh_monitor(NAME)
    rate = value("select weighted_rate(outcome, rating, sample_probability) from verdicts where metric = 'safety'")
    assert rate["pass_rate"] > value("select avg((rating = 'yes')::int) from verdicts where metric = 'safety'") + 0.1
    shown = "Safety {} pass; 95% interval {} to {}".format(*(percent(rate[k]) for k in ("pass_rate", "lower", "upper")))
    assert shown in visit(client, BASE).text


def test_alerts_and_runs_have_their_history(filled, client):
    alerts = visit(client, f"{BASE}/alerts").text
    assert "groundedness fails more than 5%" in alerts
    assert "ungrounded No data → Firing" in alerts
    runs = visit(client, f"{BASE}/runs").text
    assert "Stored 120" in runs
    assert "app.jsonl, line 1" in runs
    assert "{broken" in runs


def test_run_now_pause_and_resume():
    watch(None)
    asked = []
    client = client_of(run_now=lambda name: asked.append(name) or not get_monitor(name).monitoring_config["paused"])
    assert "is starting" in Page(client.post(f"{BASE}/run", data={"next": f"{BASE}/runs"})).text
    assert asked == [NAME]
    assert "is starting" not in visit(client, f"{BASE}/runs").text
    assert "Resume" in Page(client.post(f"{BASE}/pause")).text
    assert "is paused" in Page(client.post(f"{BASE}/run"), 409).text
    client.post(f"{BASE}/resume")
    assert not get_monitor(NAME).monitoring_config["paused"]


def test_empty_pages_say_what_to_do(client):
    hints = {"/": "create_monitor(", "/datasets": "Add to evals", "/evaluations": "monitor eval"}
    for address, hint in hints.items():
        assert hint in visit(client, address).text
    create_monitor(NAME)
    hints = {"": "/v1/traces", "/logs": "/v1/traces", "/failing": "until it has metrics", "/versions": "app_version"}
    for address, hint in (hints | {"/alerts": "max_fail_rate", "/runs": "Press Run now"}).items():
        assert hint in visit(client, BASE + address).text
    assert client.get(f"{BASE}/export.csv").text.count("\n") == 1


def test_the_default_range_finds_the_requests(client, log, travel):
    watch(append(log, [row(1, age=timedelta(days=3))]), metrics=[])
    refresh_monitor(NAME)
    assert "Last 7 days" in visit(client, BASE).text.partition("Last hour")[0]
    assert "Show all time" in visit(client, BASE, range="1h").text
    travel(days=60)
    assert listed(client, f"{BASE}/logs") == ["r1"]


def test_a_damaged_table_hides_no_other_monitor(filled, client, home):
    create_monitor("other")
    for file in home.glob("tables/*/requests/date=*/*.parquet"):
        file.write_bytes(b"damaged")
    page = visit(client, "/")
    assert "Cannot read the tables" in page.text
    assert "other" in page.values("aria-label")
    assert "Cannot read the tables" in visit(client, BASE, 503).text
    visit(client, f"{BASE}/export.csv", 503)


def test_monitors_are_paged_and_grouped_by_experiment(client, monkeypatch):
    monkeypatch.setattr("monitor.web.pages.overview.PAGE_MONITORS", 2)
    for name, experiment in (("a", "7"), ("b", None), ("c", None)):
        create_monitor(name, experiment_id=experiment)
    assert {"b", "c"} <= set(visit(client, "/").values("aria-label"))
    assert "All 3 monitors b c a " in visit(client, "/").text
    assert "Experiment 7 Its evaluations a " in visit(client, "/", page=2).text


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("range=soon", "not a duration"),
        ("since=never", "since must be a time"),
        ("since=2026-02-01&until=2026-01-01", "must start before it ends"),
        ("verdict=yess", "did you mean 'yes'"),
        ("min_ms=fast", "whole number"),
        ("before=x", "not a place in the list"),
        ("q=" + "x" * 1001, "longer than 1,000"),
    ],
    ids=lambda text: text[:12],
)
def test_a_bad_address_says_why(client, query, cause):
    create_monitor(NAME)
    assert cause in visit(client, f"{BASE}/logs?{query}", 400).text
