"""Correcting how a source's times are read moves the stored rows, with all that hangs on them."""

from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest

from monitor import StorageError, forget, update_monitor
from monitor.common import clock
from monitor.pipeline import remapping
from monitor.warehouse.retiming import Retiming
from tests.helpers import NAME, append, rows, statuses, value
from tests.privacy.helpers import deliver, span
from tests.publishing.targets import Delta, Sqlite
from tests.sources.helpers import follow, refresh, save, slow_but, stored
from tests.sources.test_remapping import refused, table  # noqa: F401 (a fixture)

pytestmark = pytest.mark.integration

ZONE = "America/Bogota"  # five hours behind UTC
JUDGED = {"metrics": ["safety"], "sample": 1, "judge": {"batch": False}}


@pytest.fixture
def times(travel):
    """Four hours apart, so that some rows change their day."""
    travel(to=clock.now().replace(hour=12))
    return [clock.now().replace(microsecond=0) - timedelta(hours=4 * n, minutes=5) for n in reversed(range(8))]


def logged(times, zone=ZONE, *, ids=True):
    return [
        {"ts": f"{time.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M:%S}", "question": f"Q{n}", "answer": f"A{n}"}
        | ({"request_id": f"r{n}"} if ids else {})
        for n, time in enumerate(times)
    ]


def correct(**source):
    update_monitor(NAME, {"source": source})
    return refresh()


def verdicts():
    return rows("select request_id, metric, rating, assessed_at from assessments order by all")


def assert_at(times):
    assert stored("timestamp, date") == [(time, time.date()) for time in sorted(times)]


@pytest.mark.parametrize("kind", slow_but(["delta"], ["delta", "sqlite"]))
def test_rows_move_with_their_verdicts_and_their_published_copies(log, home, model_server, times, tmp_path, kind):
    target = Delta(str(tmp_path / "published")) if kind == "delta" else Sqlite(tmp_path / "published.db")
    content = logged(times)
    content[3]["ts"] = times[3].isoformat()
    deliver(home, sent := span("a" * 32, input_value="Why?", output_value="Because."))
    follow(append(log, content), **JUDGED, publish=target.url)
    before, calls = (stored(), verdicts()), len(model_server.calls)
    sent_at = value("select timestamp from evaluated_traces where request_id = ?", sent.trace_id)

    report = correct(timezone=ZONE)
    assert (report.ok, report.ingested, report.notes) == (True, 0, ["Stored rows moved to their corrected times: 7."])
    assert_at([*times, sent_at])
    assert ((stored(), verdicts()), len(model_server.calls), statuses()) == (before, calls, {"processed": 9})
    target.assert_equal_to_the_view()
    assert refresh().notes == []


def test_a_table_with_no_ids_can_be_corrected_twice(table, times):  # noqa: F811
    content = logged(times, ids=False)
    for each in content[::2]:
        each |= {"question": "ping", "answer": "pong", "other": "x"}
    follow(table([{"other": "x"} | each for each in content]))
    ids = stored()
    for zone, hours in (("America/Caracas", -1), (ZONE, 0)):
        assert correct(timezone=zone).ingested == 0
        assert_at([time + timedelta(hours=hours) for time in times])
        assert stored() == ids
    refused({"columns": {"response": "other"}})


@pytest.mark.parametrize("mixed", [False, True])
def test_rows_that_the_source_has_dropped_move_if_none_of_its_times_names_a_zone(log, home, times, mixed):
    content = logged(times)
    if mixed:
        content[-1]["ts"] = times[-1].isoformat()
    deliver(home, span("a" * 32, input_value="Why?", output_value="Because."))
    follow(save(log, content))
    sent_at = value("select timestamp from evaluated_traces where request = 'Why?'")
    save(log, content[3:])
    notes = correct(timezone=ZONE).notes
    assert_at([*(time - timedelta(hours=5 * mixed) for time in times[:3]), *times[3:], sent_at])
    assert ("Stored rows that keep their time, since the source does not show it: 3." in notes) == mixed


def test_rows_that_seemed_to_lie_ahead_move_back_and_a_forgotten_one_stays_away(log, times):
    follow(append(log, logged(times, "Asia/Tokyo", ids=False)), redact="all")
    forget(NAME, value("select request_id from evaluated_traces where request = 'Q0'"))
    assert correct(timezone="Asia/Tokyo").ingested == 0
    assert_at(times[1:])


def test_requests_that_share_an_id_each_get_their_own_time(log, times):
    follow(append(log, [each | {"request_id": "same"} for each in logged(times)]))
    assert correct(timezone=ZONE).ingested == 0
    assert stored("request, timestamp") == [(f"Q{n}", time) for n, time in enumerate(times)]


@pytest.mark.parametrize("first_column", ["ts", "when"])
def test_another_column_of_times_is_followed(log, times, first_column):
    content = [
        {first_column: times[0].isoformat(), "asked": time.isoformat(), "question": f"Q{n}", "answer": "A"}
        for n, time in enumerate(times)
    ]
    follow(append(log, content))
    ids = stored()
    correct(columns={"timestamp": "asked"})
    assert_at(times)
    assert stored() == ids


def test_the_order_of_day_and_month_is_followed_unless_a_row_would_be_lost_or_lie_ahead(log, travel):
    travel(to=clock.now().replace(2027, 6, 20))
    row = {"question": "Q", "answer": "A"}
    follow({"url": str(append(log, [row | {"ts": "03/06/2027 10:00"}])), "date_order": "day_first"})
    correct(date_order="month_first")
    assert [str(day) for day in stored("date")] == ["2027-03-06"]
    for unfit in ("06/19/2027 10:00", "06/11/2027 10:00"):
        save(log, [row | {"ts": "03/06/2027 10:00"}, row | {"ts": unfit}])
        refresh()
        refused({"date_order": "day_first"})


class Killed(BaseException):
    pass


@pytest.mark.parametrize("then_zone", slow_but([ZONE], [ZONE, "UTC"]))
@pytest.mark.parametrize("moment", ["before requests", "after requests", "after assessments"])
def test_a_kill_leaves_no_row_moved_twice_or_judged_again(log, model_server, times, monkeypatch, moment, then_zone):
    follow(save(log, logged(times)), **JUDGED)
    save(log, logged(times)[4:])
    calls = len(model_server.calls)
    owner, name = (Retiming, "move_requests") if "requests" in moment else (remapping, "follow_requests")
    step = getattr(owner, name)

    def fatal(*arguments):
        if "after" in moment:
            step(*arguments)
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(owner, name, fatal)
        correct(timezone=ZONE)
    assert correct(timezone=then_zone).ok
    assert_at([time - timedelta(hours=5 * (then_zone == "UTC")) for time in times])
    assert (statuses(), len(model_server.calls)) == ({"processed": 8}, calls)


def test_nothing_is_judged_while_the_verdicts_cannot_follow(log, model_server, times, monkeypatch):
    follow(save(log, logged(times)), **JUDGED)
    calls = len(model_server.calls)

    def failing(*_):
        raise StorageError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(remapping, "follow_requests", failing)
        assert not correct(timezone=ZONE).ok
    assert refresh().ok
    assert_at(times)
    assert (statuses(), len(model_server.calls)) == ({"processed": 8}, calls)


@pytest.mark.parametrize("count", [1, 8])
def test_a_forgotten_row_of_a_table_with_no_ids_stays_away(table, times, count):  # noqa: F811
    follow(table(logged(times[:count], ids=False)))
    forget(NAME, value("select request_id from evaluated_traces where request = 'Q0'"))
    for zone in ("America/Caracas", ZONE):
        assert correct(timezone=zone).ingested == 0
    assert_at(times[1:count])


def test_a_source_that_is_down_delays_the_move(log, times):
    follow(save(log, logged(times)))
    update_monitor(NAME, {"source": {"timezone": ZONE}})
    log.unlink()
    assert "cannot be moved" in refresh().problems[0]
    save(log, logged(times))
    assert refresh().ok
    assert_at(times)
