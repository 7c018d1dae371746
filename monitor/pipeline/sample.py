"""Drawing the sample of what has arrived, at a rate that the day's budget can pay for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import fmean

from monitor.common import clock
from monitor.config.judge import JudgeConfig
from monitor.errors import Cause, Problem
from monitor.judges.batches import DISCOUNT
from monitor.judges.panel import expected_cost, is_free, missing_setup
from monitor.pipeline.context import Run
from monitor.registry import batches, selections, spend
from monitor.sampling.risk import Bands, bands_for, still_fit
from monitor.sampling.selection import Selection
from monitor.warehouse.duckdb import literal, scan
from monitor.warehouse.queue import Queue
from monitor.warehouse.schema import REQUESTS
from monitor.warehouse.table import DataFile
from monitor.warehouse.views.selected import JUDGEABLE

LIVE = timedelta(hours=24)  # anything older is backlog
_TRACES_TO_TRUST_A_MEAN = 20
_SCORES_READ = 5000
_BUSY_DAY, _LEAST_KEPT = 1.5, 0.2  # times the last day's traffic; the share of the budget, after a day with none
_MARGIN = 0.9  # a call reserves the most that it can cost, so not all of an estimate is held back
_RATE_LOWERED = Cause(
    "budget",
    "The daily budget of ${budget:g} cannot cover today's traffic at a sample of {wanted:g}, so new requests are "
    "sampled at {rate:g}. Raise judge.daily_budget_usd, or lower sample.",
)


@dataclass(frozen=True, slots=True)
class HeldBack:
    """Dollars of today's budget that are kept for the requests still to come today."""

    from_live: float = 0.0
    from_backlog: float = 0.0


@dataclass(frozen=True, slots=True)
class _Outlook:
    """A forecast of today's spend, against what is left of the budget."""

    left_usd: float
    row_usd: float
    coming_usd: float  # if the rest of the day brings traffic as the last 24 hours did
    kept_usd: float  # from the backlog, for a day that is busier than that

    def share_covered(self, waiting_rows: int) -> float:
        needed = waiting_rows * self.row_usd + self.coming_usd
        return 1.0 if needed <= max(0, self.left_usd) else max(0, self.left_usd) / needed


def select_new_rows(run: Run) -> HeldBack:
    """Record the selection that covers the new rows, and return what of the budget to keep for later ones."""
    monitor, config, now = run.monitor, run.monitor.config, clock.now()
    # Until something is judged, the settings can still change for the whole look-back period.
    starting_over = not run.store.assessments.stored_files
    first, last = 1 if starting_over else monitor.selected_through + 1, run.store.requests.version
    queue, new = run.queue(), []
    if first <= last:
        bands = _risk_bands(run, [] if starting_over else queue.selections) if config.sampling == "risk" else ()
        first_sample = starting_over and run.checks and config.sample
        since = _look_back(queue.selections, now - timedelta(days=config.lookback_days)) if first_sample else None
        new = [Selection(tuple(run.checks), config.sample, config.sample, first, last, since, risk_bands=bands)]
    queue = replace(queue, selections=new, after_version=0) if starting_over else queue.with_selections(new)
    held_back, restore = HeldBack(), True
    if outlook := _outlook(run, queue, now):
        share = outlook.share_covered(_live_rows_unpaid(run, queue, now))
        held_back = HeldBack(outlook.coming_usd * share * _MARGIN if share < 1 else 0, outlook.kept_usd)
        restore = share == 1 and _covers_lowered_rows(run, queue, outlook, now)
        # With nothing left to spread, the rows wait for tomorrow, which loses less than a rate of nearly nothing.
        if new and share < 1 and outlook.left_usd > outlook.row_usd:
            new = _lowered(run, queue, new[0], share, now)
    with run.lease.write() as db:
        if starting_over:
            selections.clear(db, monitor.id)
        reopened = restore and selections.restore_lowered(db, monitor.id, now - LIVE)
        selections.record(db, monitor.id, new)
        run.note(db, selected_through=last)
        if reopened or starting_over:
            run.note(db, judged_through=0)
    return held_back


def _look_back(earlier: Sequence[Selection], start: datetime) -> datetime | None:
    """Where a first sample starts, if rows were stored long before any was judged. Waiting rows keep their place."""
    own = [selection for selection in earlier if not selection.is_backfill]
    reached = [selection.since for selection in own if selection.checks and selection.wanted_rate]
    return None if not own or None in reached else min([clock.start_of_day(start), *filter(None, reached)])


def _outlook(run: Run, queue: Queue, now: datetime) -> _Outlook | None:
    """The forecast for today, or None if money is no limit."""
    config = run.monitor.config
    if config.judge.daily_budget_usd is None or is_free(config.judge, run.checks.values()):
        return None
    with run.lease.registry.read() as db:
        today, yesterday = (spend.spend_on(db, run.monitor.id, (now - timedelta(days)).date()) for days in (0, 1))
    if measured := next((day for day in (today, yesterday) if day.traces >= _TRACES_TO_TRUST_A_MEAN), None):
        row_usd = (measured.spent_usd + measured.batch_usd * (1 / DISCOUNT - 1)) / measured.traces
    elif missing_setup(config.judge):
        row_usd = 0.0  # nothing is spent until it is mended, so no rate is lowered on a guess
    else:
        row_usd = usual_row_cost(config.judge, queue)
    row_usd *= DISCOUNT if config.judge.batch is True else 1
    files = [file for file in run.store.requests.files if file.day >= (now - LIVE).date()]
    recent = f"timestamp BETWEEN {literal(now - LIVE)} AND {literal(now)} AND {JUDGEABLE}"
    daily_rows = run.store.count(f"SELECT count(*) FROM {scan(files, REQUESTS)} WHERE {recent}")
    rest_of_day, budget = clock.until_midnight(now) / LIVE, config.judge.daily_budget_usd
    coming_usd = daily_rows * config.sample * rest_of_day * row_usd
    kept_usd = max(coming_usd * _BUSY_DAY, budget * rest_of_day * _LEAST_KEPT)
    return _Outlook(budget - today.committed_usd, row_usd, coming_usd, kept_usd)


def usual_row_cost(judge: JudgeConfig, queue: Queue) -> float:
    """The expected cost of judging a row at full price, going by the first rows that wait."""
    return fmean([expected_cost(judge, task) for task in queue.tasks(queue.head(_TRACES_TO_TRUST_A_MEAN))] or [0])


def _live_rows_unpaid(run: Run, queue: Queue, now: datetime) -> int:
    with run.lease.registry.read() as db:
        sent = [id_hash for batch in batches.open_batches(db, run.monitor.id) for id_hash in batch.id_hashes]
    return replace(queue.live(now - LIVE), without=sent).count()


def _risk_bands(run: Run, earlier: Sequence[Selection]) -> Bands:
    """The risk bands to sample by. The last ones are kept while they fit, so a steady monitor has one selection."""
    files: list[DataFile] = []
    rows, rate = 0, run.monitor.config.sample
    for file in sorted(run.store.requests.files, key=lambda file: file.day, reverse=True):
        if rows < _SCORES_READ:
            files, rows = [*files, file], rows + file.rows
    scores = run.store.select(f"""
        SELECT risk FROM {scan(files, REQUESTS)} WHERE risk IS NOT NULL AND {JUDGEABLE}
        ORDER BY id_hash DESC LIMIT {_SCORES_READ}""")["risk"].to_pylist()
    last = next((s for s in reversed(earlier) if not s.is_backfill), None)
    if last and last.wanted_rate == rate and still_fit(last.risk_bands, scores):
        return last.risk_bands
    return bands_for(scores, rate)


def _covers_lowered_rows(run: Run, queue: Queue, outlook: _Outlook, now: datetime) -> bool:
    """Whether there is now money, after a raise or a quiet afternoon, for the rows that a lowered rate left out."""
    with run.lease.registry.read() as db:
        lowered = selections.lowered_since(db, run.monitor.id, now - LIVE)
    if not lowered:
        return False
    whole = replace(queue, after_version=0).with_selections([replace(s, rate=s.wanted_rate) for s in lowered])
    return outlook.share_covered(_live_rows_unpaid(run, whole, now)) == 1


def _lowered(run: Run, queue: Queue, wanted: Selection, share: float, now: datetime) -> list[Selection]:
    """The selection with live rows at a rate that lasts until midnight. Backlog keeps its rate, and waits."""
    rate = min(wanted.rate, float(f"{wanted.rate * share:.2g}"))
    figures = {"budget": run.monitor.config.judge.daily_budget_usd or 0, "wanted": wanted.rate, "rate": rate}
    run.report.add_problem(Problem(_RATE_LOWERED, figures=figures))
    arrived = replace(queue, selections=[wanted])
    if arrived.count() == arrived.live(now - LIVE).count():
        return [replace(wanted, rate=rate)]
    return [replace(wanted, before=now - LIVE), replace(wanted, rate=rate, since=now - LIVE)]
