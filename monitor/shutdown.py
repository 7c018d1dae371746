"""Ending the process on SIGTERM or Ctrl-C, before a service manager would kill it."""

import logging
import os
import signal
import threading

CUT_OFF_SECONDS = 40.0  # the jobs allow 45

log = logging.getLogger(__name__)


def stop_on_signal(stop: threading.Event, *, cut_off_status: int) -> None:
    """The first signal lets the runs save their work, for a limited time. A second ends the process at once."""

    def wind_down(signal_number: int, _frame: object) -> None:
        stop.set()
        signal.signal(signal_number, signal.SIG_DFL)
        timer = threading.Timer(CUT_OFF_SECONDS, cut_off, [cut_off_status])
        timer.daemon = True
        timer.start()

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, wind_down)


def cut_off(status: int) -> None:
    log.warning("A run did not stop in time. It is safe to cut it off: the next one takes it up.")
    os._exit(status)
