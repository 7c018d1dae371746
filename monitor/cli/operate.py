"""Commands that run monitors and say how they are doing."""

import logging
import threading
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from monitor.cli.output import JsonFlag, OptionalName, log_to_stderr, print_json, print_table, progress, say
from monitor.common.process_state import stop_on_signal
from monitor.errors import MonitorError, MonitorNotFoundError

if TYPE_CHECKING:
    from monitor.pipeline.engine import Engine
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
    from monitor.pipeline.idle import tidy_idle_monitors
    from monitor.pipeline.inboxes import prepare_local_inboxes
    from monitor.registry.discovery import open_registry

    registry = open_registry()
    tidy_idle_monitors(registry)
    chosen = [monitor.endpoint_name for monitor in _chosen(registry, name)]
    if not chosen:
        raise MonitorNotFoundError(f"There are no monitors in {registry.place}. Is MONITOR_HOME set as it should be?")
    reports = refresh_all(registry, chosen, quiet=as_json, engine_name=engine)
    if as_json:
        print_json([report.to_dict() for report in reports])
    stopped = any(report.status == "stopped" for report in reports)
    if not stopped:
        prepare_local_inboxes(registry)
    if stopped or not all(report.ok for report in reports):
        raise typer.Exit(1)


def refresh_all(
    registry: "Registry", names: list[str], *, quiet: bool, engine_name: EngineName = "local"
) -> list["RefreshReport"]:
    """Side by side, so that a slow one holds up no other."""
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
    from monitor.pipeline.engine import THIS_MACHINE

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
    statuses = [status_of(registry, monitor) for monitor in _chosen(registry, name)]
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
        for line in [
            f"alert {alert}: {state}" for alert, state in each.alerts.items() if state != "OK"
        ] + each.problems:
            say(f"{each.endpoint_name}: {line}")
    with registry.read() as db:
        url = runs.scheduler_url(db)
    serving = f"`monitor serve` is running at {url}" if url else "`monitor serve` is not running"
    say(f"{len(statuses)} monitor{'' if len(statuses) == 1 else 's'} in {registry.place}; {serving}.")


def _chosen(registry: "Registry", name: str | None) -> list["StoredMonitor"]:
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
