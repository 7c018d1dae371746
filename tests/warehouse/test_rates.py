"""Sampling by risk, and the one definition of a rate."""

import random
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor import backfill_monitor, query, refresh_monitor
from monitor.sampling.risk import UNIFORM_SHARE, bands_for
from tests.helpers import NAME, append, row, rows, value, watch


def rate_of(sample):
    ratings, chances = zip(*sample, strict=True)
    verdicts = "(select unnest(?::varchar[]) as rating, unnest(?::double[]) as p)"
    return query(f"select unnest(weighted_rate('rated', rating, p)) from {verdicts}", [ratings, chances]).row(0)


@pytest.mark.parametrize("chance", [1, 0.01])
def test_with_equal_weights_the_interval_is_wilsons(chance):
    assert rate_of([("yes", chance)] * 8 + [("no", chance)] * 2) == pytest.approx((0.8, 0.4902, 0.9433, 1), abs=1e-4)
    assert rate_of([("yes", chance)] * 10) == pytest.approx((1, 0.7225, 1, 1), abs=1e-4)


@pytest.mark.parametrize("outcome", ["refused", "error", "waiting", "not_applicable"])
def test_the_interval_covers_whatever_the_refused_and_failed_rows_were(outcome):
    rated = [("yes", 0.1)] * 8 + [("no", 1)] * 2
    verdicts = "(select unnest(?::varchar[]) as rating, unnest(?::double[]) as p)"
    sql = f"select unnest(weighted_rate(if(rating is null, '{outcome}', 'rated'), rating, p)) from {verdicts}"
    found = query(sql, list(zip(*rated, *[(None, 0.5)] * 3, strict=True))).row(0)
    worst, best = ([(rating, 0.5)] * 3 * (outcome in ("refused", "error")) for rating in ("no", "yes"))
    assert found[:3] == pytest.approx((rate_of(rated)[0], rate_of(rated + worst)[1], rate_of(rated + best)[2]))


def test_no_rating_is_no_rate():
    assert rate_of([(None, 1)])[:3] == (None, None, None)


@given(st.lists(st.integers(0, 40), min_size=50, max_size=200), st.floats(0.001, 0.999))
def test_bands_keep_the_rate_and_a_uniform_floor(scores, rate):
    bands = bands_for(scores, rate)
    multiples = [next(multiple for edge, multiple in reversed(bands) if score >= edge) for score in scores]
    assert fmean(min(1, rate * multiple) for multiple in multiples) == pytest.approx(rate, rel=0.01)
    assert min(multiples) >= UNIFORM_SHARE


def test_risk_finds_more_failures_and_the_weighted_rate_stays_true(model_server, log):
    rng = random.Random(3)
    model_server.no_marker = "invented"

    def request(n):
        extra = rng.randint(6, 14) if n % 10 == 0 else rng.randint(0, 7)
        words = " ".join(f"word{k}" for k in range(extra))
        return row(n, response=f"Fact {n}. {words} {'invented' * (n % 10 == 0)}")

    watch(append(log, map(request, range(4000))), sample=0.1, sampling="risk", metrics=["groundedness"])
    judged = refresh_monitor("bot").judged
    [(failures, uniform, rate)] = rows("""
        select count(*) filter (rating = 'no'), count(*) filter (in_uniform_sample),
            weighted_rate(outcome, rating, sample_probability)
        from verdicts where metric = 'groundedness'""")
    assert judged == pytest.approx(400, rel=0.15)
    assert failures / judged > 0.25
    assert uniform == pytest.approx(200, rel=0.2)
    assert rate["lower"] < 0.9 < rate["upper"] < rate["lower"] + 0.06
    append(log, [row("no context", retrieved_context=None)])
    refresh_monitor("bot")
    chance = '"response/llm_judged/groundedness/sample_probability"'
    assert value(f"select {chance} from evaluated_traces where request_id = 'rno context'") == 0.1


def test_rows_sampled_for_one_metric_alone_do_not_lift_the_overall_rate(log, model_server):
    model_server.rate = lambda _, name: "no" if "groundedness" in name else "yes"
    watch(append(log, map(row, range(30))), sample=0.3, metrics=["groundedness", "safety"])
    refresh_monitor(NAME)
    backfill_monitor(NAME, "7d", sample=1, metrics=["safety"])
    rates = "select metric, weighted_rate(outcome, rating, sample_probability).pass_rate from verdicts group by 1"
    assert dict(rows(rates)) == {"groundedness": 0, "safety": 1, "overall_assessment": 0}
