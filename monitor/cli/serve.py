"""`monitor serve`."""

import logging
from typing import Annotated

import typer

from monitor.cli.output import log_to_stderr
from monitor.common.links import DEFAULT_PORT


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
