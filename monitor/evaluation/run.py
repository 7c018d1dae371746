"""One evaluation: load, answer, judge, keep."""

from collections.abc import Callable, Sequence
from pathlib import Path

from monitor.common import clock
from monitor.config.evaluation import EvaluationConfig
from monitor.errors import ConfigError
from monitor.evaluation import outputs
from monitor.evaluation.data import Data, load_data
from monitor.evaluation.result import Evaluation, count_of
from monitor.evaluation.scoring import require_judge, score_all
from monitor.registry import evaluations
from monitor.registry.database import Registry
from monitor.registry.evaluations import StoredEvaluation
from monitor.registry.items import Item


def run_evaluation(
    registry: Registry, config: EvaluationConfig, folder: Path, show: Callable[[str], None]
) -> Evaluation:
    """The modules of the app and of metrics are looked for in `folder`, and then in the working folder."""
    folders = [folder.absolute(), Path.cwd()]
    for place in folders:
        config = config.anchored(place)
    data = load_data(registry, config.data, config.prices, spans=config.app is None)
    require_judge(config)
    if output_dir := config.output_dir and config.output_dir.expanduser().absolute():
        outputs.require_writable(output_dir)
    in_place = output_dir and outputs.would_replace(output_dir, data.path)
    if in_place and config.app:
        raise ConfigError(f"The new answers would replace {data.path}, which is the data; choose another output_dir.")
    items, notes = _answered(data, config, folders, show)
    if output_dir and not in_place:
        outputs.write_answers(output_dir, items, config.metrics)
    judged = score_all(items, config, show)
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
        missed = f"the earlier turns of {count_of(cut_off, 'item')}"
        return items, [f"The app has no parameter `history`, so it was not given {missed}."]
    return items, []
