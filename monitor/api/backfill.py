"""Judging history again, after a rate, a metric or a guideline has changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta

from monitor.common import clock
from monitor.config.base import parse_moment
from monitor.config.monitoring import checked_name
from monitor.errors import ConfigError
from monitor.judges.batches import DISCOUNT
from monitor.judges.panel import destination, is_free, judge_for, rubric_version
from monitor.metrics.verdicts import checks_for
from monitor.pipeline.batching import DIRECT_ROWS
from monitor.pipeline.between_runs import between_runs
from monitor.pipeline.cancelling import wind_up_backfills
from monitor.pipeline.context import queue_of
from monitor.pipeline.sample import usual_row_cost
from monitor.refresh import refresh
from monitor.registry import monitors, selections
from monitor.registry.database import Registry
from monitor.registry.discovery import open_registry
from monitor.registry.monitors import StoredMonitor
from monitor.report import RefreshReport
from monitor.sampling.selection import Selection
from monitor.warehouse.queue import Queue
from monitor.warehouse.store import Store

Moment = str | date | datetime


@dataclass(frozen=True, slots=True)
class Backfill:
    endpoint_name: str
    requests: int  # those in the range that lack a verdict, or have one that is out of date
    estimated_cost_usd: float
    description: str
    report: RefreshReport | None = None  # None for a dry run

    def __str__(self) -> str:
        return f"{self.description}\n{self.report}" if self.report else self.description


def backfill_monitor(
    endpoint_name: str,
    since: Moment,
    until: Moment | None = None,
    *,
    sample: float | None = None,
    metrics: Sequence[str] | None = None,
    dry_run: bool = False,
) -> Backfill:
    """Judge the stored requests of a period, by default at the monitor's rate and on its metrics.

    A time is a date, an ISO 8601 time (UTC unless it says otherwise), or an age such as "7d". What the budget or a
    batch leaves over is finished by later runs, unless `cancel_backfill` ends it.
    """
    registry = open_registry()
    plan = BackfillPlan(registry, endpoint_name, since, until, sample, metrics)
    if dry_run:
        return plan.estimate
    plan.record()
    return replace(plan.estimate, report=refresh(registry, endpoint_name))


def cancel_backfill(endpoint_name: str) -> int:
    """End all of the monitor's backfills, and return how many requests are left with nothing to wait for.

    The verdicts that were paid for stay, and so does the monitor's own sample.
    """
    registry = open_registry()
    with registry.read() as db:
        monitor = monitors.get(db, checked_name(endpoint_name))
    queue = queue_of(registry, monitor, Store(registry.home, monitor.folder))
    with registry.write() as db:
        selections.cancel_backfills(db, monitor.id)
        monitor = monitors.edit(db, monitor)  # so that a run in progress stops judging them
    between_runs(registry, monitor, wind_up_backfills)
    return max(0, queue.count() - queue_of(registry, monitor, queue.store).count())


class BackfillPlan:
    """A backfill's requests and estimated cost. Nothing is stored or judged until `record` is called."""

    def __init__(
        self,
        registry: Registry,
        name: str,
        since: Moment,
        until: Moment | None,
        sample: float | None,
        metrics: Sequence[str] | None,
    ) -> None:
        with registry.read() as db:
            monitor = monitors.get(db, checked_name(name))
        given = {"sample": sample, "metrics": metrics}
        config = monitor.config.updated({key: value for key, value in given.items() if value is not None})
        checks, store = checks_for(config), Store(registry.home, monitor.folder)
        start, end = parse_moment("since", since), None if until is None else parse_moment("until", until)
        if not checks:
            raise ConfigError(f"{name!r} has no metrics; name the ones to judge.")
        if start >= (end or clock.now()):
            raise ConfigError(f"since must be before {'until' if end else 'now'}.")
        if not is_free(config.judge, checks) and (problem := judge_for(config.judge).missing_price()):
            raise ConfigError(problem)
        self._registry, self._monitor = registry, monitor
        self._selection = Selection(
            tuple(check.key for check in checks),
            config.sample,
            config.sample,
            first_arrival=1,
            last_arrival=store.requests.version,
            since=start,
            before=end,
            rubrics=tuple(rubric_version(config.judge, check) for check in checks),
            redo_through=store.assessments.version,
        )
        queue = Queue(store, [self._selection], {check.key: check for check in checks}, after_version=0)
        count = queue.count()
        batched = 0 if is_free(config.judge, checks) else _batched_count(monitor, count)
        usd = usual_row_cost(config.judge, queue) * (count - batched * (1 - DISCOUNT))
        where = destination(config.judge, checks)
        self.estimate = Backfill(name, count, usd, _described(monitor, count, batched, usd, start, where))

    def record(self) -> None:
        with self._registry.write() as db:
            selections.record(db, self._monitor.id, [self._selection])
            monitors.edit(db, self._monitor)  # so that a scheduler, or a run in progress, takes it up


def _batched_count(monitor: StoredMonitor, count: int) -> int:
    judge = monitor.config.judge
    if not (judge.batch and judge_for(judge).takes_batches):
        return 0
    return max(0, count - DIRECT_ROWS) if judge.batch == "auto" else count


def _described(monitor: StoredMonitor, count: int, batched: int, usd: float, since: datetime, where: str) -> str:
    config, name = monitor.config, monitor.endpoint_name
    lines = [f"{name}: {count:,} requests to judge, for about ${usd:,.{2 if usd >= 1 else 4}f}. {where}"]
    if not count:
        lines = [f"{name}: no stored request of this period and sample lacks a verdict."]
    if batched:
        lines.append(f"{batched:,} go by batch, at half price; a later run collects their verdicts.")
    if (budget := config.judge.daily_budget_usd) is not None and usd > budget:
        lines.append(f"That is more than the daily budget of ${budget:g}, so later days' runs will finish it.")
    if monitor.first_run_at is None:
        lines.append("The monitor has not run yet, and its first run samples the look-back period at its own settings.")
    elif since < (earliest := monitor.first_run_at - timedelta(days=config.lookback_days)):
        lines.append(f"Requests from before {earliest:%Y-%m-%d} were not stored; raise lookback_days to read them.")
    return "\n  ".join(lines)
