"""What a Tracer's files need before a run reads them: masking, and handing on to the shared inbox if there is one."""

from collections.abc import Callable

from monitor.common.inbox import Inbox, endpoints
from monitor.common.shared_storage import open_inbox, shared_inbox
from monitor.errors import MonitorError, StorageError
from monitor.pipeline.context import Run
from monitor.privacy.redact import Redactor, redactor_for
from monitor.registry import leases, monitors
from monitor.registry.database import Registry
from monitor.sources.inbox import is_masked, mask_inbox


def prepare_inbox(run: Run) -> None:
    """Not while the run is reading the inbox, since a masked file gets a new name."""
    home, name = run.lease.registry.home, run.monitor.endpoint_name
    redactor = redactor_for(run.monitor.config.redact)
    if redactor:
        mask_inbox(open_inbox(home, name), redactor, run.stop.is_set)
    _forward(run.lease.registry, name, redactor, run.stop.is_set)


def prepare_local_inboxes(registry: Registry, interrupted: Callable[[], bool] = lambda: False) -> None:
    """For each endpoint with files on this machine, whatever the state of its monitor. One failure stops no other."""
    failures = []
    for name in endpoints(registry.home, except_folders=set()):
        try:
            _prepare_local_inbox(registry, name, interrupted)
        except (MonitorError, OSError) as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise StorageError(" ".join(failures))


def _prepare_local_inbox(registry: Registry, name: str, interrupted: Callable[[], bool]) -> None:
    local = Inbox(registry.home, name)
    local.remove_abandoned_files()
    with registry.read() as db:
        monitor = monitors.find(db, name)
    redactor = redactor_for(monitor.config.redact) if monitor else None
    if shared_inbox(registry.home, name):
        _forward(registry, name, redactor, interrupted)
    elif monitor and redactor and not all(is_masked(file, redactor) for file in local.files()):
        with leases.hold(registry, monitor.id) as lease:
            if lease:  # otherwise the holder is a run, which masks them itself
                mask_inbox(local, redactor, interrupted)


def _forward(registry: Registry, name: str, redactor: Redactor | None, interrupted: Callable[[], bool]) -> None:
    """Another machine may run the monitor. No run reads this machine's own inbox, so no lease is needed."""
    if shared := shared_inbox(registry.home, name):
        local = Inbox(registry.home, name)
        if redactor:
            mask_inbox(local, redactor, interrupted)
        shared.take_over(file for file in local.files() if not redactor or is_masked(file, redactor))
