"""One evaluation from start to end: load the items, have the app answer and the judges score them, and save."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from monitor.common import clock
from monitor.config.evaluation import EvaluationConfig
from monitor.errors import ConfigError
from monitor.evaluation import outputs
from monitor.evaluation.data import Data, load_data
from monitor.evaluation.result import Evaluation, counted
from monitor.judges import halts
from monitor.judges.base import SpendCap, Task, TaskResult
from monitor.judges.functions import unusable_functions
from monitor.judges.panel import missing_setup, rubric_version
from monitor.judges.runner import judge_traces
from monitor.metrics import GUIDELINES
from monitor.metrics.verdicts import Check, Outcome, Verdict, checks_for
from monitor.registry import evaluations
from monitor.registry.database import Registry
from monitor.registry.evaluations import MetricSummary, StoredEvaluation, summary_of
from monitor.registry.items import Item, Score
from monitor.sampling.selection import id_hash
from monitor.traces.cells.jsontext import clean


def run_evaluation(
    registry: Registry, config: EvaluationConfig, folder: Path, show: Callable[[str], None]
) -> Evaluation:
    """Run and store an evaluation. The app's and metrics' modules are sought in `folder`, then the working folder."""
    folders = [folder.absolute(), Path.cwd()]
    for place in folders:
        config = config.anchored(place)
    data = load_data(registry, config.data, config.prices, spans=config.app is None)
    _require_judge(config)
    if output_dir := config.output_dir and config.output_dir.expanduser().absolute():
        outputs.require_writable(output_dir)
    in_place = output_dir and outputs.would_replace(output_dir, data.path)
    if in_place and config.app:
        raise ConfigError(f"The new answers would replace {data.path}, which is the data; choose another output_dir.")
    items, notes = _answered(data, config, folders, show)
    if output_dir and not in_place:
        outputs.write_answers(output_dir, items, config.metrics)
    judged = _score_all(items, config, show)
    run = StoredEvaluation(
        id=0,
        alias=config.alias,
        experiment_id=config.experiment_id,
        data=data.name,
        app=config.app.name if config.app else None,
        judge_model=config.judge.model,
        judge_cost_usd=judged.cost_usd,
        halt=judged.halt,
        item_count=len(items),
        metrics=judged.metrics,
        finished_at=clock.now(),
    )
    with registry.write() as db:
        run = evaluations.save(db, run, items)
    if output_dir:
        outputs.write_scores(output_dir, items, judged.metrics)
    return Evaluation(run, items, notes)


def _answered(
    data: Data, config: EvaluationConfig, folders: Sequence[Path], show: Callable[[str], None]
) -> tuple[list[Item], list[str]]:
    if config.app is None:
        if not any(item.trace.has_reply or item.trace.error for item in data.items):
            raise ConfigError(
                f"{data.name} holds no answers to judge; give an app, or put its answers in a column generated_answer. "
                "The column answer is the reference."
            )
        return data.items, []
    from monitor.evaluation.answering import answer_all
    from monitor.evaluation.apps import open_app

    with open_app(config.app, config, folders) as app:
        items = answer_all(app, data.items, config, show)
    if not app.takes_history and (cut_off := sum(bool(item.earlier_turns) for item in data.items)):
        missed = f"the earlier turns of {counted(cut_off, 'item')}"
        return items, [f"The app has no parameter `history`, so it was not given {missed}."]
    return items, []


class _Judged(NamedTuple):
    metrics: list[MetricSummary]
    cost_usd: float
    halt: str | None


def _require_judge(config: EvaluationConfig) -> None:
    """Raise if the judge cannot work. Call it before the app runs, since the app's answers cost time and money."""
    checks = checks_for(config)
    if problem := missing_setup(config.judge, checks) or next(iter(unusable_functions(checks)), None):
        raise ConfigError(problem)


def _score_all(items: Sequence[Item], config: EvaluationConfig, show: Callable[[str], None]) -> _Judged:
    """Have the judges fill in each item's scores, and return each metric's summary with the cost."""
    checks, cap = checks_for(config), SpendCap(config.spend_cap_usd)
    # In order of hash, so that a judge that stops early has rated a random sample, the same one for every version.
    answered = sorted((item for item in items if item.trace.error is None and checks), key=lambda i: id_hash(i.id))
    results: dict[str, TaskResult[str]] = {}

    def save(batch: list[TaskResult[str]]) -> None:
        results.update((result.task.tag, result) for result in batch)
        show(f"{len(results):,} of {len(answered):,} judged")

    save([])
    tasks = (Task(item.trace, checks, item.id, item.answer) for item in answered)
    halt = judge_traces(config.judge, tasks, expected=len(answered), budget=cap, save=save)
    reason = halt.detail if halt else None
    if halt and halt.cause == halts.BUDGET:
        reason = f"The evaluation's budget of ${config.spend_cap_usd:g} ran out; raise budget_usd to judge every item."
    for item in items:
        item.scores = _scores(item, checks, results.get(item.id), reason)
    versions = {check.key: rubric_version(config.judge, check) for check in checks}
    versions[GUIDELINES] = " ".join(sorted(versions[check.key] for check in checks if check.metric == GUIDELINES))
    return _Judged([summary_of(name, items, versions[name]) for name in items[0].scores], cap.spent, reason)


def _scores(item: Item, checks: Sequence[Check], result: TaskResult[str] | None, halt: str | None) -> dict[str, Score]:
    unjudged = Verdict.failed((result and result.failure) or halt or "It was not judged.")
    given = {assessment.check.key: assessment.verdict for assessment in result.assessments} if result else {}
    guidelines = {check.key: given.get(check.key, unjudged) for check in checks if check.metric == GUIDELINES}
    scores: dict[str, Score] = {}
    for check in checks:
        if check.metric == GUIDELINES and GUIDELINES not in scores:
            scores[GUIDELINES] = _score(all_followed(guidelines), scored=False)
        if check.metric != GUIDELINES or len(guidelines) > 1:  # a lone guideline would repeat the combined score
            scores[check.key] = _score(given.get(check.key, unjudged), scored=check.scored)
    if item.trace.error is not None:
        return dict.fromkeys(scores, Score("app_error", error_message=item.trace.error))
    return scores


def all_followed(guidelines: Mapping[str, Verdict]) -> Verdict:
    """The verdict on the guidelines together: "no" if any is broken, and otherwise no rating while one has an error.

    Monitors apply the same rule in SQL, in `warehouse.views.results.all_guidelines`, and a test compares the two.
    """
    broken = {key: verdict for key, verdict in guidelines.items() if verdict.rating == "no"}
    outcomes = {verdict.outcome: verdict for verdict in reversed(list(guidelines.values()))}
    if not broken and (unjudged := outcomes.get(Outcome.REFUSED) or outcomes.get(Outcome.ERROR)):
        return unjudged
    why = "\n".join(f"{key.partition('/')[2]}: {each.rationale}" for key, each in (broken or guidelines).items())
    return Verdict.rated(not broken, why) if Outcome.RATED in outcomes else Verdict.not_applicable(why)


def _score(verdict: Verdict, *, scored: bool) -> Score:
    """The verdict in the form in which an evaluation stores and shows it."""
    rationale = verdict.rationale and clean(verdict.rationale)
    if verdict.outcome is Outcome.RATED:
        # Beside a yes or no, a score is only the local judge's confidence.
        return Score("rated", verdict.score if scored else float(verdict.rating == "yes"), rationale)
    if verdict.outcome is Outcome.NOT_APPLICABLE:
        return Score("not_applicable", rationale=rationale)
    return Score("judge_error", error_message=clean(verdict.error_message or ""))
