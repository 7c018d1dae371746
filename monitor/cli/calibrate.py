"""`monitor calibrate`."""

import sys
import textwrap
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.output import JsonFlag, print_json, print_table, say
from monitor.common.terminal import progress

if TYPE_CHECKING:
    from monitor.calibration.agreement import Agreement, Difference
    from monitor.calibration.plan import Calibration, JudgeReport
    from monitor.common.stats import Estimate


class Calls(StrEnum):
    JOINT = "joint"
    SEPARATE = "separate"
    BOTH = "both"


def calibrate(
    files: Annotated[list[Path] | None, typer.Argument(metavar="[FILE]...", help="Labelled rows.")] = None,
    monitor: Annotated[
        str | None, typer.Option(metavar="NAME", help="Use its judge and metrics; with no file, its feedback too.")
    ] = None,
    model: Annotated[list[str] | None, typer.Option(help="The judge to measure; give two to compare them.")] = None,
    base_url: Annotated[str | None, typer.Option(help="The address of an openai/<name> model's server.")] = None,
    calls: Annotated[Calls, typer.Option(help="One call for all metrics, one for each, or compare.")] = Calls.JOINT,
    metric: Annotated[str | None, typer.Option(help="Only this metric; also that of rows which name none.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="At most this many rows of each metric, at random.")] = None,
    budget: Annotated[float | None, typer.Option(min=0, help="US dollars; by default, the daily budget.")] = None,
    show: Annotated[int, typer.Option(min=0, help="How many disagreements to print.")] = 5,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only check the rows and show the cost.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="On a terminal, do not ask before spending.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Measure how far a judge agrees with labelled rows or stored feedback."""
    from monitor.calibration.plan import CalibrationPlan

    joint = {Calls.JOINT: [True], Calls.SEPARATE: [False], Calls.BOTH: [True, False]}[calls]
    plan = CalibrationPlan(
        files or [],
        monitor,
        models=model or [],
        base_url=base_url,
        joint=joint,
        metric=metric,
        limit=limit,
        budget_usd=budget,
    )
    cost = f"about ${plan.estimated_cost_usd:,.4f}"
    if not as_json:
        blank = f" ({plan.unlabelled:,} more with no label)" if plan.unlabelled else ""
        rows = f"{len(plan.rows):,} labelled row{'s' * (len(plan.rows) > 1)}"
        say(" ".join([f"{rows}{blank} to judge, for {cost}.", *plan.destinations()]))
    found = plan.without_judging()
    if not dry_run:
        plan.check_setup()
        if plan.estimated_cost_usd and sys.stdin.isatty() and not yes:
            typer.confirm(f"Spend {cost}?", abort=True, err=True)
        with progress() as display:
            found = plan.run(lambda name, done: display(name, f"{done:,} of {len(plan.rows):,} judged"))
    if as_json:
        print_json(asdict(found))
    else:
        _print(found, show)
    if any(judge.halted for judge in found.judges):
        raise typer.Exit(1)


def _print(found: "Calibration", most_disagreements: int) -> None:
    for judge in found.judges:
        say(f"\n{judge.name}: ${judge.cost_usd:,.4f}, {judge.seconds:.0f} s\n")
        headings = ["metric", "rows", "rated", "balanced accuracy", "kappa", "false alarms, missed"]
        print_table(headings, map(_agreement_row, judge.agreement))
        _print_unrated(judge)
        _print_disagreements(judge, most_disagreements)
    if found.comparison:
        first, second = found.judges
        say(f"\n{second.name} against {first.name}, on the rows that both rated\n")
        headings = ["metric", "rows", "rated alike", "gain in balanced accuracy", "better"]
        print_table(headings, (_difference_row(each, first.name, second.name) for each in found.comparison))
    if found.judges:
        say("\nIntervals are at 95%. Accuracy and kappa are over the rated rows, and need both labels among them.")


def _shown(estimate: "Estimate | None", sign: str = "") -> str:
    return f"{estimate.value:{sign}.2f} ({estimate.lower:{sign}.2f} to {estimate.upper:{sign}.2f})" if estimate else "-"


def _agreement_row(each: "Agreement") -> list[object]:
    name = each.metric if each.source is None else f"  {each.source}"
    mistakes = f"{each.false_alarms}, {each.missed_failures}"
    return [name, each.rows, f"{each.coverage:.0%}", _shown(each.balanced_accuracy), _shown(each.kappa), mistakes]


def _difference_row(each: "Difference", first: str, second: str) -> list[object]:
    gain = each.balanced_accuracy_gain
    better = second if gain and gain.lower > 0 else first if gain and gain.upper < 0 else "cannot tell"
    return [each.metric, each.rows, each.rated_alike, _shown(gain, "+"), better]


def _print_unrated(judge: "JudgeReport") -> None:
    totals = [each for each in judge.agreement if each.source is None]
    counts = {
        "not applicable": sum(each.not_applicable for each in totals),
        "refused": sum(each.refused for each in totals),
        "in error": sum(each.errors for each in totals),
        "not judged": sum(each.not_judged for each in totals),
    }
    if unrated := ", ".join(f"{count:,} {why}" for why, count in counts.items() if count):
        say(f"\nNot rated: {unrated}.")
    if judge.commonest_error:
        say(f"The commonest error: {judge.commonest_error}")
    if judge.halted:
        say(f"Judging halted: {judge.halted}")


def _print_disagreements(judge: "JudgeReport", most: int) -> None:
    if shown := judge.disagreements[:most]:
        say(f"\n{len(shown):,} of {len(judge.disagreements):,} disagreements; --json has them all:")
    for each in shown:
        say(f"\n  {each.id}: {each.metric} is labelled {each.label} and rated {each.rating}")
        for name, text in {"request": each.request, "response": each.response, "why": each.rationale}.items():
            if text:
                line = " ".join(text[:2000].split())
                say(textwrap.fill(line, 100, initial_indent=f"    {name:<10}", subsequent_indent=" " * 14, max_lines=3))
