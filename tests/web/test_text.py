"""Logged text stays text, on every page and in every address."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.common import links
from monitor.web import formats
from monitor.web.window import MOST_BARS, Window
from tests.web.helpers import HOSTILE, visit
from tests.web.hostile import hostile_pages


def test_no_page_turns_text_into_markup(client, log, model_server):
    for address in hostile_pages(log, model_server):
        page = visit(client, address)
        assert HOSTILE in page.text, address
        for tag, attributes in page.elements:
            assert tag not in ("script", "img") or attributes.get("src", "").startswith("/static/"), address
            assert not any(name == "style" or name.startswith("on") for name in attributes if name != "open"), address


@given(st.text(min_size=1) | st.text(".~/%2", min_size=1))
def test_any_name_is_one_segment(name):
    segment = links.segment(name)
    assert links.name_in(segment) == name
    assert "/" not in segment
    assert segment not in (".", "..")


@given(st.datetimes(datetime(1971, 1, 1), datetime(2100, 1, 1)), st.integers(1, 10**9))  # noqa: DTZ001
def test_bars_cover_a_window_exactly(since, seconds):
    window = Window(since := since.replace(tzinfo=UTC), since + timedelta(seconds=seconds))
    bars = list(window.bars.values())
    assert [bar.since for bar in bars] + [window.until] == [since] + [bar.until for bar in bars]
    assert len(bars) <= MOST_BARS + 1


@pytest.mark.parametrize(
    ("share", "text"), [(1, "100%"), (0.99999, ">99.9%"), (0.00001, "<0.1%"), (0, "0%"), (0.5, "50.0%"), (None, "–")]
)
def test_rounding_hides_no_failure(share, text):
    assert formats.percent(share) == text
