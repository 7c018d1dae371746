"""The whole product in one test: a log, its verdicts, a pass rate, and a notice."""

import pytest

from monitor import refresh_monitor
from tests.alerts.conftest import receiver  # noqa: F401
from tests.helpers import NAME, append, row, rows, watch


@pytest.mark.smoke
def test_a_log_of_bad_answers_ends_in_a_notice(log, model_server, receiver):  # noqa: F811
    model_server.no_marker = "Invented"
    rule = {"name": "ungrounded", "metric": "groundedness", "max_fail_rate": 0.05}
    watch(append(log, map(row, range(20))), metrics=["groundedness"], alerts=[rule], notify=receiver.channel)
    assert refresh_monitor(NAME).alerts == {"ungrounded": "OK"}

    append(log, [row(number, response=f"Invented {number}.") for number in range(20, 40)])
    report = refresh_monitor(NAME)
    assert (report.read, report.ingested, report.judged, report.problems) == (20, 20, 20, [])
    assert rows("select sum(passed)::int, sum(failed)::int from pass_rates where metric = 'groundedness'") == [(20, 20)]
    assert receiver.heard() == [("ungrounded", "TRIGGERED")]
