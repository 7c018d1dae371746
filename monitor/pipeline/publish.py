"""Bringing the published table up to date."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime

from monitor.config.source import PublishConfig
from monitor.errors import Problem, PublishError
from monitor.pipeline.context import Run
from monitor.publishing.publisher import Publisher, identity, open_target
from monitor.publishing.target import Target
from monitor.registry import publishing
from monitor.registry.leases import Lease
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.views.catalog import Snapshot

# A large table is filled in rounds, so that new requests and alerts do not wait for all of it.
PUBLISHING_SECONDS = 120.0


def publish(run: Run) -> bool:
    """Send the rows that have changed, for one round. True if more remain."""
    config = run.monitor.config.publish
    if config is None:
        return False
    snapshot = Snapshot(run.lease.registry, run.monitor)
    snapshot.store = run.store
    with (
        failure_as_problem(run, "Nothing is lost: the next run that succeeds catches up."),
        _after_removals(run.lease, run.monitor, config) as target,
    ):
        return not Publisher(run.lease, snapshot, target, identity(config)).advance(PUBLISHING_SECONDS, run.interrupted)
    return False


@contextmanager
def failure_as_problem(run: Run, consequence: str) -> Iterator[None]:
    """Report a failure to publish, with what follows from it, and let the run go on."""
    try:
        yield
    except PublishError as error:
        run.report.add_problem(Problem(error.cause, f"{error} {consequence}"))


def remove_rows(lease: Lease, monitor: StoredMonitor, request_ids: Collection[str]) -> None:
    """Erase these requests from the published table. If that fails, the next publish does it."""
    if monitor.config.publish and request_ids:
        with lease.write() as db:
            earlier = publishing.load(db, monitor.id).remove_ids or []
            publishing.note(db, monitor.id, remove_ids=sorted({*earlier, *request_ids}))
        with _after_removals(lease, monitor, monitor.config.publish):
            pass


def remove_before(lease: Lease, monitor: StoredMonitor, moment: datetime) -> None:
    """Remove older requests from the published table. If that fails, the next publish does it."""
    if monitor.config.publish:
        with lease.write() as db:
            earlier = publishing.load(db, monitor.id).remove_before or moment
            publishing.note(db, monitor.id, remove_before=max(earlier, moment))
        with _after_removals(lease, monitor, monitor.config.publish) as target:
            if not monitor.active and target.exists():  # nothing else deletes its old files
                target.tidy()


@contextmanager
def _after_removals(lease: Lease, monitor: StoredMonitor, config: PublishConfig) -> Iterator[Target]:
    with lease.registry.read() as db:
        due = publishing.load(db, monitor.id)
    with open_target(config, lease, monitor.endpoint_name) as target:
        if due.remove_before or due.remove_ids:
            if due.remove_before and target.exists():
                target.remove_before(due.remove_before)
            if due.remove_ids and target.exists():
                target.erase(due.remove_ids)
            with lease.write() as db:
                publishing.note(db, monitor.id, remove_ids=None, remove_before=None)
        yield target
