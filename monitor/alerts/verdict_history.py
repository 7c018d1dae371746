"""One metric's stored verdicts, in the shape that the sequential test reads."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

import duckdb
import numpy as np

from monitor.alerts.sequential import Verdicts
from monitor.config.alerts import QualityRule
from monitor.config.base import unknown
from monitor.errors import ConfigError
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.catalog import install_views
from monitor.warehouse.engine import literal, open_engine, own_query, quoted
from monitor.warehouse.store import Store

HORIZON = timedelta(days=7)  # older verdicts are no evidence
LEAD_IN = HORIZON + timedelta(days=1)  # the volume at a verdict is that of the day before it
_ENOUGH_ASSESSMENTS = 1_000_000  # the test forgets far sooner, so a busy monitor reads fewer days
_IN_VERDICTS = ("app_version", "session_id", "model")
_LONGEST_GROUP, _QUOTES = 200, 3


@dataclass(frozen=True, slots=True)
class FailRate:
    rate: float
    lower: float
    upper: float
    failed: int
    rated: int
    refused: int
    errors: int


class History:
    """Times are microseconds. Without `by`, and where its column is NULL, the group is ''.

    `fails` is what the rule takes a row for. It is NULL where the judge gave no rating, unless that is a refusal
    and the rule counts refusals.
    """

    def __init__(self, db: duckdb.DuckDBPyConnection, rule: QualityRule, rows: str) -> None:
        self._db, self._rows = db, rows
        # Risky rows are oversampled and would look like a rise, and their weights would break the test's arithmetic.
        counted = "fails IS NOT NULL" + (" AND in_uniform_sample" if rule.max_fail_rate else "")
        with own_query():
            db.execute(f"CREATE OR REPLACE TEMP TABLE history AS SELECT * EXCLUDE (rationale) FROM ({rows})")
            self.whole = self._counts(counted)[0]
            self._suspects = self._split(counted, 2 if rule.max_fail_rate else 1) if rule.by else {"": self.whole}

    @property
    def suspects(self) -> list[str]:
        """The groups with enough failures that they could fire."""
        return list(self._suspects)

    def of(self, group: str) -> Verdicts:
        return self._suspects.get(group) or self.whole.part(0, 0)

    def fail_rate(self, group: str | None, since: int, until: int) -> FailRate | None:
        """Over all verdicts, with their weights. None as the group stands for all groups."""
        with own_query():
            [(rate, *counts)] = self._db.sql(f"""
                SELECT weighted_rate(if(fails, 'rated', outcome), if(fails, 'no', rating), sample_probability),
                    count(*) FILTER (rating = 'no'), count(rating),
                    count(*) FILTER (outcome = 'refused'), count(*) FILTER (outcome = 'error')
                FROM history WHERE {_within(group, since, until)}""").fetchall()
        if rate["pass_rate"] is None:
            return None
        return FailRate(1 - rate["pass_rate"], 1 - rate["upper"], 1 - rate["lower"], *counts)

    def latest_rationales(self, group: str, since: int, until: int) -> list[str]:
        with own_query():
            rows = self._db.sql(f"""
                SELECT rationale FROM ({self._rows}) WHERE rating = 'no' AND {_within(group, since, until)}
                GROUP BY rationale ORDER BY max(time) DESC LIMIT {_QUOTES}""").fetchall()
        return [rationale for (rationale,) in rows if rationale]

    def _counts(self, where: str, number: str = "0", source: str = "history") -> tuple[Verdicts, list[int]]:
        """Several groups' counts end to end, and where each new group starts."""
        columns = self._db.sql(f"""
            SELECT {number}::INTEGER AS number, time, count(*) AS rated, count(*) FILTER (fails) AS failed
            FROM {source} WHERE {where} GROUP BY 1, 2 ORDER BY 1, 2""").to_arrow_table()
        numbers, times, rated, failed = (column.to_numpy() for column in columns.columns)
        return Verdicts.of(times, rated, failed), (np.flatnonzero(np.diff(numbers)) + 1).tolist()

    def _split(self, counted: str, fewest_failures: int) -> dict[str, Verdicts]:
        self._db.execute(f"""
            CREATE OR REPLACE TEMP TABLE suspects AS SELECT name, row_number() OVER (ORDER BY name) AS position
            FROM history WHERE {counted} GROUP BY name HAVING count(*) FILTER (fails) >= {fewest_failures}""")
        names = [name for (name,) in self._db.sql("SELECT name FROM suspects ORDER BY position").fetchall()]
        joined, starts = self._counts(counted, "position", "history JOIN suspects USING (name)")
        groups = {}
        for name, start, stop in zip(names, [0, *starts], [*starts, len(joined.times)], strict=False):
            own = joined.part(start, stop)
            in_all = self.whole.daily[np.searchsorted(self.whole.times, own.times)]
            groups[name] = replace(Verdicts.of(own.times, own.rated, own.failed), daily_in_all=in_all)
        return groups


@dataclass(frozen=True, slots=True)
class StoredVerdicts:
    db: duckdb.DuckDBPyConnection
    until: datetime

    def of(self, rule: QualityRule) -> History:
        """It takes the place of the history that this last gave."""
        source, group = "verdicts v", "NULL"
        if rule.by and rule.by.lower() in _IN_VERDICTS:
            group = f"v.{rule.by}"
        elif rule.by:
            columns = self.db.sql("FROM evaluated_traces").columns
            if rule.by.lower() not in map(str.lower, columns):
                raise ConfigError(f"`by` names an {unknown('column', rule.by, columns)}")
            source, group = "verdicts v JOIN evaluated_traces e USING (request_id, timestamp)", f"e.{quoted(rule.by)}"
        fails = "outcome = 'refused' OR rating = 'no'" if rule.counts_refusals else "rating = 'no'"
        rows = f"""
            SELECT epoch_us(timestamp) AS time, left(coalesce({group}::VARCHAR, ''), {_LONGEST_GROUP}) AS name,
                outcome, rating, {fails} AS fails, sample_probability, in_uniform_sample, rationale
            FROM {source}
            WHERE lower(metric) = lower({literal(rule.metric)}) AND outcome IN ('rated', 'refused', 'error')
                AND timestamp <= {literal(self.until)}"""
        return History(self.db, rule, rows)


@contextmanager
def stored_verdicts(
    registry: Registry, monitor: StoredMonitor, since: datetime, until: datetime
) -> Iterator[StoredVerdicts]:
    with open_engine(registry.home) as db:
        install_views(db, registry, [monitor], "verdicts evaluated_traces", since, until)
        yield StoredVerdicts(db, until)


@contextmanager
def recent_verdicts(registry: Registry, monitor: StoredMonitor, now: datetime) -> Iterator[StoredVerdicts]:
    rows_by_day = Counter[datetime]()
    for file in Store(registry.home, monitor.folder).assessments.files:
        rows_by_day[datetime.combine(file.day, datetime.min.time(), UTC)] += file.rows
    since, rows = now - LEAD_IN, 0
    for days_read, day in enumerate(sorted((day for day in rows_by_day if since < day <= now), reverse=True), 1):
        if (rows := rows + rows_by_day[day]) >= _ENOUGH_ASSESSMENTS and days_read > 1:
            since = day
            break
    with stored_verdicts(registry, monitor, since, now) as verdicts:
        yield verdicts


def _within(group: str | None, since: int, until: int) -> str:
    own = "true" if group is None else f"name = decode(unhex('{group.encode().hex()}'))"  # it may hold a NUL
    return f"time BETWEEN {since} AND {until} AND {own}"
