"""The `monitor` command. Each command imports what it needs when it runs, so that --help is quick."""

import io
import sys
from collections.abc import Callable

import typer

from monitor.cli import alerts, calibrate, data, datasets, evaluate, manage, operate
from monitor.common.terminal import printable
from monitor.errors import MonitorError

app = typer.Typer(
    help="Judge a sample of a gen-AI app's requests on a schedule, and alert when quality drops. "
    "Everything is kept under MONITOR_HOME.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_COMMANDS: dict[str, Callable[..., None]] = {
    "demo": operate.demo,
    "serve": operate.serve,
    "run": operate.run,
    "status": operate.status,
    "sql": data.sql,
    "preview": manage.preview,
    "backfill": operate.backfill,
    "calibrate": calibrate.calibrate,
    "apply": manage.apply,
    "create": manage.create,
    "update": manage.update,
    "list": manage.list_all,
    "get": manage.get,
    "pause": manage.pause,
    "resume": manage.resume,
    "delete": manage.delete,
    "forget": data.forget,
    "backup": data.backup,
    "eval": evaluate.evaluate,
    "compare": evaluate.compare,
}
for name, command in _COMMANDS.items():
    # A statement may begin with a -- comment.
    app.command(name, context_settings={"ignore_unknown_options": name == "sql"})(command)
app.add_typer(alerts.app, name="alerts")
app.add_typer(datasets.app, name="datasets")
app.add_typer(evaluate.evaluations, name="evaluations")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # logs hold characters that a terminal's encoding may lack
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="monitor")
    except MonitorError as error:
        print(printable(f"Error: {error}"), file=sys.stderr)
        sys.exit(1)
