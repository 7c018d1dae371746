"""Has the judges score answered items, and sums the scores up."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from monitor.config.evaluation import EvaluationConfig
from monitor.errors import ConfigError
from monitor.judges import halts, runner
from monitor.metrics import GUIDELINES
from monitor.metrics.verdicts import Assessment, Check, Outcome, checks_for
from monitor.registry.evaluations import MetricSummary
from monitor.registry.items import Item, Score
from monitor.registry.summaries import summary_of
from monitor.sampling import id_hash
from monitor.traces.jsontext import clean


class Judged(NamedTuple):
    metrics: list[MetricSummary]
    cost_usd: float
    halt: str | None


def require_judge(config: EvaluationConfig) -> None:
    """Before the app runs, whose answers cost time and money."""
    checks = checks_for(config)
    if problem := runner.missing_setup(config.judge, checks) or next(iter(runner.unusable_functions(checks)), None):
        raise ConfigError(problem)


def score_all(items: Sequence[Item], config: EvaluationConfig, show: Callable[[str], None]) -> Judged:
    """Fills in each item's scores."""
    checks, cap = checks_for(config), runner.SpendCap(config.spend_cap_usd)
    # In an order of their own, so that what a halt leaves is a random sample, and the same one for every version.
    answered = sorted((item for item in items if item.trace.error is None and checks), key=lambda i: id_hash(i.id))
    results: dict[str, runner.Result] = {}

    def save(batch: list[runner.Result]) -> None:
        results.update((result.task.tag, result) for result in batch)
        show(f"{len(results):,} of {len(answered):,} judged")

    save([])
    tasks = (runner.Task(item.trace, checks, item.id, item.answer) for item in answered)
    halt = runner.judge_traces(config.judge, tasks, expected=len(answered), budget=cap, save=save)
    reason = halt.detail if halt else None
    if halt and halt.cause == halts.BUDGET:
        reason = f"The evaluation's budget of ${config.spend_cap_usd:g} ran out; raise budget_usd to judge every item."
    for item in items:
        item.scores = _scores(item, checks, results.get(item.id), reason)
    versions = {check.key: runner.rubric_version(config.judge, check) for check in checks}
    versions[GUIDELINES] = " ".join(sorted(versions[check.key] for check in checks if check.metric == GUIDELINES))
    return Judged([summary_of(name, items, versions[name]) for name in items[0].scores], cap.spent, reason)


def _scores(item: Item, checks: Sequence[Check], result: runner.Result | None, halt: str | None) -> dict[str, Score]:
    if item.trace.error is not None:
        unjudged = Score("app_error", error_message=item.trace.error)
    else:
        unjudged = Score("judge_error", error_message=(result and result.failure) or halt or "It was not judged.")
    given = {assessment.check.key: _score(assessment) for assessment in result.assessments} if result else {}
    scores: dict[str, Score] = {}
    guidelines = {check.key: given.get(check.key, unjudged) for check in checks if check.metric == GUIDELINES}
    for check in checks:
        if check.metric != GUIDELINES:
            scores[check.key] = given.get(check.key, unjudged)
        elif GUIDELINES not in scores:
            scores |= {GUIDELINES: _all_followed(guidelines)} | (guidelines if len(guidelines) > 1 else {})
    return scores


def _score(assessment: Assessment) -> Score:
    verdict = assessment.verdict
    rationale = verdict.rationale and clean(verdict.rationale)
    if verdict.outcome is Outcome.RATED:
        # Beside a yes or no, a score is only the local judge's confidence.
        return Score("rated", verdict.score if assessment.check.scored else float(verdict.rating == "yes"), rationale)
    if verdict.outcome is Outcome.NOT_APPLICABLE:
        return Score("not_applicable", rationale=rationale)
    return Score("judge_error", error_message=clean(verdict.error_message or ""))


def _all_followed(guidelines: Mapping[str, Score]) -> Score:
    """As in a monitor: 0 if any is broken, and otherwise no score while one is unjudged."""
    broken = {name: score for name, score in guidelines.items() if score.value == 0}
    if not broken and (failed := next((s for s in guidelines.values() if s.error_message is not None), None)):
        return failed
    lines = (f"{name.partition('/')[2]}: {score.rationale}" for name, score in (broken or guidelines).items())
    if any(score.outcome == "rated" for score in guidelines.values()):
        return Score("rated", float(not broken), "\n".join(lines))
    return Score("not_applicable", rationale="\n".join(lines))
