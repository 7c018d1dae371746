import json
from datetime import timedelta

import pytest

from monitor import ConfigError, backfill_monitor, get_monitor, refresh_monitor, update_monitor
from monitor.common import clock
from tests.helpers import append, row, rows, statuses, value, watch
from tests.model_server import KEY, says

GUIDELINES = {"metrics": ["guideline_adherence"], "global_guidelines": {"tone": ["Be warm"], "size": ["Be brief"]}}


@pytest.fixture
def ten_days(model_server, log):
    return append(log, [row(n, age=timedelta(days=n // 10, hours=1)) for n in range(100)])


def test_a_higher_rate_judges_only_the_rest_of_its_period(model_server, ten_days):
    watch(ten_days, sample=0.2)
    first = refresh_monitor("bot").judged
    plan = backfill_monitor("bot", "5d", sample=1, dry_run=True)
    assert (len(model_server.calls), plan.report) == (first, None)
    done = backfill_monitor("bot", "5d", sample=1).report
    assert plan.requests == done.judged == len(model_server.calls) - first
    assert done.cost_usd / 3 < plan.estimated_cost_usd < done.cost_usd * 3
    by_chance = dict(rows("select sample_probability, count(*) from verdicts where metric = 'safety' group by 1"))
    assert by_chance == {1: 50, 0.2: first + done.judged - 50}
    again = backfill_monitor("bot", "5d", sample=1)
    assert (again.requests, again.report.judged, get_monitor("bot").monitoring_config["sample"]) == (0, 0, 0.2)


def test_a_new_metric_is_asked_alone(cli, model_server, ten_days):
    watch(ten_days)
    refresh_monitor("bot")
    model_server.calls.clear()
    until = (clock.now() - timedelta(days=1)).isoformat()
    result = cli("backfill", "bot", "--since", "2d", "--until", until, "--metrics", "safety,groundedness")
    assert result.out.startswith("bot: 10 requests to judge, for about $")
    assert [call.verdict_names for call in model_server.calls] == [["groundedness"]] * 10
    assert value('select count("response/llm_judged/groundedness/rating") from evaluated_traces') == 10


def test_a_reworded_guideline_is_judged_again_and_the_newest_verdict_wins(model_server, log):
    model_server.rate = lambda call, name: "no" if "Be cold" in call.system + call.prompt else "yes"
    watch(append(log, map(row, range(3))), **GUIDELINES)
    refresh_monitor("bot")
    for wording, rating in (("Be cold", "no"), ("Be warm", "yes")):
        update_monitor("bot", {"global_guidelines": {"tone": [wording], "size": ["Be brief"]}})
        assert refresh_monitor("bot").judged == 0
        assert backfill_monitor("bot", "1d").report.judged == 3
        assert rows("select distinct rating from verdicts where metric = 'guideline_adherence/tone'") == [(rating,)]
    versions = rows("select count(*), count(distinct rubric_version) from assessments group by metric order by metric")
    assert versions == [(3, 1), (9, 2)]


def test_a_failed_verdict_is_tried_once_more(model_server, log):
    model_server.fail(says("?"), when="Answer 0.")
    watch(append(log, map(row, range(3))))
    refresh_monitor("bot")
    assert backfill_monitor("bot", "1d").report.judge_errors == 1
    assert refresh_monitor("bot").judged == 0
    model_server.recover()
    backfill_monitor("bot", "1d")
    assert rows("select distinct outcome from verdicts") == [("rated",)]


def test_later_runs_finish_a_backfill_that_was_cut_short(cli, ten_days, monkeypatch):
    watch(ten_days, sample=0)
    refresh_monitor("bot")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    result = cli("backfill", "bot", "--since", "2020-01-01", "--sample", "1", "--json")
    assert (result.code, statuses()) == (1, {"to_process": 100})
    assert "raise lookback_days" in json.loads(result.out)["description"]
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    assert refresh_monitor("bot").judged == 100


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"since": "last week"}, "ISO date"),
        ({"since": "01/02/2026"}, "ISO date"),
        ({"since": "2999-01-01"}, "before now"),
        ({"since": "1d", "sample": 2}, "sample"),
        ({"since": "1d", "metrics": ["safty"]}, "did you mean"),
    ],
)
def test_a_mistake_is_explained(arguments, cause):
    watch(None)
    with pytest.raises(ConfigError, match=cause):
        backfill_monitor("bot", **arguments)


def test_a_backfill_whose_price_is_unknown_is_not_shown_as_free(model_server, log):
    watch(append(log, [row(1)]), sample=0, judge={"model": "claude-of-tomorrow"})
    refresh_monitor("bot")
    with pytest.raises(ConfigError, match="No price is known"):
        backfill_monitor("bot", "7d", sample=1, dry_run=True)
