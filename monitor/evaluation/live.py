"""Two app versions of a monitor's traffic. Each has its own requests, so nothing is paired."""

from datetime import datetime

from monitor.common.stats import Estimate, independent_difference, mean_estimate
from monitor.config.base import unknown
from monitor.errors import ConfigError
from monitor.evaluation.comparison import APP_ERRORS, ChangedItem, Comparison, Kind, MeasureDifference
from monitor.metrics import GUIDELINES
from monitor.registry import monitors
from monitor.registry.database import Registry, storable_text
from monitor.registry.evaluations import MetricSummary
from monitor.registry.items import Item, Score
from monitor.warehouse.duckdb import literal
from monitor.warehouse.reader import ALL_TIME, Period, Reader, Row
from monitor.warehouse.views.evaluated import OVERALL
from monitor.warehouse.writer import stored_traces

MOST_CHANGES = 200
_VERSIONS_SUGGESTED = 20
_AMOUNTS: dict[Kind, str] = {
    "latency": "execution_time_ms::DOUBLE",
    "tokens": "list_sum([input_tokens::DOUBLE, output_tokens::DOUBLE])",
    "cost": "cost_usd",
}
_UNPAIRED = "The versions served different requests, so a change in what people asked can look like one in quality."

# The ids of the latest rated answers to each question that both versions were asked, where a rating differs.
_CHANGES = """
    WITH rated AS NOT MATERIALIZED (SELECT request_id, metric, rating FROM compared WHERE rating IS NOT NULL),
    latest AS (
        SELECT
            arg_max(request_id, (timestamp, request_id)) FILTER (app_version = $a) AS id_a,
            arg_max(request_id, (timestamp, request_id)) FILTER (app_version = $b) AS id_b
        FROM requests
        WHERE request IS NOT NULL AND request_id IN (SELECT request_id FROM rated)
        GROUP BY md5_number(request)
    )
    SELECT id_a, id_b
    FROM latest
    JOIN rated AS a ON a.request_id = id_a
    JOIN rated AS b ON b.request_id = id_b AND b.metric = a.metric AND b.rating != a.rating
    GROUP BY id_a, id_b
    ORDER BY sum(if(b.rating = 'yes', 1, -1)), id_b
    LIMIT $most"""


def compare_versions(
    registry: Registry, endpoint_name: str, a: str, b: str, since: datetime | None = None, until: datetime | None = None
) -> Comparison:
    a, b = storable_text(a), storable_text(b)
    with registry.read() as db:
        monitor = monitors.get(db, endpoint_name)
    period, chosen = Period(since, until), f"app_version IN ({literal(a)}, {literal(b)})"
    with Reader(registry, monitor) as reader:
        traffic = _traffic(reader, period, chosen)
        if missing := [version for version in (a, b) if version not in traffic]:
            raise _no_such_version(reader, period, missing[0])
        columns = "request_id, app_version, metric, outcome, rating, sample_probability"
        reader.keep("compared", f"SELECT {columns} FROM verdicts WHERE metric != '{OVERALL}'", period, chosen)
        rates = reader.rates(period, ["metric", "app_version"], among="compared")
        quality = {(row["metric"], row["app_version"]): row for row in rates}
        metrics = sorted({metric for metric, _ in quality})
        if len(guidelines := [name for name in metrics if name.startswith(f"{GUIDELINES}/")]) == 1:
            metrics.remove(guidelines[0])  # a lone guideline repeats the metric that combines guidelines
        pairs = reader.rows(_CHANGES, period, chosen, a=a, b=b, most=MOST_CHANGES)
        changes = _changes(reader, period, pairs, metrics)

    differences = []
    for name in metrics:
        in_a, in_b = quality.get((name, a), {}), quality.get((name, b), {})
        differences.append(_rates(name, "score", in_a, in_b, (in_a.get("rated", 0), in_b.get("rated", 0))))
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


def _traffic(reader: Reader, period: Period, chosen: str) -> dict[str, Row]:
    """For each version, its share of failed requests, and the latency, tokens and cost of the others."""
    spreads = (
        f"{{count: count({kind}), mean: avg({kind}), deviation: stddev_samp({kind})}} AS {kind}" for kind in _AMOUNTS
    )
    amounts = (f"if(error IS NULL, {sql}, NULL) AS {kind}" for kind, sql in _AMOUNTS.items())
    sql = f"""
        SELECT app_version, count(*) AS requests, {", ".join(spreads)},
            weighted_rate('rated', if(error IS NULL, 'no', 'yes'), 1) AS errors
        FROM (SELECT app_version, error, {", ".join(amounts)} FROM requests) GROUP BY app_version"""
    return {row["app_version"]: row for row in reader.rows(sql, period, chosen)}


def _no_such_version(reader: Reader, period: Period, version: str) -> ConfigError:
    name, when = reader.monitor.endpoint_name, "" if period == ALL_TIME else " in this period"
    if not (known := reader.app_versions(period, _VERSIONS_SUGGESTED)):
        return ConfigError(f"{name!r} has no request with an app_version{when}.")
    return ConfigError(f"{name!r}{when}: {unknown('app_version', version, known)}")


def _rates(name: str, kind: Kind, a: Row, b: Row, counts: tuple[int, int]) -> MeasureDifference:
    known = [Estimate(row["pass_rate"], row["lower"], row["upper"]) for row in (a, b) if min(counts) > 1]
    estimate = independent_difference(*known) if known else None
    return MeasureDifference.of(name, kind, (a.get("pass_rate"), b.get("pass_rate")), counts, estimate)


def _amounts(kind: Kind, a: Row, b: Row) -> MeasureDifference:
    counts = a["count"], b["count"]
    estimate = independent_difference(mean_estimate(**a), mean_estimate(**b)) if min(counts) > 1 else None
    return MeasureDifference.of(kind, kind, (a["mean"], b["mean"]), counts, estimate)


def _changes(reader: Reader, period: Period, pairs: list[Row], metrics: list[str]) -> list[ChangedItem]:
    if not (ids := [request_id for pair in pairs for request_id in pair.values()]):
        return []
    name = reader.monitor.endpoint_name
    items = {
        request_id: Item(request_id, trace.request or "", None, trace, name, request_id, trace.session_id)
        for request_id, trace in stored_traces(reader.store, ids).items()
    }
    for row in reader.verdicts(period, "request_id, metric, rating, rationale", ids=ids):
        if row["rating"] and row["metric"] in metrics:
            score = Score("rated", float(row["rating"] == "yes"), row["rationale"])
            items[row["request_id"]].scores[row["metric"]] = score
    changes = (ChangedItem.between(items[pair["id_a"]], items[pair["id_b"]], metrics) for pair in pairs)
    return list(filter(None, changes))
