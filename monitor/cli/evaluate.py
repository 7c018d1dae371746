"""`monitor eval`, `monitor compare` and `monitor evaluations`, and how their results are printed."""

import math
import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.cli.output import JsonFlag, comma_separated, print_json, print_table, say
from monitor.common.terminal import printable
from monitor.errors import ConfigError

if TYPE_CHECKING:
    from monitor.evaluation.comparison import ChangedItem, Comparison
    from monitor.evaluation.result import Evaluation
    from monitor.registry.items import Item

evaluations = typer.Typer(help="Look at earlier evaluations.", no_args_is_help=True, rich_markup_mode=None)

RunName = Annotated[str, typer.Argument(metavar="NAME", help="An alias, or a number such as run-7.")]
CHANGES_SHOWN = 5
_LONGEST_TEXT = 240

FailUnder = Annotated[
    list[str] | None,
    typer.Option(metavar="[METRIC=]SCORE", help="Exit with 1 if a mean is lower: 0.8, or safety=1. May be repeated."),
]
FailOnRegression = Annotated[
    bool, typer.Option("--fail-on-regression", help="Exit with 1 if a metric, or the share of app errors, is worse.")
]


def evaluate(
    data: Annotated[str | None, typer.Argument(metavar="[DATA]", help="A dataset's name, or a file.")] = None,
    config: Annotated[Path | None, typer.Option(help="A YAML file. The other options go before its keys.")] = None,
    app: Annotated[str | None, typer.Option(help="An import path such as my_app:answer, or a chat URL.")] = None,
    metrics: Annotated[list[str] | None, typer.Option(help="Separated by commas.")] = None,
    alias: Annotated[str | None, typer.Option(help="A name to compare it by.")] = None,
    judge: Annotated[str | None, typer.Option(help="The judge's model, such as local.")] = None,
    output_dir: Annotated[Path | None, typer.Option(help="A folder for the answers and the scores, as JSON.")] = None,
    concurrency: Annotated[int | None, typer.Option(help="Most calls to the app at once.")] = None,
    baseline: Annotated[str | None, typer.Option(help="An earlier evaluation to compare it with.")] = None,
    fail_under: FailUnder = None,
    fail_on_regression: FailOnRegression = False,
    as_json: JsonFlag = False,
) -> None:
    """Run an app over a dataset, and judge its answers."""
    from monitor.api import evaluation as api
    from monitor.config.evaluation import EvaluationConfig, read_evaluation
    from monitor.evaluation.gates import regressions, require_known, shortfalls
    from monitor.metrics.verdicts import checks_for

    if fail_on_regression and not baseline:
        raise ConfigError("--fail-on-regression needs a --baseline to compare with.")
    named = comma_separated(metrics)
    options = {"data": data, "app": app, "metrics": named, "alias": alias, "judge": judge, "output_dir": output_dir}
    keys = _overlaid(read_evaluation(config) if config else {}, options | {"concurrency": concurrency})
    settings, floors = EvaluationConfig.parse(keys), _floors(fail_under)
    require_known(floors, [*settings.metrics, *(check.key for check in checks_for(settings))])
    earlier = api.get_evaluation(baseline) if baseline else None  # now, since this run may take its alias

    with _tracing_off(), redirect_stdout(sys.stderr):  # what the app prints is no part of the result
        result = api.evaluate_with(settings, config.parent if config else Path.cwd())
    if not as_json:
        _print_evaluation(result)
    comparison = api.compare(earlier, result) if earlier else None
    failures = shortfalls(result.run.metrics, floors)
    failures += regressions(comparison) if comparison and fail_on_regression else []
    if as_json:
        print_json(result.as_dict() | {"comparison": comparison and comparison.as_dict(), "failures": failures})
    elif comparison:
        say("")
        _print_comparison(comparison)
    _exit(failures, ok=result.ok)


def compare(
    a: Annotated[str, typer.Argument(help="The baseline: an alias or a run's number; with --monitor, an app_version.")],
    b: Annotated[str, typer.Argument(help="What is compared with it.")],
    monitor: Annotated[str | None, typer.Option(help="Compare two versions of this monitor's live traffic.")] = None,
    since: Annotated[str | None, typer.Option(help="For live traffic: a date, a time, or an age such as 7d.")] = None,
    until: Annotated[str | None, typer.Option(help="For live traffic: the end, which is left out.")] = None,
    changes: Annotated[int, typer.Option(min=0, help="How many changed items to show.")] = CHANGES_SHOWN,
    chart: Annotated[Path | None, typer.Option(help="Write the radar chart to this .svg file.")] = None,
    fail_under: FailUnder = None,
    fail_on_regression: FailOnRegression = False,
    as_json: JsonFlag = False,
) -> None:
    """Compare two evaluations, or two versions of live traffic."""
    from monitor.api import evaluation as api
    from monitor.evaluation.gates import regressions, shortfalls

    if chart and chart.suffix.lower() != ".svg":
        raise ConfigError("The chart is an SVG picture, so its name must end in .svg.")
    floors = _floors(fail_under)
    comparison = api.compare(a, b, endpoint_name=monitor, since=since, until=until)
    failures = shortfalls(comparison.metrics_of_b, floors) + (regressions(comparison) if fail_on_regression else [])
    if chart:
        from monitor.evaluation.data import write_file
        from monitor.evaluation.radar import radar_svg

        write_file(chart, radar_svg(comparison).encode())
    print_json(comparison.as_dict() | {"failures": failures}) if as_json else _print_comparison(comparison, changes)
    _exit(failures)


def _overlaid(keys: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """Override the file's keys with the options. A new judge keeps only the budget, and never the old API key."""
    given = {key: value for key, value in options.items() if value is not None}
    if "judge" in given and isinstance(old := keys.get("judge"), dict):
        kept = old if old.get("model") == given["judge"] else {k: old[k] for k in old.keys() & {"daily_budget_usd"}}
        given["judge"] = kept | {"model": given["judge"]}
    return keys | given


def _floors(options: list[str] | None) -> dict[str | None, float]:
    floors: dict[str | None, float] = {}
    for option in options or ():
        metric, _, number = option.rpartition("=")
        try:
            floor = float(number)
        except ValueError:
            floor = math.nan
        if not 0 <= floor <= 1:
            raise ConfigError(f"--fail-under takes a score from 0 to 1, as in 0.8 or safety=1, not {option!r:.60}.")
        floors[metric.strip() or None] = floor
    return floors


@contextmanager
def _tracing_off() -> Iterator[None]:
    """Turn tracing off, so that spans from the app's import or its child processes do not pass for live traffic."""
    before = os.environ.get("MONITOR_TRACING", "")
    os.environ["MONITOR_TRACING"] = "off"
    try:
        yield
    finally:
        os.environ["MONITOR_TRACING"] = before


def _exit(failures: list[str], *, ok: bool = True) -> None:
    for failure in failures:
        print(printable(f"Failed: {failure}"), file=sys.stderr)
    if failures or not ok:
        raise typer.Exit(1)


@evaluations.command("list")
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


@evaluations.command()
def show(name: RunName, as_json: JsonFlag = False) -> None:
    """Print an evaluation's scores; with --json, its rows too."""
    from monitor.api.evaluation import get_evaluation

    result = get_evaluation(name)
    print_json(result.as_dict() | {"rows": result.rows.to_dicts()}) if as_json else _print_evaluation(result)


@evaluations.command()
def delete(name: RunName) -> None:
    """Delete one evaluation."""
    from monitor.api.evaluation import delete_evaluation

    delete_evaluation(name)
    say(f"Deleted {name}.")


def _print_evaluation(result: "Evaluation") -> None:
    from monitor.evaluation.result import counted

    run = result.run
    name = f"{run.alias} ({run.number})" if run.alias else run.number
    cost = f" for ${run.judge_cost_usd:.4f}" if run.judge_cost_usd else ""
    say(f"{name}: {counted(run.item_count, 'item')} of {run.data}, judged by {run.judge_model}{cost}.\n")
    rows = [(m.name, _mean(m.mean), m.rated, m.not_applicable, m.judge_errors, m.app_errors) for m in run.metrics]
    if rows:
        print_table(["metric", "mean", "rated", "not applicable", "judge errors", "app errors"], rows)
    if result.notes:
        say("\n".join(["", *result.notes]))


def _print_comparison(comparison: "Comparison", changes_shown: int = CHANGES_SHOWN) -> None:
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
