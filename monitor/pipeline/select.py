"""Drawing the sample of what has arrived, at a rate that the day's budget can pay for."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import fmean

from monitor import clock
from monitor.config.judge import LOCAL_MODEL
from monitor.judges.runner import Task, expected_cost, missing_setup
from monitor.pipeline.run import Run
from monitor.registry import selections, spend
from monitor.sampling import Selection
from monitor.warehouse.engine import literal, scan
from monitor.warehouse.queue import Queue
from monitor.warehouse.rows import REQUESTS
from monitor.warehouse.selected import JUDGEABLE

LIVE = timedelta(hours=24)  # anything older is backlog
_TRACES_TO_TRUST_A_MEAN = 20
_MARGIN = 0.9  # a call reserves the most that it can cost, so not all of an estimate is held back


@dataclass(frozen=True, slots=True)
class HeldBack:
    """Dollars of today's budget that are kept for the requests still to come today."""

    from_live: float = 0.0
    from_backlog: float = 0.0


@dataclass(frozen=True, slots=True)
class _Outlook:
    left_usd: float
    row_usd: float
    coming_usd: float  # if the rest of the day brings traffic as the last 24 hours did

    def share_covered(self, waiting_rows: int) -> float:
        needed = waiting_rows * self.row_usd + self.coming_usd
        return 1.0 if needed <= max(0, self.left_usd) else max(0, self.left_usd) / needed


def select_new_rows(run: Run) -> HeldBack:
    monitor, config, now = run.monitor, run.monitor.config, clock.now()
    # Until something is judged, the settings can still change for the whole look-back period.
    starting_over = not run.store.assessments.files
    first, last = 1 if starting_over else monitor.selected_through + 1, run.store.requests.version
    new = [Selection(tuple(run.checks), config.sample, config.sample, first, last)] if first <= last else []
    queue = run.queue()
    queue = replace(queue, selections=new, after_version=0) if starting_over else queue.with_selections(new)
    held_back, restore = HeldBack(), True
    if outlook := _outlook(run, queue, now):
        share = outlook.share_covered(queue.count(since=now - LIVE))
        held_back = HeldBack(outlook.coming_usd * share * _MARGIN if share < 1 else 0, outlook.coming_usd)
        restore = share == 1 and _covers_lowered_rows(run, queue, outlook, now)
        # With nothing left to spread, the rows wait for tomorrow, which loses less than a rate of nearly nothing.
        if new and share < 1 and outlook.left_usd > outlook.row_usd:
            new = _lowered(run, queue, new[0], share, now)
    with run.lease.write() as db:
        if starting_over:
            selections.clear(db, monitor.id)
        reopened = restore and selections.restore_lowered(db, monitor.id, now - LIVE)
        selections.record(db, monitor.id, new)
        run.note(db, selected_through=last, **({"judged_through": 0} if reopened or starting_over else {}))
    return held_back


def _outlook(run: Run, queue: Queue, now: datetime) -> _Outlook | None:
    """None where money is no limit."""
    config = run.monitor.config
    if config.judge.daily_budget_usd is None or config.judge.model == LOCAL_MODEL or not run.checks:
        return None
    with run.lease.registry.read() as db:
        today, yesterday = (spend.spend_on(db, run.monitor.id, (now - timedelta(days)).date()) for days in (0, 1))
    if measured := next((day for day in (today, yesterday) if day.traces >= _TRACES_TO_TRUST_A_MEAN), None):
        row_usd = measured.spent_usd / measured.traces
    elif missing_setup(config.judge):
        row_usd = 0.0  # nothing is spent until it is mended, so no rate is lowered on a guess
    else:
        checks, examples = run.checks, queue.fetch(queue.head(_TRACES_TO_TRUST_A_MEAN, now - LIVE))
        costs = [expected_cost(config.judge, Task(row.trace, [checks[key] for key in keys])) for row, keys in examples]
        row_usd = fmean(costs or [0])
    files = [file for file in run.store.requests.files if file.day >= (now - LIVE).date()]
    recent = f"timestamp BETWEEN {literal(now - LIVE)} AND {literal(now)} AND {JUDGEABLE}"
    daily_rows = run.store.count(f"SELECT count(*) FROM {scan(files, REQUESTS)} WHERE {recent}")
    coming_rows = daily_rows * config.sample * (clock.until_midnight(now) / LIVE)
    return _Outlook(config.judge.daily_budget_usd - today.committed_usd, row_usd, coming_rows * row_usd)


def _covers_lowered_rows(run: Run, queue: Queue, outlook: _Outlook, now: datetime) -> bool:
    """Whether there is now money, after a raise or a quiet afternoon, for the rows that a lowered rate left out."""
    with run.lease.registry.read() as db:
        lowered = selections.lowered_since(db, run.monitor.id, now - LIVE)
    if not lowered:
        return False
    whole = replace(queue, after_version=0).with_selections([replace(s, rate=s.wanted_rate) for s in lowered])
    return outlook.share_covered(whole.count(since=now - LIVE)) == 1


def _lowered(run: Run, queue: Queue, wanted: Selection, share: float, now: datetime) -> list[Selection]:
    """Live rows get the rate that can be kept up until midnight. Backlog keeps its rate, and waits."""
    rate = min(wanted.rate, float(f"{wanted.rate * share:.2g}"))
    run.report.add_problem(
        f"The daily budget of ${run.monitor.config.judge.daily_budget_usd:g} cannot cover today's traffic at a sample "
        f"of {wanted.rate:g}, so new requests are sampled at {rate:g}. Raise judge.daily_budget_usd, or lower sample."
    )
    arrived = replace(queue, selections=[wanted])
    if arrived.count() == arrived.count(since=now - LIVE):
        return [replace(wanted, rate=rate)]
    return [replace(wanted, before=now - LIVE), replace(wanted, rate=rate, since=now - LIVE)]
