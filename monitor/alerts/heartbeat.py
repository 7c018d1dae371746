"""Telling an outside service that a run went well, so that it can raise the alarm when none does."""

from monitor.alerts.channels.transport import DeliveryError, call
from monitor.errors import Cause, ConfigError, Problem
from monitor.judges.halts import HELD_UP
from monitor.report import RefreshReport

_MISSED = Cause(None, "The heartbeat was not delivered.")


def beat(url: str | None, report: RefreshReport) -> None:
    is_passing_halt = report.by_cause.keys() == {HELD_UP}  # told as a failure of the judge if it repeats
    if url and (report.status == "ok" or is_passing_halt):
        try:
            call("GET", url)
        except (DeliveryError, ConfigError) as error:
            report.add_problem(Problem(_MISSED, f"The heartbeat was not delivered: {error}"))
