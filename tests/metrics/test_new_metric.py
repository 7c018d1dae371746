"""A new metric needs only its `Metric`, and a place in the list."""

import pytest

from monitor import ConfigError, create_monitor, query, refresh_monitor
from monitor.metrics import METRICS
from monitor.metrics.base import A_REPLY, A_REQUEST, Metric, Requirement, Scale
from tests.helpers import append, row, watch

A_QUESTION = Requirement(lambda trace, _: "?" in trace.request, "Nothing was asked.")


@pytest.fixture
def register(monkeypatch):
    def add(**definition):
        usual = {"rubric": "Does it rhyme?", "reads": ("response",), "requires": (A_REPLY, A_REQUEST, A_QUESTION)}
        monkeypatch.setitem(METRICS, "rhymes", Metric(name="rhymes", **usual | definition))

    return add


def judged(log, *parts, **config):
    watch(append(log, [row(1), row(2, request="Hello.")]), metrics=["rhymes"], **config)
    assert refresh_monitor("bot").ok
    columns = ", ".join(f'"response/llm_judged/rhymes/{part}"' for part in parts)
    return query(f"select {columns} from evaluated_traces order by request_id").rows()


def test_a_model_is_given_its_rubric_and_only_what_it_reads(register, model_server, log):
    register()
    model_server.rate = lambda call, name: "no"
    (rating, _), unasked = judged(log, "rating", "rationale")
    assert (rating, unasked) == ("no", (None, "Nothing was asked."))
    [call] = model_server.calls
    assert call.system.endswith("## rhymes\nDoes it rhyme?")
    assert call.prompt == "<trace>\n<response>Answer 1.</response>\n</trace>"


def test_a_scale_gives_it_a_score_column(register, model_server, log):
    register(rubric=Scale({1: 0.0, 2: 0.5, 3: 1.0}, ("How well does it rhyme?",)))
    model_server.rate = lambda call, name: 2
    assert judged(log, "rating", "score") == [("no", 0.5), (None, None)]


def test_the_local_judge_finds_it_not_applicable(register, log):
    register()
    rating, rationale = judged(log, "rating", "rationale", judge={"model": "local"})[0]
    assert rating is None and "The local judge cannot rate rhymes" in rationale


def test_one_that_reads_a_reference_is_for_evaluations_only(register):
    register(reads=("reference", "response"))
    with pytest.raises(ConfigError, match="rhymes needs reference answers"):
        create_monitor("bot", {"metrics": ["rhymes"]})


def test_each_metric_is_listed_under_its_own_name():
    assert [metric.name for metric in METRICS.values()] == list(METRICS)
