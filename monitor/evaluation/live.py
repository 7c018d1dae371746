"""Two app versions of a monitor's traffic. Each has its own requests, so nothing is paired."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import duckdb

from monitor.config.base import unknown
from monitor.errors import ConfigError
from monitor.evaluation.comparison import APP_ERRORS, Change, Comparison, Difference, Kind
from monitor.metrics import GUIDELINES
from monitor.registry import monitors
from monitor.registry.database import Registry, storable_text
from monitor.registry.evaluations import MetricSummary
from monitor.registry.items import Item, Score
from monitor.stats import Estimate, independent_difference, mean_estimate
from monitor.warehouse.catalog import Snapshot
from monitor.warehouse.engine import literal, open_engine, own_query, scan, shipped_sql
from monitor.warehouse.intake import stored_traces
from monitor.warehouse.rows import REQUESTS

MOST_CHANGES = 200
_VERSIONS_SUGGESTED = 20
_AMOUNTS: tuple[Kind, ...] = ("latency", "tokens", "cost")
_UNPAIRED = "The versions served different requests, so a change in what people asked can look like one in quality."

Row = Mapping[str, Any]


def compare_versions(
    registry: Registry, endpoint_name: str, a: str, b: str, since: datetime | None = None, until: datetime | None = None
) -> Comparison:
    a, b = storable_text(a), storable_text(b)
    with registry.read() as reading:
        snapshot = Snapshot(registry, monitors.get(reading, endpoint_name), since, until)
    bounds = [f"timestamp {op} {literal(moment)}" for op, moment in ((">=", since), ("<", until)) if moment]
    every = f"FROM {scan(snapshot.files(snapshot.store.requests), REQUESTS)} WHERE {' AND '.join(bounds) or 'true'}"
    chosen = " AND ".join([f"app_version IN ({literal(a)}, {literal(b)})", *bounds])
    with open_engine(registry.home) as db, own_query():
        db.execute(shipped_sql("weighted_rate"))
        db.execute(f"CREATE VIEW requests AS {every} AND {chosen}")
        light = "request_id, app_version, metric, outcome, rating, sample_probability"
        db.execute(f"CREATE TABLE verdicts AS SELECT {light} FROM ({snapshot.views.long_sql()}) WHERE {chosen}")
        traffic = {row["app_version"]: row for row in _rows(db, shipped_sql("compare/traffic"))}
        if missing := [version for version in (a, b) if version not in traffic]:
            raise _no_such_version(db, every, endpoint_name, missing[0], " in this period" if bounds else "")
        quality = {(row["metric"], row["app_version"]): row for row in _rows(db, shipped_sql("compare/quality"))}
        metrics = list(dict.fromkeys(metric for metric, _ in quality))
        if len(guidelines := [name for name in metrics if name.startswith(f"{GUIDELINES}/")]) == 1:
            metrics.remove(guidelines[0])  # it is guideline_adherence over again
        changes = _changes(db, snapshot, a, b, metrics)

    differences = [_pass_rates(name, quality.get((name, a), {}), quality.get((name, b), {})) for name in metrics]
    unrated = [each.name for each in differences if each.count_a and not each.count_b]
    of_b = [MetricSummary(each.name, each.b, each.count_b) for each in differences]
    counts = traffic[a]["requests"], traffic[b]["requests"]
    differences.append(_rates(APP_ERRORS, "errors", traffic[a]["errors"], traffic[b]["errors"], counts))
    amounts = (_amounts(kind, traffic[a][kind], traffic[b][kind]) for kind in _AMOUNTS)
    differences += [each for each in amounts if each.count_a or each.count_b]
    notes = [_UNPAIRED]
    if len(changes) == MOST_CHANGES:
        notes.append(f"Only the {MOST_CHANGES} worst changes are listed.")
    return Comparison(a, b, False, differences, changes, notes, unrated, of_b)


def _rows(db: duckdb.DuckDBPyConnection, sql: str, **values: object) -> list[Row]:
    return list(db.sql(sql, params=values or None).to_arrow_table().to_pylist())


def _no_such_version(db: duckdb.DuckDBPyConnection, every: str, name: str, version: str, when: str) -> ConfigError:
    latest = f"GROUP BY 1 ORDER BY max(timestamp) DESC LIMIT {_VERSIONS_SUGGESTED}"
    known = [row["app_version"] for row in _rows(db, f"SELECT app_version {every} AND app_version NOT NULL {latest}")]
    if not known:
        return ConfigError(f"{name!r} has no request with an app_version{when}.")
    return ConfigError(f"{name!r}{when}: {unknown('app_version', version, known)}")


def _pass_rates(metric: str, a: Row, b: Row) -> Difference:
    return _rates(metric, "score", a, b, (a.get("rated", 0), b.get("rated", 0)))


def _rates(name: str, kind: Kind, a: Row, b: Row, counts: tuple[int, int]) -> Difference:
    known = [Estimate(row["pass_rate"], row["lower"], row["upper"]) for row in (a, b) if min(counts) > 1]
    estimate = independent_difference(*known) if known else None
    return Difference.of(name, kind, (a.get("pass_rate"), b.get("pass_rate")), counts, estimate)


def _amounts(kind: Kind, a: Row, b: Row) -> Difference:
    counts = a["count"], b["count"]
    estimate = independent_difference(mean_estimate(**a), mean_estimate(**b)) if min(counts) > 1 else None
    return Difference.of(kind, kind, (a["mean"], b["mean"]), counts, estimate)


def _changes(db: duckdb.DuckDBPyConnection, snapshot: Snapshot, a: str, b: str, metrics: list[str]) -> list[Change]:
    pairs = _rows(db, shipped_sql("compare/changes"), a=a, b=b, most=MOST_CHANGES)
    if not (ids := [request_id for pair in pairs for request_id in pair.values()]):
        return []
    name = snapshot.monitor.endpoint_name
    items = {
        request_id: Item(request_id, trace.request or "", None, trace, name, request_id, trace.session_id)
        for request_id, trace in stored_traces(snapshot.store, ids).items()
    }
    verdicts = snapshot.views.narrowed("request_id IN $ids", "request_id IN $ids").long_sql()
    sql = f"SELECT request_id, metric, rating, rationale FROM ({verdicts}) WHERE rating NOT NULL"
    for row in _rows(db, sql, ids=ids):
        if row["metric"] in metrics:
            score = Score("rated", float(row["rating"] == "yes"), row["rationale"])
            items[row["request_id"]].scores[row["metric"]] = score
    return list(filter(None, (Change.between(items[pair["id_a"]], items[pair["id_b"]], metrics) for pair in pairs)))
