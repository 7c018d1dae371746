"""One metric's stored verdicts, in the shape that the sequential test reads."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from monitor.alerts.sequential import Verdicts
from monitor.common import clock
from monitor.config.alerts import QualityRule
from monitor.config.base import unknown
from monitor.errors import ConfigError
from monitor.warehouse.duckdb import literal, quoted
from monitor.warehouse.reader import Period, Reader

HORIZON = timedelta(days=7)  # older verdicts are no evidence
_LEAD_IN = HORIZON + timedelta(days=1)  # the volume at a verdict is that of the day before it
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
    """The verdicts that one quality rule watches, in all and for each value of its `by` column (a group).

    Times are microseconds. Without `by`, and where its column is NULL, the group is ''. The column `fails` says
    whether the rule counts a verdict as a failure. It is NULL where the judge gave no rating, unless the judge
    refused and the rule counts refusals.
    """

    def __init__(self, reader: Reader, period: Period, rule: QualityRule) -> None:
        """Load the verdicts into the reader's table `history`, in place of those of any earlier History."""
        self._reader, self._period, self._rule = reader, period, rule
        self._columns, self._source = _watched_verdicts(reader, period, rule)
        # Risky rows are oversampled and would look like a rise, and their weights would break the test's arithmetic.
        counted = "fails IS NOT NULL" + (" AND in_uniform_sample" if rule.max_fail_rate else "")
        reader.keep("history", f"SELECT {self._columns} {self._source}", period)
        self.whole = self._counts(counted)[0]
        self._suspects = self._split(counted, 2 if rule.max_fail_rate else 1) if rule.by else {"": self.whole}

    @property
    def suspects(self) -> list[str]:
        """The groups with enough failures that they could fire."""
        return list(self._suspects)

    def of(self, group: str) -> Verdicts:
        return self._suspects.get(group) or self.whole.part(0, 0)

    def fail_rate(self, group: str | None, since: int, until: int) -> FailRate | None:
        """The group's failure rate over all its verdicts, weighted for sampling. None stands for all groups."""
        among = f"(FROM history WHERE {_within(group, since, until)})"
        [rate] = self._reader.rates(self._period, among=among, refusals_fail=self._rule.counts_refusals)
        if rate["pass_rate"] is None:
            return None
        counts = (rate[name] for name in ("failed", "rated", "refused", "errors"))
        return FailRate(1 - rate["pass_rate"], 1 - rate["upper"], 1 - rate["lower"], *counts)

    def latest_rationales(self, group: str, since: int, until: int) -> list[str]:
        sql = f"""
            SELECT rationale FROM (SELECT {self._columns}, rationale {self._source})
            WHERE rating = 'no' AND {_within(group, since, until)}
            GROUP BY rationale ORDER BY max(time) DESC LIMIT {_QUOTES}"""
        return [row["rationale"] for row in self._reader.rows(sql, self._period) if row["rationale"]]

    def _counts(self, where: str, number: str = "0", source: str = "history") -> tuple[Verdicts, list[int]]:
        """Several groups' counts end to end, and where each new group starts."""
        sql = f"""
            SELECT {number}::INTEGER AS number, time, count(*) AS rated, count(*) FILTER (fails) AS failed
            FROM {source} WHERE {where} GROUP BY 1, 2 ORDER BY 1, 2"""
        columns = self._reader.arrow(sql, self._period)
        numbers, times, rated, failed = (column.to_numpy() for column in columns.columns)
        return Verdicts.of(times, rated, failed), (np.flatnonzero(np.diff(numbers)) + 1).tolist()

    def _split(self, counted: str, fewest_failures: int) -> dict[str, Verdicts]:
        sql = f"""
            SELECT name, row_number() OVER (ORDER BY name) AS position
            FROM history WHERE {counted} GROUP BY name HAVING count(*) FILTER (fails) >= {fewest_failures}"""
        self._reader.keep("suspects", sql, self._period)
        names = self._reader.arrow("SELECT name FROM suspects ORDER BY position", self._period)["name"].to_pylist()
        joined, starts = self._counts(counted, "position", "history JOIN suspects USING (name)")
        groups = {}
        for name, start, stop in zip(names, [0, *starts], [*starts, len(joined.times)], strict=False):
            own = joined.part(start, stop)
            in_all = self.whole.daily[np.searchsorted(self.whole.times, own.times)]
            groups[name] = replace(Verdicts.of(own.times, own.rated, own.failed), daily_in_all=in_all)
        return groups


def _watched_verdicts(reader: Reader, period: Period, rule: QualityRule) -> tuple[str, str]:
    """The columns and the FROM clause of the judge's answers on the rule's metric. `name` is an answer's group."""
    source, group = "verdicts v", "NULL"
    if rule.by and rule.by.lower() in _IN_VERDICTS:
        group = f"v.{rule.by}"
    elif rule.by:
        columns = reader.arrow("FROM evaluated_traces LIMIT 0", period).column_names
        if rule.by.lower() not in map(str.lower, columns):
            raise ConfigError(f"`by` names an {unknown('column', rule.by, columns)}")
        source, group = "verdicts v JOIN evaluated_traces e USING (request_id, timestamp)", f"e.{quoted(rule.by)}"
    fails = "outcome = 'refused' OR rating = 'no'" if rule.counts_refusals else "rating = 'no'"
    selected = f"""
        epoch_us(timestamp) AS time, left(coalesce({group}::VARCHAR, ''), {_LONGEST_GROUP}) AS name,
        outcome, rating, {fails} AS fails, sample_probability, in_uniform_sample"""
    answered = f"lower(metric) = lower({literal(rule.metric)}) AND outcome IN ('rated', 'refused', 'error')"
    return selected, f"FROM {source} WHERE {answered}"


def evidence_period(first_check: datetime, last_check: datetime) -> Period:
    """The times whose verdicts a rule needs, to be checked at any time from the first of these to the last."""
    return Period.spanning(clock.start_of_day(first_check - _LEAD_IN), last_check)


def recent_period(reader: Reader, now: datetime) -> Period:
    """The evidence period of a check now, cut to the latest days if those hold enough verdicts."""
    rows_by_day = Counter[datetime]()
    for file in reader.store.assessments.files:
        rows_by_day[clock.start_of(file.day)] += file.rows
    days, rows = sorted((day for day in rows_by_day if now - _LEAD_IN < day <= now), reverse=True), 0
    for days_read, day in enumerate(days, 1):
        if (rows := rows + rows_by_day[day]) >= _ENOUGH_ASSESSMENTS and days_read > 1:
            return Period.spanning(day, now)
    return evidence_period(now, now)


def _within(group: str | None, since: int, until: int) -> str:
    own = "true" if group is None else f"name = decode(unhex('{group.encode().hex()}'))"  # it may hold a NUL
    return f"time BETWEEN {since} AND {until} AND {own}"
