"""A new judge or provider needs only its class, and a line in the list."""

import json

import pytest

from monitor import query, refresh_monitor
from monitor.config.judge import JUDGES, PROVIDERS, ModelProvider
from monitor.judges.base import Judge, Session, digest
from monitor.judges.llm.providers import BilledTokens, Completion
from monitor.metrics.verdicts import Verdict
from tests.helpers import append, row, watch


class BrevityJudge(Judge, Session):
    def version(self, check):
        return digest("at most 10 characters")

    def destination(self):
        return "Judged text stays here."

    def open(self, context):
        return self

    async def assess(self, task, result):
        verdict = Verdict.rated(len(task.trace.response) <= 10, "Counted.")
        result.assessments += [self.assessment(check, verdict) for check in task.checks]


class Naysayer:
    thinks = False

    def __init__(self, config, rejections):
        pass

    async def complete(self, prompt):
        form = {name: {"rationale": "No.", "rating": "no"} for name in prompt.form.names}
        return Completion(json.dumps(form), "finished", "", BilledTokens(1000, 10))

    async def close(self):
        pass


def test_a_listed_judge_rates_and_signs_its_verdicts_beside_a_function(log, monkeypatch):
    monkeypatch.setitem(JUDGES, "brevity", f"{__name__}:BrevityJudge")
    rows = [row(1), row(2, response="Far too long an answer.")]
    own = {"any": {"function": "operator:truth"}}
    watch(append(log, rows), metrics=["safety", "any"], custom_metrics=own, judge={"model": "brevity"})
    assert refresh_monitor("bot").ok
    found = "select rating, judge_model, rubric_version from verdicts where metric = 'safety' order by request_id"
    version = digest("at most 10 characters")
    assert query(found).rows() == [("yes", "brevity", version), ("no", "brevity", version)]
    assert query("select distinct judge_model from verdicts where metric = 'any'").rows() == [("function",)]


def test_a_listed_provider_is_called_and_paid_within_the_budget(log, monkeypatch):
    monkeypatch.setitem(
        PROVIDERS, "nay", ModelProvider(f"{__name__}:Naysayer", "http://nay", "NAY_URL", (), "json", "")
    )
    watch(append(log, [row(1)]), metrics=["safety"], judge={"model": "nay/big", "price": {"input": 2, "output": 0}})
    assert refresh_monitor("bot").cost_usd == pytest.approx(0.002)
    assert query("select rating, judge_model from verdicts where metric = 'safety'").rows() == [("no", "nay/big")]
