"""`monitor alerts`."""

from dataclasses import asdict
from itertools import pairwise
from typing import Annotated

import typer

from monitor.cli.operate import chosen_monitors
from monitor.cli.output import JsonFlag, Name, OptionalName, print_json, print_table, say
from monitor.common.terminal import progress
from monitor.errors import ConfigError

app = typer.Typer(help="List, test, silence and replay alerts.", no_args_is_help=True)

OptionalAlert = Annotated[str | None, typer.Argument(metavar="[ALERT]", help="One alert; by default, all.")]
_WHEN = "A UTC time such as 2026-05-01, or a duration back from now such as 7d."


@app.command("list")
def list_alerts(name: OptionalName = None, as_json: JsonFlag = False) -> None:
    """Show each alert's state."""
    from monitor.alerts.overview import overview
    from monitor.registry.discovery import open_registry

    registry = open_registry()
    found = [status for monitor in chosen_monitors(registry, name) for status in overview(registry, monitor)]
    if as_json:
        print_json([asdict(status) for status in found])
        return
    if not found:
        say("There are no alerts. Add rules under `alerts` in a monitor's configuration.")
        return
    rows = []
    for each in found:
        since, channels = each.since or "", ", ".join(each.channels) or "nobody"
        rows.append((each.endpoint_name, each.alert, each.state, since, _rounded(each.value), each.condition, channels))
    print_table(["monitor", "alert", "state", "since (UTC)", "value", "fires when", "notifies"], rows)
    for status in found:
        remarks = [
            status.detail if status.state != "OK" else None,
            status.silenced_until and f"Silent until {status.silenced_until:%Y-%m-%d %H:%M} UTC.",
            f"Notices not yet delivered: {status.undelivered}." if status.undelivered else None,
        ]
        if said := " ".join(remark for remark in remarks if remark):
            say(f"{status.endpoint_name}: {status.alert}: {said}")


@app.command("test")
def try_out(name: Name, alert: OptionalAlert = None, as_json: JsonFlag = False) -> None:
    """Evaluate the rules now, and send a test notice to their channels. Exits with 1 if anything fails."""
    from monitor.api.alerts import try_alerts

    trials = list(try_alerts(name, alert))
    if as_json:
        print_json([asdict(trial) for trial in trials])
    else:
        print_table(["", "result", ""], [(trial.subject, trial.result, trial.detail) for trial in trials])
    if not all(trial.ok for trial in trials):
        raise typer.Exit(1)


@app.command()
def silence(
    name: Name,
    alert: OptionalAlert = None,
    duration: Annotated[str, typer.Option("--for", help="How long, such as 30m, 2h or 1d.")] = "1h",
    off: Annotated[bool, typer.Option("--off", help="End the silence.")] = False,
) -> None:
    """Hold notices back for a while. What is still firing afterwards is sent then."""
    from monitor.api.alerts import silence_alerts

    until = silence_alerts(name, alert, None if off else duration)
    subject = f"{name}: {alert or 'every alert'} is"
    say(f"{subject} silent until {until:%Y-%m-%d %H:%M} UTC." if until else f"{subject} no longer silent.")


@app.command()
def accept(name: Name) -> None:
    """Accept a change in the logs that was meant: a field that has gone, or lines that are no requests."""
    from monitor.api.alerts import accept_lost_sight

    if accepted := accept_lost_sight(name):
        say(f"{name}: accepted the change in {', '.join(accepted)}. The alert recovers in the next run.")
    else:
        say(f"{name}: there is nothing to accept; the logs hold what they usually do.")


@app.command()
def replay(
    name: Name,
    rule: Annotated[
        str,
        typer.Argument(
            metavar="RULE",
            help="The name of one of the monitor's rules or of a ready-made one, "
            "or a rule in YAML or JSON such as '{metric: safety, max_fail_rate: 0.05}'.",
        ),
    ],
    since: Annotated[str | None, typer.Option(help=f"{_WHEN} By default, the first request.")] = None,
    until: Annotated[str | None, typer.Option(help=f"{_WHEN} By default, now.")] = None,
    every: Annotated[str | None, typer.Option(help="In place of the monitor's schedule.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show when a rule would have fired on the stored history. Nothing is sent."""
    import yaml

    from monitor.api.alerts import replayed

    try:
        written = yaml.safe_load(rule) if rule.lstrip().startswith("{") else rule
    except (yaml.YAMLError, RecursionError):
        raise ConfigError("The rule is not valid YAML or JSON. Put quotes around its sql and its op.") from None
    with progress() as show:
        show(name, "replaying")
        changes = replayed(name, written, since, until, every)
    if as_json:
        print_json([{"time": t, "state": s.state.value, "value": s.value, "detail": s.full_detail} for t, s in changes])
        return
    if changes:
        rows = [(time, seen.state.value, _rounded(seen.value), seen.full_detail) for time, seen in changes]
        print_table(["time (UTC)", "state", "value", "detail"], rows)
    # Firing again after a lack of data is the same incident.
    heard = ["OK", *(seen.state.value for _, seen in changes if seen.state != "NO_DATA")]
    pages = sum(state == "TRIGGERED" != before for before, state in pairwise(heard))
    times = {0: "never have fired", 1: "have fired once"}.get(pages, f"have fired {pages:,} times")
    say(f"It would {times}." if changes else "There is too little history to replay it on.")


def _rounded(value: float | None) -> float | str:
    return "" if value is None else round(value, 4)
