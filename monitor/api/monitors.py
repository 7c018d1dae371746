"""Creating, reading, refreshing, changing and deleting monitors."""

import logging
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import sqlalchemy as sa

from monitor.alerts.record import close_incidents
from monitor.config.files import MonitorSpec
from monitor.config.monitoring import MonitorConfig, checked_name
from monitor.errors import ConfigError
from monitor.registry import monitors, outbox, selections
from monitor.registry.database import Registry
from monitor.registry.discovery import open_registry
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport
from monitor.sampling.selection import Selection

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Monitor:
    endpoint_name: str
    monitoring_config: dict[str, Any] = field(repr=False)  # it may hold a URL that is a secret
    experiment_id: str | None
    evaluated_traces_table: str

    @classmethod
    def of(cls, stored: StoredMonitor) -> Self:
        return cls(stored.endpoint_name, stored.config.as_dict(), stored.experiment_id, stored.view_name)


def create_monitor(
    endpoint_name: str, monitoring_config: Mapping[str, Any] | None = None, experiment_id: str | int | None = None
) -> Monitor:
    """Save a new monitor, and say on stderr where its text will go and what it still lacks."""
    from monitor.api.readiness import introduction

    name, registry = checked_name(endpoint_name), open_registry()
    config = MonitorConfig.parse(_keys(monitoring_config)).anchored(Path.cwd())
    _check_rules(registry, name, config)
    _check_source(registry, name, config, creating=True)
    with registry.write() as db:
        stored = _create(registry, db, name, config, _experiment(experiment_id))
    print(introduction(registry, stored), file=sys.stderr)
    return Monitor.of(stored)


def update_monitor(
    endpoint_name: str, monitoring_config: Mapping[str, Any] | None = None, experiment_id: str | int | None = None
) -> Monitor:
    """Change the named keys, and keep the others. Lists and `global_guidelines` are replaced whole."""
    name, changes, registry = checked_name(endpoint_name), _keys(monitoring_config), open_registry()
    with registry.read() as db:
        config = monitors.get(db, name).config.updated(changes).anchored(Path.cwd())
    if changes.keys() & {"alerts", "metrics", "global_guidelines"}:
        _check_rules(registry, name, config)
    if "source" in changes:
        _check_source(registry, name, config)
    with registry.write() as db:  # read again, since the checks are slow and another change may have come meanwhile
        stored = monitors.get(db, name)
        config = stored.config.updated(changes).anchored(Path.cwd())
        experiment = stored.experiment_id if experiment_id is None else _experiment(experiment_id)
        stored = _change(db, stored, config, experiment)
    _follow_up(registry, stored)
    return Monitor.of(stored)


def get_monitor(endpoint_name: str) -> Monitor:
    with open_registry().read() as db:
        return Monitor.of(monitors.get(db, checked_name(endpoint_name)))


def list_monitors() -> list[Monitor]:
    with open_registry().read() as db:
        return [Monitor.of(stored) for stored in monitors.all_monitors(db)]


def refresh_monitor(endpoint_name: str) -> RefreshReport:
    """Ingest, judge and alert, now. Problems such as a missing key are in the report, and are not raised."""
    from monitor.refresh import refresh

    return refresh(open_registry(), checked_name(endpoint_name))


def pause_monitor(endpoint_name: str) -> Monitor:
    """Stop its runs, and resolve its open incidents."""
    return update_monitor(endpoint_name, {"paused": True})


def resume_monitor(endpoint_name: str) -> Monitor:
    """The next run catches up on everything that was logged during the pause."""
    return update_monitor(endpoint_name, {"paused": False})


def delete_monitor(endpoint_name: str) -> Monitor:
    """Stop monitoring, cancel its backfills and resolve its open incidents. The table stays, under the same name."""
    registry = open_registry()
    with registry.write() as db:
        stored = monitors.edit(db, monitors.get(db, checked_name(endpoint_name)), deleted=True)
        selections.cancel_backfills(db, stored.id)
        close_incidents(db, stored)
    _follow_up(registry, stored)
    return Monitor.of(stored)


Applied = Literal["created", "updated", "unchanged"]


def apply_monitors(registry: Registry, specs: Sequence[MonitorSpec]) -> list[tuple[StoredMonitor, Applied]]:
    """Make these monitors what the specs say, all of them or none. A pause is never undone."""
    for spec in specs:
        _check_rules(registry, spec.endpoint_name, spec.monitoring_config)
        _check_source(registry, spec.endpoint_name, spec.monitoring_config)
    results: list[tuple[StoredMonitor, Applied]] = []
    with registry.write() as db:
        for spec in specs:
            config, before = spec.monitoring_config, monitors.find(db, spec.endpoint_name)
            if before is None or before.deleted or before.basic:
                results.append((_create(registry, db, spec.endpoint_name, config, spec.experiment_id), "created"))
                continue
            config = config.model_copy(update={"paused": config.paused or before.config.paused})
            after = _change(db, before, config, spec.experiment_id)
            results.append((after, "unchanged" if after.revision == before.revision else "updated"))
    for monitor, result in results:
        if result == "updated":
            _follow_up(registry, monitor)
    return results


def _change(
    db: sa.Connection, before: StoredMonitor, config: MonitorConfig, experiment_id: str | None
) -> StoredMonitor:
    after = monitors.change(db, before, config, experiment_id)
    if backfills := [each for each in selections.load(db, after.id) if each.is_backfill and each.is_open]:
        selections.cancel_backfills(db, after.id, _removed_checks(before.config, config, backfills))
    close_incidents(db, after)
    return after


def _removed_checks(before: MonitorConfig, after: MonitorConfig, backfills: Sequence[Selection]) -> set[str]:
    """The checks that a change removes: those that left `metrics`, and a backfill's that lost their definition."""
    from monitor.warehouse.views.selected import asked_checks

    def asked(config: MonitorConfig, named_by: Sequence[Selection]) -> set[str]:
        return set(map(str.lower, asked_checks(config, named_by)))

    return (asked(before, []) - asked(after, [])) | (asked(before, backfills) - asked(after, backfills))


def _follow_up(registry: Registry, monitor: StoredMonitor) -> None:
    """Send the notices and end the backfills that a change leaves pending. Later runs try again what fails here."""
    with registry.read() as db:
        has_notices = not monitor.active and outbox.undelivered(db, monitor.id)
        has_cancelled = selections.cancelled(db, monitor.id)
    if has_notices:
        from monitor.alerts.delivery import deliver

        for problem in deliver(registry, monitor, by_run=False):
            log.warning("%s: %s", monitor.endpoint_name, problem)
    if has_cancelled:
        from monitor.pipeline.between_runs import between_runs
        from monitor.pipeline.cancelling import wind_up_backfills

        between_runs(registry, monitor, wind_up_backfills)


def _create(
    registry: Registry, db: sa.Connection, name: str, config: MonitorConfig, experiment_id: str | None
) -> StoredMonitor:
    stored = monitors.create(db, name, config, experiment_id)
    if stored.selected_through:  # it picks up an earlier table, which may since have been lost or restored
        from monitor.warehouse.store import Store

        if (version := Store(registry.home, stored.folder).requests.version) < stored.selected_through:
            monitors.rewind(db, stored.id, version)
    return stored


def _keys(monitoring_config: object) -> Mapping[str, Any]:
    if monitoring_config is not None and not isinstance(monitoring_config, Mapping):
        raise ConfigError(f"monitoring_config must be a dict, not a {type(monitoring_config).__name__}.")
    return monitoring_config or {}


def _experiment(experiment_id: str | int | None) -> str | None:
    return None if experiment_id in (None, "") else checked_name(str(experiment_id), "experiment_id")


def _check_source(registry: Registry, name: str, config: MonitorConfig, *, creating: bool = False) -> None:
    with registry.read() as db:
        earlier = monitors.find(db, name)
    if config.source and earlier and earlier.first_run_at and (earlier.deleted or not creating):
        from monitor.pipeline.remapping import refuse_unsafe_remapping

        refuse_unsafe_remapping(registry, earlier, config.source)


def _check_rules(registry: Registry, name: str, config: MonitorConfig) -> None:
    if config.alerts:
        from monitor.alerts.evaluate import try_rules

        with registry.read() as db:
            earlier = monitors.find(db, name)
        try_rules(registry, replace(earlier, config=config) if earlier else monitors.unsaved(name, config))
