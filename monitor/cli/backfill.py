"""`monitor backfill`."""

import sys
from dataclasses import asdict, replace
from typing import Annotated

import typer

from monitor.cli.operate import refresh_all
from monitor.cli.output import JsonFlag, Name, print_json, say


def backfill(
    name: Name,
    since: Annotated[
        str | None, typer.Option(help="A date, an ISO 8601 time (UTC by default), or an age such as 7d.")
    ] = None,
    until: Annotated[str | None, typer.Option(help="The end, which is left out; by default, now.")] = None,
    sample: Annotated[float | None, typer.Option(help="By default, the monitor's rate.")] = None,
    metrics: Annotated[list[str] | None, typer.Option(help="Separated by commas; by default, the monitor's.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the cost.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="On a terminal, do not ask before spending.")] = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="End the monitor's backfills; their verdicts stay.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Judge history after a rate, a metric or a guideline has changed."""
    from monitor.api.backfill import BackfillPlan, cancel_backfill
    from monitor.config.monitoring import checked_name
    from monitor.registry.discovery import open_registry

    if cancel:
        if since or until or sample is not None or metrics or dry_run:
            raise typer.BadParameter("--cancel ends all of the monitor's backfills, and takes no option but --json.")
        count = cancel_backfill(name)
        if as_json:
            print_json({"endpoint_name": name, "requests": count})
        else:
            say(f"{name}: its backfills are cancelled. Requests that no longer wait for the judge: {count:,}.")
        return
    if since is None:
        raise typer.BadParameter("Give --since, or --cancel.")
    registry = open_registry()
    named = [metric.strip() for metric in ",".join(metrics).split(",")] if metrics else None
    plan = BackfillPlan(registry, checked_name(name), since, until, sample, named)
    outcome = plan.estimate
    if not as_json:
        say(outcome)
    if not dry_run:
        if outcome.estimated_cost_usd and sys.stdin.isatty() and not yes:
            typer.confirm(f"Spend about ${outcome.estimated_cost_usd:,.4f}?", abort=True, err=True)
        plan.record()
        outcome = replace(outcome, report=refresh_all(registry, [name], quiet=as_json)[0])
        if outcome.report and outcome.report.status in ("busy", "paused", "stopped") and not as_json:
            say("The backfill is recorded, and the monitor's runs will finish it unless you --cancel it.")
    if as_json:
        print_json(asdict(replace(outcome, report=None)) | {"report": outcome.report and outcome.report.to_dict()})
    if outcome.report and not outcome.report.ok:
        raise typer.Exit(1)
