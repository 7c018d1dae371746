"""The alert monitor/sight: whether new rows still hold what judges and rules read, and still get ratings.

Each field and each metric has a usual share of the rows, for each hour of the week. The monitor is blind to one once
far fewer rows have it than chance allows. Nothing is learnt while it is blind, so the usual share does not drift.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from math import log1p
from typing import Any, NamedTuple

from monitor.common import clock
from monitor.config.alerts import OWN
from monitor.errors import Cause, Problem
from monitor.metrics import metric_of
from monitor.warehouse.duckdb import literal, scan
from monitor.warehouse.store import Store
from monitor.warehouse.views.evaluated import REPLY_WAIT, UNFINISHED

ALERT = f"{OWN}sight"
_HOUR, _DAY, _HOURS_A_WEEK = 3600, 86400, 168
_LEARNT_FROM = timedelta(days=14)
_MOST_ROWS_READ = 100_000
_COLLAPSED, _RESTORED = 0.2, 0.5  # as parts of the usual
_NEARLY_ALL = 0.95  # a share this high is steady, so the loss of one replica in two shows
_COLLAPSED_FROM_ALL, _RESTORED_TO_ALL = 0.6, 0.8
_LEAST_SHARE = 0.1  # what fewer rows have comes and goes with single customers
_MOST_CERTAINTY = 0.8  # rows come in clumps, so no single one is much of a surprise
_FEWEST_PRESENT = 10  # a shorter history proves nothing
_EVIDENCE_OF_BLINDNESS = 20.0  # minus the log of the chance of so many rows without it
_ROWS_TO_RECOVER = 3.0  # more than the restored share would give
_PACE_WEIGHT = 1 / 8  # of the latest count
_LONGEST_HABIT = 3 * _DAY  # a spell that ends sooner may be every night's or weekend's, and is learnt

_NO_REQUEST = Cause(
    "sight",
    "Many new rows have no request, though {usual:.0%} had. Metrics that cannot be judged: {metrics}. A deploy "
    "may have renamed the field; give its name in source.columns. If the change is meant, run `monitor alerts accept`.",
)
_NO_RESPONSE = Cause(
    "sight",
    "Many new rows have no response, though {usual:.0%} had. Metrics that cannot be judged: {metrics}. A deploy "
    "may have renamed the field; give its name in source.columns. If the change is meant, run `monitor alerts accept`.",
)
_NO_CONTEXT = Cause(
    "sight",
    "Many new rows have no retrieved_context, though {usual:.0%} had. Metrics that cannot be judged: {metrics}. "
    "Retrieval may be broken, or a deploy may have renamed the field; give its name in source.columns. If the change "
    "is meant, run `monitor alerts accept`.",
)
_NEVER_A_RESPONSE = Cause(
    "sight",
    "No response is recognised in the new rows. Metrics that cannot be judged: {metrics}. Give the name of the field "
    "in source.columns; `monitor preview` shows how rows are read. If none is logged, run `monitor alerts accept`.",
)
_NO_FIELD = Cause(  # for a field that no metric needs, whose name stands in the place of the metrics
    "sight",
    "Many new rows have no {metrics}, though {usual:.0%} had, so the rules and pages that read it miss them. A deploy "
    "may have renamed the field; give its name in source.columns. If the change is meant, run `monitor alerts accept`.",
)
_NO_RATINGS = Cause(
    "sight",
    "Many sampled requests get no rating for {metrics} any more. The logs may have lost something that the judge "
    "needs; the rationale of an unrated row says what. If the change is meant, remove the metric, or run "
    "`monitor alerts accept`.",
)


class Field(NamedTuple):
    """A field of a request that is watched, and the cause to report when it goes missing."""

    cause: Cause
    among: str  # SQL for the rows that should have it
    present: str
    feeds: tuple[str, ...] = ()  # other columns that are worked out from it


_FIELDS = {
    "request": Field(_NO_REQUEST, "true", "trim(request) != ''"),
    "response": Field(_NO_RESPONSE, "true", "has_reply"),
    "retrieved_context": Field(_NO_CONTEXT, "has_reply", "len(retrieved_context) > 0"),
    "status_code": Field(_NO_FIELD, "true", "status_code IS NOT NULL", feeds=("error",)),
    "execution_time_ms": Field(_NO_FIELD, "true", "execution_time_ms IS NOT NULL"),
}
_SQL_WORD = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"([^"]*)"|(\w+)""", re.DOTALL)  # not in comments or strings


class Count(NamedTuple):
    """How many of the new rows of a quarter of an hour have a field, or got a rating."""

    time: float  # that of the last, in seconds
    present: int
    rows: int
    sessions: int | None = None  # of the rows that lack it; a row with no session_id is one
    only_session: int | None = None  # a short hash, if those rows are all of one session


@dataclass(frozen=True, slots=True)
class Counts:
    """The counts of the new rows for each field and each metric, in time order."""

    fields: dict[str, list[Count]]
    metrics: dict[str, list[Count]]
    requests_version: int = 0  # counted through here
    assessments_version: int = 0


@dataclass
class Share:
    """How many rows have one field, or get a rating for one metric. Hours count from 1970, and are text for JSON."""

    usual: dict[str, list[float]] = field(default_factory=dict)  # by hour of the week: its latest hour, present, rows
    pace: float = 0.0  # the rows that usually have it, in one count
    latest: float = 0.0
    spell: dict[str, list[float]] = field(default_factory=dict)  # by hour, since it collapsed: present, rows
    spell_began: float = 0.0
    evidence: float = 0.0
    blind: bool = False
    recovery: float = 0.0
    last_witness: str = ""  # the hour and the session that last gave evidence alone
    accepted: bool = False  # the user has said that rows may lack it

    @property
    def overall(self) -> float:
        return _share(self.usual.values())

    @property
    def is_known(self) -> bool:
        return sum(present for _, present, _ in self.usual.values()) >= _FEWEST_PRESENT

    def add(self, count: Count, *, required: bool = False) -> None:
        """Take in a count. What is `required` is watched from the first row, before its usual share is known."""
        assumed = required and not (self.accepted or self.is_known)
        # Neither old logs, nor those from before the app first logged it, say what is usual today.
        if count.time < self.latest - _DAY or not (count.present or self.usual or assumed):
            return
        self.latest, hour = max(self.latest, min(count.time, clock.now().timestamp())), int(count.time // _HOUR)
        if count.present and not self.usual:
            self.end_spell()
        share = (self.overall or 1.0) if assumed and not count.present else self._expected(hour)
        has_sight = self._weigh(count, share) if share else bool(count.present or not self.spell)
        # Rows are held in the spell until sight is confirmed; as a rule that is at once.
        self.spell_began = self.spell_began or count.time
        if count.time - self.spell_began < _LONGEST_HABIT:
            present, rows = self.spell.get(str(hour), (0, 0))
            self.spell[str(hour)] = [present + count.present, rows + count.rows]
        elif self.blind:
            self.spell = {}
        if has_sight:
            if count.present:
                self.pace += (count.present - self.pace) * (_PACE_WEIGHT if self.pace else 1)
            for each, (present, rows) in self.spell.items():
                self._learn(int(each), present, rows)
            self.end_spell()

    def _weigh(self, count: Count, share: float) -> bool:
        """Adds the count to the evidence of blindness or of recovery, and says whether the monitor has its sight."""
        is_steady = self.overall >= _NEARLY_ALL and share >= _RESTORED_TO_ALL  # also at this hour
        collapsed, restored = (_COLLAPSED_FROM_ALL, _RESTORED_TO_ALL) if is_steady else (_COLLAPSED, _RESTORED)
        if self.blind:
            self.recovery = max(0.0, self.recovery + count.present - restored * share * count.rows)
            return self.recovery >= _ROWS_TO_RECOVER
        surprise = -log1p(-min(share, _MOST_CERTAINTY))
        # A flood of other traffic lowers the share, and not the number.
        if (surplus := count.present - collapsed * min(share * count.rows, self.pace)) > 0:
            self.evidence -= surprise * surplus / (collapsed * share)
            return self.evidence <= 0
        missing = max(0.0, count.rows - count.present / (restored * share))
        self.evidence += surprise * min(missing, self._independent_rows(count))
        self.blind = self.evidence >= _EVIDENCE_OF_BLINDNESS
        return False

    def _independent_rows(self, count: Count) -> int:
        """The number of independent rows that lack it. A chat's turns count as one; a lone chat's, as one an hour."""
        if count.only_session is None:
            return count.rows if count.sessions is None else count.sessions
        before, self.last_witness = self.last_witness, f"{count.time // _HOUR:.0f} {count.only_session}"
        return int(self.last_witness != before)

    def end_spell(self) -> None:
        self.spell, self.spell_began, self.evidence, self.blind, self.recovery = {}, 0.0, 0.0, False, 0.0

    def _expected(self, hour: int) -> float:
        """The lowest of the shares at all times, at this time of day, and at this time of the week."""
        if self.overall < _LEAST_SHARE or not self.is_known:
            return 0.0
        alike = (
            [each for each in self.usual.values() if (hour - each[0]) % period == 0] for period in (24, _HOURS_A_WEEK)
        )
        return min([self.overall, *(_share(hours) for hours in alike if hours)])

    def _learn(self, hour: int, present: float, rows: float) -> None:
        key = str(hour % _HOURS_A_WEEK)
        last_hour, had, of = self.usual.get(key, (hour, 0, 0))
        kept = 1 if last_hour == hour else 0.5  # each week counts for as much as all before it
        self.usual[key] = [hour, had * kept + present, of * kept + rows]


def _share(hours: Collection[Sequence[float]]) -> float:
    return sum(present for _, present, _ in hours) / (sum(rows for _, _, rows in hours) or 1)


def advance(
    memory: dict[str, Any], counts: Counts, metrics: Sequence[str], queries: str = ""
) -> tuple[dict[str, Any], list[Problem]]:
    """What to remember once these rows are counted, and what the monitor is blind to. `queries` are its rules' SQL."""
    problems = []
    fields = {name: Share(**memory.get("fields", {}).get(name, {})) for name in _FIELDS}
    ratings = {name: Share(**memory.get("metrics", {}).get(name, {})) for name in metrics}
    for metric, share in ratings.items():
        for count in counts.metrics.get(metric, []):
            share.add(count)
    for name, watched in _FIELDS.items():
        share, readers = fields[name], _readers(name, metrics)
        for count in counts.fields.get(name, []):
            share.add(count, required=name == "response" and bool(readers))
        lost_its_metrics = _readers(name, memory.get("metrics", {})) and not readers
        is_read = readers or name == "response" or _is_queried(name, queries)  # every page of logs shows the response
        if lost_its_metrics or (share.blind and not is_read):
            fields[name] = Share(latest=share.latest)
        elif share.blind:
            cause = (watched.cause if share.is_known else _NEVER_A_RESPONSE) if readers else _NO_FIELD
            problems.append(Problem(cause, figures={"usual": share.overall}, metrics=readers or [name]))
            for metric in readers:  # this explains their lack of ratings
                ratings[metric].end_spell()
    if unrated := [metric for metric, share in ratings.items() if share.blind]:
        problems.append(Problem(_NO_RATINGS, metrics=unrated))
    return {
        "fields": {name: vars(share) for name, share in fields.items()},
        "metrics": {name: vars(share) for name, share in ratings.items()},
        "requests_version": counts.requests_version,
        "assessments_version": counts.assessments_version,
    }, problems


def accept(memory: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """Forgets the usual share of whatever the monitor is blind to, and names those."""
    fields, ratings = memory.get("fields", {}), memory.get("metrics", {})
    lost_fields = [name for name, share in fields.items() if share.get("blind")]
    lost_ratings = [name for name, share in ratings.items() if share.get("blind")]
    explained = [metric for name in lost_fields for metric in _readers(name, ratings)]
    forgotten = {
        "fields": fields | {name: {"accepted": True} for name in lost_fields},
        "metrics": ratings | {name: {} for name in lost_ratings + explained},
    }
    return memory | forgotten, lost_fields + lost_ratings


def _readers(column: str, metrics: Iterable[str]) -> list[str]:
    """The metrics that cannot be judged without this field. No row is sampled until it has a response."""
    return [metric for metric in metrics if column == "response" or metric_of(metric).needs_column(column)]


def _is_queried(column: str, queries: str) -> bool:
    words = {quoted or bare for quoted, bare in _SQL_WORD.findall(queries.lower())}
    return not words.isdisjoint([column, *_FIELDS[column].feeds])


def count_new_rows(store: Store, memory: dict[str, Any]) -> Counts:
    since = (clock.now() - _LEARNT_FROM).date()
    fields, requests_version = _count_fields(store, memory.get("requests_version", 0), since)
    metrics: dict[str, list[Count]] = {}
    if files := store.assessments.written_after(version := memory.get("assessments_version", 0), since):
        # The judge's errors and refusals are told by monitor/verdicts.
        days = {file.day for file in files}
        requests = scan([file for file in store.requests.files if file.day in days], store.requests.schema)
        rows = f"""
            SELECT timestamp, session_id, split_part(metric, '/', 1) AS name, outcome = 'rated' AS present
            FROM (FROM {scan(files, store.assessments.schema)} WHERE written_in > {version})
            JOIN (SELECT request_id, timestamp, session_id FROM {requests}) USING (request_id, timestamp)
            WHERE outcome IN ('rated', 'not_applicable')"""
        metrics = _by_quarter_hour(store, rows)
    return Counts(fields, metrics, requests_version, store.assessments.version)


def _count_fields(store: Store, version: int, since: date) -> tuple[dict[str, list[Count]], int]:
    """Each field's counts, less failed requests, and the version reached, which is before any awaited reply."""
    if not (files := store.requests.written_after(version, since)):
        return {}, store.requests.version
    new = f"{scan(files, store.requests.schema)} WHERE arrival > {version} AND error IS NULL"
    waits = f"{UNFINISHED} AND arrived_at > {literal(clock.now() - REPLY_WAIT)}"
    through = store.count(f"SELECT coalesce(min(arrival) - 1, {store.requests.version}) FROM {new} AND {waits}")
    sampled = _MOST_ROWS_READ / max(1, store.count(f"SELECT count(*) FROM {new} AND arrival <= {through}"))
    cells = ", ".join(
        f'if({each.among}, coalesce({each.present}, false), NULL) AS "{name}"' for name, each in _FIELDS.items()
    )
    rows = f"""
        FROM (
            SELECT timestamp, session_id, {cells} FROM {new}
            AND arrival <= {through} AND sampling_key < {sampled}::DOUBLE)
        UNPIVOT (present FOR name IN ({", ".join(_FIELDS)}))"""
    return _by_quarter_hour(store, rows), through


def _by_quarter_hour(store: Store, rows: str) -> dict[str, list[Count]]:
    """Each name's counts. Quarters of an hour go back from the newest row, so that the last count is a whole one."""
    found = store.rows(f"""
        WITH new AS MATERIALIZED ({rows})
        SELECT name, epoch(max(timestamp)) AS time, count(*) FILTER (present), count(*),
            count(DISTINCT session_id) FILTER (NOT present)
                + count(*) FILTER (NOT present AND session_id IS NULL) AS sessions,
            if(sessions = 1, min(hash(session_id) % 65536) FILTER (NOT present AND session_id IS NOT NULL), NULL)
        FROM new, (SELECT max(epoch(timestamp)) AS newest FROM new)
        GROUP BY name, floor((newest - epoch(timestamp)) / 900) ORDER BY time""")
    counts: dict[str, list[Count]] = {}
    for name, *count in found:
        counts.setdefault(name, []).append(Count(*count))
    return counts
