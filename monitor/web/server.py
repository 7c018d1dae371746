"""The daemon: the scheduler and the HTTP application, until a signal ends them."""

import logging
import os
import socket
import threading

import uvicorn

from monitor.common.process_state import cut_off, stop_on_signal
from monitor.errors import MonitorError
from monitor.registry.database import Registry
from monitor.scheduler import Scheduler
from monitor.web.access import token_for
from monitor.web.app import create_app

STOP_SECONDS = 20.0

log = logging.getLogger(__name__)


def serve(registry: Registry, host: str, port: int) -> None:
    token, stop = token_for(host), threading.Event()
    stop_on_signal(stop, cut_off_status=0)
    listener = _listen(host, port)
    url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
    scheduler = Scheduler(registry, url)
    app = create_app(registry, token, scheduler.run_now)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5))
    # Off the main thread, uvicorn leaves the signals to us.
    http = threading.Thread(target=server.run, args=[[listener]], name="http", daemon=True)
    http.start()
    scheduler.start()
    log.info("Serving %s at %s", registry.home, url)
    while http.is_alive() and not stop.wait(0.5):
        pass
    server.should_exit = True
    if not scheduler.stop(STOP_SECONDS):
        cut_off(0)
    http.join(STOP_SECONDS)
    if not stop.is_set():
        raise MonitorError("The HTTP server stopped by itself; see the log above.")
    log.info("Stopped")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise MonitorError(f"Cannot listen on {host}:{port}: {reason}. Choose another --host or --port.") from None
