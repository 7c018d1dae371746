"""`monitor evaluations`, and how results and comparisons are printed."""

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.output import JsonFlag, print_json, print_table, say

if TYPE_CHECKING:
    from monitor.evaluation.comparison import ChangedItem, Comparison
    from monitor.evaluation.result import Evaluation
    from monitor.registry.items import Item

app = typer.Typer(help="Look at earlier evaluations.", no_args_is_help=True, rich_markup_mode=None)

RunName = Annotated[str, typer.Argument(metavar="NAME", help="An alias, or a number such as run-7.")]
CHANGES_SHOWN = 5
_LONGEST_TEXT = 240


@app.command("list")
def list_all(as_json: JsonFlag = False) -> None:
    """List the evaluations, newest first."""
    from monitor.api.evaluation import list_evaluations

    runs = list_evaluations()
    if as_json:
        print_json([{"run": run.number, "scores": run.scores, **asdict(run)} for run in runs])
    elif runs:
        scores = ["\n".join(f"{name} {_mean(mean)}" for name, mean in run.scores.items()) for run in runs]
        rows = [(run.number, run.alias or "", run.finished_at, run.data, run.item_count) for run in runs]
        headings = ["run", "alias", "finished (UTC)", "data", "items", "scores"]
        print_table(headings, ((*row, text) for row, text in zip(rows, scores, strict=True)))
    else:
        say("There are no evaluations; `monitor eval` runs one.")


@app.command()
def show(name: RunName, as_json: JsonFlag = False) -> None:
    """Print an evaluation's scores; with --json, its rows too."""
    from monitor.api.evaluation import get_evaluation

    result = get_evaluation(name)
    print_json(result.as_dict() | {"rows": result.rows.to_dicts()}) if as_json else print_evaluation(result)


@app.command()
def delete(name: RunName) -> None:
    """Delete one evaluation."""
    from monitor.api.evaluation import delete_evaluation

    delete_evaluation(name)
    say(f"Deleted {name}.")


def print_evaluation(result: "Evaluation") -> None:
    from monitor.evaluation.result import count_of

    run = result.run
    name = f"{run.alias} ({run.number})" if run.alias else run.number
    cost = f" for ${run.judge_cost_usd:.4f}" if run.judge_cost_usd else ""
    say(f"{name}: {count_of(run.item_count, 'item')} of {run.data}, judged by {run.judge_model}{cost}.\n")
    rows = [(m.name, _mean(m.mean), m.rated, m.not_applicable, m.judge_errors, m.app_errors) for m in run.metrics]
    if rows:
        print_table(["metric", "mean", "rated", "not applicable", "judge errors", "app errors"], rows)
    if result.notes:
        say("\n".join(["", *result.notes]))


def print_comparison(comparison: "Comparison", changes_shown: int = CHANGES_SHOWN) -> None:
    say(f"{comparison.headline}\n")
    headings = ["", comparison.a, comparison.b, "difference", "95% interval", "items", "verdict"]
    print_table(headings, (list(each.cells.values()) for each in comparison.differences))
    if comparison.notes:
        say("\n".join(["", *comparison.notes]))
    if shown := comparison.changes[:changes_shown]:
        say(f"\n{len(shown):,} of the {len(comparison.changes):,} that changed, worst first:\n")
        rows = [(f"{_short(c.b.question)}\n[{c.b.id}]\n", _side(c.a, c), _side(c.b, c)) for c in shown]
        print_table(["question", comparison.a, comparison.b], rows)


def _side(item: "Item", change: "ChangedItem") -> str:
    if item.trace.error is not None:
        return _short(f"Failed: {item.trace.error}")
    scores = [f"{name}: {item.scores[name].value:g}" for name in change.metrics if name in item.scores]
    return "\n".join([_short(item.trace.response or ""), *scores, ""])


def _short(text: str) -> str:
    return textwrap.fill(" ".join(text[:_LONGEST_TEXT].split()) + ("…" if len(text) > _LONGEST_TEXT else ""), 44)


def _mean(mean: float | None) -> str:
    return "not rated" if mean is None else f"{mean:.3f}"
