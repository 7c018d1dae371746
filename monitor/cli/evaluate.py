"""`monitor eval` and `monitor compare`."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from monitor.cli.evaluations import CHANGES_SHOWN, print_comparison, print_evaluation
from monitor.cli.output import JsonFlag, print_json, printable, say
from monitor.errors import ConfigError

if TYPE_CHECKING:
    from monitor.evaluation.comparison import Comparison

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
    from monitor.evaluation.gates import require_known, shortfalls
    from monitor.metrics.verdicts import checks_for

    if fail_on_regression and not baseline:
        raise ConfigError("--fail-on-regression needs a --baseline to compare with.")
    named = [metric.strip() for metric in ",".join(metrics).split(",")] if metrics else None
    options = {"data": data, "app": app, "metrics": named, "alias": alias, "judge": judge, "output_dir": output_dir}
    keys = _overlaid(read_evaluation(config) if config else {}, options | {"concurrency": concurrency})
    settings, floors = EvaluationConfig.parse(keys), _floors(fail_under)
    require_known(floors, [*settings.metrics, *(check.key for check in checks_for(settings))])
    earlier = api.get_evaluation(baseline) if baseline else None  # now, since this run may take its alias

    with _tracing_off(), redirect_stdout(sys.stderr):  # what the app prints is no part of the result
        result = api.evaluate_with(settings, config.parent if config else Path.cwd())
    if not as_json:
        print_evaluation(result)
    comparison = api.compare(earlier, result) if earlier else None
    failures = shortfalls(result.run.metrics, floors) + (_regressions(comparison) if fail_on_regression else [])
    if as_json:
        print_json(result.as_dict() | {"comparison": comparison and comparison.as_dict(), "failures": failures})
    elif comparison:
        say("")
        print_comparison(comparison)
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
    from monitor.evaluation.gates import shortfalls

    if chart and chart.suffix.lower() != ".svg":
        raise ConfigError("The chart is an SVG picture, so its name must end in .svg.")
    floors = _floors(fail_under)
    comparison = api.compare(a, b, endpoint_name=monitor, since=since, until=until)
    failures = shortfalls(comparison.metrics_of_b, floors) + (_regressions(comparison) if fail_on_regression else [])
    if chart:
        from monitor.evaluation.data import write_file
        from monitor.evaluation.radar import radar_svg

        write_file(chart, radar_svg(comparison).encode())
    print_json(comparison.as_dict() | {"failures": failures}) if as_json else print_comparison(comparison, changes)
    _exit(failures)


def _overlaid(keys: dict[str, Any], options: dict[str, Any]) -> dict[str, Any]:
    """An option replaces its key whole, so that one server's key never goes to another. The budget stays."""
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
    """This process serves no traffic, so neither does what the app traces on import or in a child process."""
    before = os.environ.get("MONITOR_TRACING", "")
    os.environ["MONITOR_TRACING"] = "off"
    try:
        yield
    finally:
        os.environ["MONITOR_TRACING"] = before


def _regressions(comparison: "Comparison | None") -> list[str]:
    from monitor.evaluation.gates import regressions

    return regressions(comparison) if comparison else []


def _exit(failures: list[str], *, ok: bool = True) -> None:
    for failure in failures:
        print(printable(f"Failed: {failure}"), file=sys.stderr)
    if failures or not ok:
        raise typer.Exit(1)
