import signal
import sys
import threading
import time

import pytest

from monitor import refresh_monitor
from monitor.alerts import delivery
from monitor.pipeline import ingest
from tests.helpers import NAME, append, row, watch

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")


@pytest.mark.parametrize(("module", "step"), [(ingest, "add_requests"), (delivery, "send")])
def test_ctrl_c_is_handled_while_another_thread_is_slow(log, monkeypatch, module, step):
    handled, in_time = threading.Event(), []
    monkeypatch.setattr(delivery, "send", lambda *_: None)
    real = getattr(module, step)

    def slow(*arguments, **options):
        time.sleep(0.2)  # until the main thread waits for this one
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        in_time.append(handled.wait(2))
        return real(*arguments, **options)

    append(log, [row(1)])
    always = {"name": "always", "sql": "SELECT 1", "threshold": 0}
    watch(log, metrics=[], alerts=[always], notify=[{"webhook": "${HOOK}"}])
    monkeypatch.setattr(module, step, slow)
    usual = signal.signal(signal.SIGINT, lambda *_: handled.set())
    signal.siginterrupt(signal.SIGINT, False)  # as importing Polars does
    try:
        refresh_monitor(NAME)
    finally:
        signal.signal(signal.SIGINT, usual)
    assert in_time
    assert all(in_time)
