"""Commands that run monitors and say how they are doing."""

import logging
import sys
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from monitor.cli.output import (
    JsonFlag,
    Name,
    OptionalName,
    comma_separated,
    log_to_stderr,
    print_json,
    print_table,
    say,
)
from monitor.common.links import DEFAULT_PORT
from monitor.common.process_state import stop_on_signal
from monitor.common.terminal import progress
from monitor.errors import MonitorError, MonitorNotFoundError

if TYPE_CHECKING:
    from monitor.pipeline.context import Engine
    from monitor.registry.database import Registry
    from monitor.registry.monitors import StoredMonitor
    from monitor.report import RefreshReport


EngineName = Literal["local", "spark"]


def run(
    name: OptionalName = None,
    engine: Annotated[EngineName, typer.Option(help="Where files are read and rows are judged.")] = "local",
    as_json: JsonFlag = False,
) -> None:
    """Refresh once, for cron. Exits with 1 if there is a problem."""
    from monitor.pipeline.between_runs import prepare_local_inboxes, tidy_idle_monitors
    from monitor.registry.discovery import open_registry

    registry = open_registry()
    tidy_idle_monitors(registry)
    chosen = [monitor.endpoint_name for monitor in chosen_monitors(registry, name)]
    if not chosen:
        raise MonitorNotFoundError(f"There are no monitors in {registry.place}. Is MONITOR_HOME set as it should be?")
    reports = _refresh_all(registry, chosen, quiet=as_json, engine_name=engine)
    if as_json:
        print_json([report.to_dict() for report in reports])
    stopped = any(report.status == "stopped" for report in reports)
    if not stopped:
        prepare_local_inboxes(registry)
    if stopped or not all(report.ok for report in reports):
        raise typer.Exit(1)


def _refresh_all(
    registry: "Registry", names: list[str], *, quiet: bool, engine_name: EngineName = "local"
) -> list["RefreshReport"]:
    """Refresh the named monitors, each in a thread of its own, so that a slow one holds up no other."""
    from concurrent.futures import ThreadPoolExecutor

    from monitor.refresh import refresh
    from monitor.report import RefreshReport

    stop = threading.Event()
    log_to_stderr(logging.WARNING)
    with _engine(engine_name) as engine, progress() as show, ThreadPoolExecutor(len(names)) as threads:
        stop_on_signal(stop, cut_off_status=1)  # after Spark has set its own handler

        def on_progress(report: RefreshReport) -> None:
            show(report.endpoint_name, f"{report.ingested:,} new, {report.judged:,} judged")

        def refresh_one(endpoint_name: str) -> RefreshReport:
            on_progress(report := RefreshReport(endpoint_name))
            try:
                report = refresh(registry, endpoint_name, stop, on_progress, engine)
            except MonitorError as error:
                report.add_problem(error.problem)
            if not quiet:
                say(report)
            return report

        return list(threads.map(refresh_one, names))


def _engine(name: EngineName) -> AbstractContextManager["Engine"]:
    from monitor.pipeline.context import THIS_MACHINE

    if name == "local":
        return nullcontext(THIS_MACHINE)
    if not find_spec("pyspark"):
        raise MonitorError("--engine spark needs the `spark` extra of agent-monitor; install it.")
    from monitor.spark.engine import spark_engine

    return spark_engine()


def status(name: OptionalName = None, as_json: JsonFlag = False) -> None:
    """Show each monitor's last run, backlog, spend and problems."""
    from monitor.api.status import status_of
    from monitor.registry import runs
    from monitor.registry.discovery import open_registry

    registry = open_registry()
    statuses = [status_of(registry, monitor) for monitor in chosen_monitors(registry, name)]
    if as_json:
        print_json([asdict(each) for each in statuses])
        return
    if statuses:
        headings = ["monitor", "state", "last run (UTC)", "requests", "backlog", "set aside", "spend today"]
        rows = [
            (s.endpoint_name, s.state, s.last_run_at or "never",
             *("unknown" if count is None else f"{count:,}" for count in (s.requests, s.backlog, s.set_aside)),
             f"${s.spend_today_usd:.4f}" + ("" if s.daily_budget_usd is None else f" of ${s.daily_budget_usd:g}"))
            for s in statuses
        ]  # fmt: skip
        print_table(headings, rows)
    for each in statuses:
        alerts = [f"alert {alert}: {state}" for alert, state in each.alerts.items() if state != "OK"]
        for line in alerts + each.problems:
            say(f"{each.endpoint_name}: {line}")
    with registry.read() as db:
        url = runs.scheduler_url(db)
    serving = f"`monitor serve` is running at {url}" if url else "`monitor serve` is not running"
    say(f"{len(statuses)} monitor{'' if len(statuses) == 1 else 's'} in {registry.place}; {serving}.")


def chosen_monitors(registry: "Registry", name: str | None) -> list["StoredMonitor"]:
    from monitor.config.monitoring import checked_name
    from monitor.registry import monitors

    with registry.read() as db:
        return monitors.all_monitors(db) if name is None else [monitors.get(db, checked_name(name))]


def demo(
    home: Annotated[
        Path | None, typer.Option(help="A new or empty folder to run in; by default a temporary one.")
    ] = None,
) -> None:
    """Watch a made-up app go wrong, with real verdicts and no key."""
    from monitor.demo.story import run_demo

    with progress() as show:
        run_demo(home, say, show)


def serve(
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback needs MONITOR_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks a free one.")] = DEFAULT_PORT,
) -> None:
    """Refresh every monitor on its schedule, serve the web pages and receive OTLP, until stopped."""
    from monitor.registry.discovery import open_registry
    from monitor.web import server

    log_to_stderr(logging.INFO)
    server.serve(open_registry(), host, port)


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
    plan = BackfillPlan(registry, name, since, until, sample, comma_separated(metrics))
    outcome = plan.estimate
    if not as_json:
        say(outcome)
    if not dry_run:
        if outcome.estimated_cost_usd and sys.stdin.isatty() and not yes:
            typer.confirm(f"Spend about ${outcome.estimated_cost_usd:,.4f}?", abort=True, err=True)
        plan.record()
        outcome = replace(outcome, report=_refresh_all(registry, [name], quiet=as_json)[0])
        if outcome.report and outcome.report.status in ("busy", "paused", "stopped") and not as_json:
            say("The backfill is recorded, and the monitor's runs will finish it unless you --cancel it.")
    if as_json:
        print_json(asdict(replace(outcome, report=None)) | {"report": outcome.report and outcome.report.to_dict()})
    if outcome.report and not outcome.report.ok:
        raise typer.Exit(1)
