import time
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from monitor.errors import BadRowError
from monitor.traces.rows.reader import RowReader

MOMENT = datetime(2027, 1, 25, 14, 5, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())


@pytest.fixture(autouse=True)
def host_far_from_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Kolkata")
        time.tzset()
        yield
    time.tzset()


def read(value, **settings):
    return RowReader(**settings).read({"time": value, "request": "q"}).timestamp


@pytest.mark.parametrize(
    "value",
    [
        *(kind(SECONDS * 1000**power) for power in range(4) for kind in (int, str, Decimal)),
        *(float(SECONDS), f"{SECONDS}.0", f"{SECONDS},000", MOMENT, MOMENT.replace(tzinfo=None)),
        *("2027-01-25T14:05:00Z", " 2027-01-25 14:05 ", "2027-01-25T15:05:00.000000000+01:00", "20270125T140500Z"),
        *("2027-01-25 14:05:00 UTC", "2027-01-25 14:05:00,000", "2027-01-25 14:05:00+00", "2027-01-25t14:05:00z"),
        *("2027-01-25 15:05:00 +0100 CET", "2027-01-25T15:05+01:00[Europe/Oslo]", "2027-01-25 09:05 EST"),
        *("Mon, 25 Jan 2027 14:05:00 GMT", "Mon, 25 Jan 2027 09:05:00 -0500", "Mon Jan 25 14:05:00 2027"),
        *("January 25, 2027 at 2:05 PM", "Jan 25th 2027, 2:05pm", "25-Jan-27 14:05", "25/Jan/2027:14:05:00 +0000"),
        *("Mon Jan 25 2027 15:05:00 GMT+0100 (Central European Standard Time)", "2027-01-25 16:05 UTC+2"),
        *("25/01/2027 14:05", "1/25/2027, 2:05:00\u202fPM", "1/25/27 14:05", "25.01.2027 14.05", "2027/1/25 14:05"),
        *("2027年1月25日 14:05", "20270125140500", 202701251405, "46412.586805555556", 46412.586805555556),
    ],
)
def test_spellings(value):
    moment = read(value)
    assert (moment, moment.tzinfo) == (MOMENT, UTC)


@pytest.mark.parametrize("value", [None, "", "  ", float("nan")])
def test_empty_is_none(value):
    assert read(value) is None


def test_the_zone_applies_only_where_none_is_given():
    for value in ("2027-01-25 15:05", "25.1.2027 15:05", "2027-01-25T14:05Z", SECONDS):
        assert read(value, timezone="Europe/Oslo") == MOMENT
    assert read(date(2027, 7, 1), timezone="Europe/Oslo") == datetime(2027, 6, 30, 22, tzinfo=UTC)
    assert read("2027-01-25 08:05 CST", timezone="America/Chicago") == MOMENT


def test_date_order():
    assert read("01/02/2027", date_order="day_first").month == 2
    assert read("01/02/2027", date_order="month_first").month == 1
    assert read("2027/01/02", date_order="day_first").month == 1
    assert read("03/03/2027").month == 3
    with pytest.raises(BadRowError, match="check the source's date_order"):
        read("25/01/2027", date_order="month_first")


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ("01/02/2027", "set the source's date_order"),
        ("01.02.2027 10:00", "set the source's date_order"),
        ("25/01/27", "set the source's date_order"),
        ("Jan 25 14:05", "lacks its year"),
        ("January 2027", "lacks its year, month or day"),
        ("2027-01-25 19:35 IST", "zone IST"),
        ("1.80089E+12", "lost its last digits"),
        *((value, "ISO 8601") for value in ("14:05", "Monday", "yesterday", "2027-02-30", "2027", 0, -5, 1e30, True)),
    ],
)
def test_refusals_name_the_column_the_value_and_the_fix(value, reason):
    with pytest.raises(BadRowError, match=reason) as caught:
        read(value)
    assert str(caught.value).startswith(f"column 'time': '{str(value)[0].replace('T', 't')}")


def test_date_and_time_in_two_columns():
    assert RowReader().read({"Date": "25/01/2027", "Time": "14:05", "request": "q"}).timestamp == MOMENT
