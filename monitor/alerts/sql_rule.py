"""A rule that compares one number from a query with a threshold."""

import math
import operator
from datetime import datetime
from decimal import Decimal

from monitor.alerts.states import Observation, State
from monitor.config.alerts import AlertRule
from monitor.errors import QueryError
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.warehouse.guarded import guarded_query

_COMPARISONS = {
    ">": operator.gt,
    ">=": operator.ge,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
}


def observe(registry: Registry, monitor: StoredMonitor, rule: AlertRule, now: datetime) -> Observation:
    try:
        rows = guarded_query(registry, [monitor], rule.sql, now, most_rows=1)
    except QueryError as error:
        return Observation(State.ERROR, detail=str(error))
    value = rows[0][0].as_py() if rows.num_rows else None
    if value is not None and not isinstance(value, int | float | Decimal):
        return Observation(State.ERROR, detail=f"The first column must be a number, but it is of type {rows[0].type}.")
    if value is None or not math.isfinite(value):
        return Observation(State.NO_DATA)
    fires = _COMPARISONS[rule.op](float(value), rule.threshold)
    return Observation(State.TRIGGERED if fires else State.OK, float(value))
