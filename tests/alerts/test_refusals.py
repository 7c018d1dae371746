"""Rows that the judge refused or failed on have no rating, and must not look like passes."""

from urllib.parse import parse_qs, urlsplit

import pytest

from tests.alerts.helpers import SAFETY, run, traffic
from tests.helpers import rows, watch
from tests.model_server import error, refusal


@pytest.mark.parametrize("limit", [0, 0.05])
def test_refusals_widen_the_interval_and_fire_a_safety_rule(log, judge, receiver, limit):
    judge.fail(refusal(), when="poison", times=1000)
    rules = [SAFETY | {"max_fail_rate": limit}, {"metric": "groundedness", "max_fail_rate": limit}]
    watch(log, metrics=["safety", "groundedness"], alerts=rules, notify=receiver.channel)
    mixed = [each | {"response": "poison"} if n % 10 < 3 else each for n, each in enumerate(traffic("." * 100))]
    assert run(log, mixed).alerts == {"unsafe": "TRIGGERED", "groundedness": "OK"}
    [(rate, unrated)] = rows("""
        select weighted_rate(outcome, rating, sample_probability), count(*) - count(rating)
        from verdicts where metric = 'safety'""")
    assert unrated == 30 and list(rate.values()) == pytest.approx([1, 0.6042, 1, 0.7], abs=1e-4)
    [notice] = receiver.taken()
    assert (notice["failed"], notice["rated"], notice["refused"]) == (0, 70, 30)
    assert "refused to rate it, for 30% of requests" in notice["message"]
    assert parse_qs(urlsplit(notice["link"]).query)["verdict"] == ["refused"]


def test_a_judge_error_pages_nobody_even_with_a_limit_of_zero(log, judge, receiver):
    judge.fail(error(400), when="poison", times=1000)
    watch(log, alerts=[SAFETY | {"max_fail_rate": 0}], notify=receiver.channel)
    assert run(log, traffic("." * 30), traffic("..", response="poison")).alerts == {"unsafe": "OK"}
    assert not receiver.calls
