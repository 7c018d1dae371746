"""`monitor alerts`."""

import typer

app = typer.Typer(help="List, test, silence and replay alerts.", no_args_is_help=True)
