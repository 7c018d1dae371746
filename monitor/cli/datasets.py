"""`monitor datasets`."""

import typer

app = typer.Typer(help="Keep named sets of questions to evaluate on.", no_args_is_help=True)
