"""The pages in Chromium, served by `monitor serve`."""

import re
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from monitor.common import links
from monitor.demo.story import ENDPOINT, run_demo
from tests.helpers import rows, value
from tests.processes import eventually, serving
from tests.web.helpers import BASE
from tests.web.hostile import hostile_pages

pytestmark = pytest.mark.slow
WAIT_MS = 90_000
expect.set_options(timeout=WAIT_MS)


@contextmanager
def browsing(folder, **options):
    """Fails if a script does, a dialog opens, the policy refuses anything of ours, or anything is fetched elsewhere."""
    with serving(folder) as daemon, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, faults = browser.new_page(base_url=daemon.url, timezone_id="Asia/Kathmandu", **options), []
        page.set_default_timeout(WAIT_MS)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("console", lambda said: "plotly" in said.location["url"] or faults.append(said.text))
        page.on("request", lambda request: request.url.startswith(daemon.url) or faults.append(request.url))
        yield page
        assert faults == []


def test_three_clicks_lead_from_the_demos_alert_to_the_failing_span(home, tmp_path):
    run_demo(home, lambda _: None, lambda *_: None)
    with browsing(tmp_path, viewport={"width": 1280, "height": 720}) as page:
        page.goto("/")
        page.get_by_role("link", name="See the failing requests").first.click()
        page.locator("tbody tr", has_not_text="Chunk relevance").get_by_role("link").first.click()
        page.get_by_role("link", name="Go to the failing span").click()
        span = page.locator("#culprit")
        expect(span.locator("summary").first).to_be_in_viewport()
        expect(span.locator("summary").first).to_contain_text(re.compile(r"llm\s*✕ Groundedness"))
        request_id = re.search("/requests/([^#]+)", page.url)[1]
        expect(span).to_contain_text(value("select response from evaluated_traces where request_id = ?", request_id))

        verdict = page.get_by_role("form", name="Groundedness")
        verdict.get_by_role("button", name="Disagree").click()
        expect(verdict.get_by_role("button", name="Disagree")).to_have_attribute("aria-pressed", "true")
        assert rows("select request_id, metric, rating from feedback") == [(request_id, "groundedness", "yes")]

        page.get_by_role("link", name="What is failing").click()
        expect(page.locator(".topic").first).to_be_visible()
        page.goto(links.monitor_page("", ENDPOINT) + "/versions")
        expect(page.locator(".radar[data-drawn] .scatterlayer .trace")).to_have_count(2)


def test_a_click_on_a_bar_opens_its_rows_and_they_can_be_added_to_evals(filled, tmp_path):
    with browsing(tmp_path) as page:
        for layer, verdict in ((1, "yes"), (0, "no")):
            page.goto(f"{BASE}?range=7d")
            chart = page.get_by_role("region", name="Groundedness").locator("[data-drawn]")
            chart.scroll_into_view_if_needed()
            bar = chart.locator(".barlayer .trace").nth(layer).locator(".point").nth(-3)
            bar.hover(force=True)
            expect(chart.locator(".hoverlayer")).to_contain_text(
                re.compile(r"From \w+ \d+, (00|06|12|18):00.*Failed: 3")
            )
            bar.click(force=True)
            page.wait_for_url(f"**/logs?*verdict={verdict}")
            expect(page.locator("tbody tr")).to_have_count(3)
        page.get_by_label("Select all on this page").check()
        expect(page.get_by_text("3 selected")).to_be_visible()
        page.get_by_text("Add to evals").click()
        page.get_by_role("button", name="Add", exact=True).click()
        expect(page.get_by_role("status")).to_contain_text("failures: 3 added")

        page.get_by_label("Time range").click()
        page.get_by_role("link", name="Last 24 hours").click()
        page.get_by_label("Verdict").select_option("Passed")
        page.wait_for_url("**/logs?range=24h&metric=groundedness&verdict=yes")
        with page.expect_download() as download:
            page.get_by_role("link", name="Export JSONL").click()
        assert len(download.value.path().read_text().splitlines()) == 12

        runs = f"{BASE}/runs"
        eventually(lambda: page.goto(runs) and page.get_by_text("Running").count() == 0)
        before = page.get_by_role("region", name="Runs").locator("tbody tr").count()
        page.get_by_role("button", name="Run now").click()
        expect(page.get_by_role("status")).to_contain_text("is starting")
        eventually(
            lambda: page.goto(runs) and page.get_by_role("region", name="Runs").locator("tbody tr").count() > before
        )


def test_markup_in_the_logs_does_nothing_and_fits_a_phone(log, model_server, tmp_path):
    addresses = hostile_pages(log, model_server)
    with browsing(tmp_path, viewport={"width": 390, "height": 4000}, color_scheme="dark") as page:
        for address in addresses:
            page.goto(address)
            expect(page.locator("[data-chart]:not([data-drawn])")).to_have_count(0)
            assert page.locator("main img, main script").count() == 0
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, address
