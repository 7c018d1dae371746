"""One refresh in a process of its own, which meets a fault."""

import multiprocessing
import os
import resource
import signal
import threading
from dataclasses import dataclass
from datetime import timedelta

from monitor import StorageError, refresh, refresh_monitor
from monitor.common import clock
from monitor.pipeline.ingest import Ingest
from monitor.pipeline.judge import Judging
from monitor.warehouse import upkeep
from tests.helpers import NAME

STEPS = {
    "ingest": (Ingest, "advance"),
    "judging": (Judging, "advance"),
    "compaction": (upkeep, "compact"),
    "notification": (refresh, "evaluate_alerts"),
}
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__, "anthropic", "aiohttp"])


@dataclass
class Fault:
    step: str = "ingest"
    kill_after: float | None = None  # seconds from the start of the step
    largest_file: int | None = None  # from the start of the step, a write past this size fails, as on a full disk
    clock_shift: timedelta | None = None  # from the start of the step


def start(fault):
    process = _processes.Process(target=_refresh, args=(dict(os.environ), fault))
    process.start()
    return process


def suffer(fault):
    process = start(fault)
    process.join(300)
    assert process.exitcode in (0, -signal.SIGKILL), fault
    return process.exitcode


def _refresh(environment, fault):
    os.environ.clear()
    os.environ.update(environment)
    owner, name = STEPS[fault.step]
    step = getattr(owner, name)

    def with_fault(*arguments, **options):
        setattr(owner, name, step)
        _inject(fault)
        return step(*arguments, **options)

    setattr(owner, name, with_fault)
    try:
        report = refresh_monitor(NAME)
    except StorageError:  # the registry could not even take the report
        return
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    if surprises := [problem for problem in report.problems if problem.startswith("The run failed")]:
        raise AssertionError(surprises)


def _inject(fault):
    if fault.kill_after is not None:
        timer = threading.Timer(fault.kill_after, os.kill, (os.getpid(), signal.SIGKILL))
        timer.daemon = True
        timer.start()
    if fault.largest_file is not None:
        resource.setrlimit(resource.RLIMIT_FSIZE, (fault.largest_file, resource.RLIM_INFINITY))
    if fault.clock_shift:
        real_now = clock.now
        clock.now = lambda: real_now() + fault.clock_shift
