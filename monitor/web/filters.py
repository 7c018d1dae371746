"""The filters in a page's address, which choose the requests that it lists."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields

from monitor.config.base import unknown
from monitor.errors import ConfigError
from monitor.warehouse.views.evaluated import OVERALL

VERDICTS = {
    "no": "Failed",
    "yes": "Passed",
    "refused": "Needs review",
    "error": "Judge error",
    "waiting": "Waiting",
    "not_applicable": "Not applicable",
}
STATUSES = {
    "ok": "Succeeded",
    "error": "Ended in an error",
    "processed": "Judged",
    "to_process": "Waiting for the judge",
    "skipped": "Not judged",
}
LONGEST_FILTER = 1000
_SEARCHED = ("request", "response", "error", "request_id", "session_id")


@dataclass(frozen=True, slots=True)
class Filters:
    """The names are those of the address's parameters. An empty one lets every request through."""

    q: str = ""
    metric: str = ""
    verdict: str = ""
    status: str = ""
    version: str = ""
    session: str = ""
    min_ms: str = ""

    @property
    def query(self) -> dict[str, str]:
        return {name: value for name, value in asdict(self).items() if value}

    def condition(self) -> str:
        """SQL for a query's WHERE clause over `requests`. `query` fills its $names."""
        conditions = []
        if self.q:
            found = [f"regexp_matches({column}, $q, 'il')" for column in _SEARCHED]  # any case, and literally
            conditions.append(f"({' OR '.join(found)})")
        if self.metric or self.verdict:
            conditions.append(f"request_id IN (SELECT request_id FROM verdicts WHERE {self._of_verdicts()})")
        if self.status in ("ok", "error"):
            conditions.append("error IS NULL" if self.status == "ok" else "error IS NOT NULL")
        elif self.status:
            conditions.append(
                "request_id IN (SELECT request_id FROM evaluated_traces WHERE evaluation_status = $status)"
            )
        simple = {
            "app_version = $version": self.version,
            "session_id = $session": self.session,
            "execution_time_ms >= $min_ms::BIGINT": self.min_ms,
        }
        return " AND ".join(conditions + [condition for condition, value in simple.items() if value]) or "true"

    def _of_verdicts(self) -> str:
        rated = self.verdict in ("yes", "no")
        # With no metric named, a pass or a failure is the overall one; any metric can need review.
        metric = "lower(metric) = lower($metric)" if self.metric else f"metric = '{OVERALL}'" if rated else "true"
        return f"{metric} AND {'rating' if rated else 'outcome'} = $verdict" if self.verdict else metric


def filters_of(params: Mapping[str, str]) -> Filters:
    given = {field.name: params.get(field.name, "") for field in fields(Filters)}
    if long := next((name for name, value in given.items() if len(value) > LONGEST_FILTER), None):
        raise ConfigError(f"The filter {long} is longer than {LONGEST_FILTER:,} characters.")
    filters = Filters(**given | {"q": given["q"].strip()})
    for name, known in (("verdict", VERDICTS), ("status", STATUSES)):
        if given[name] and given[name] not in known:
            raise ConfigError(f"Cannot filter by the {unknown(name, given[name], known)}")
    if filters.min_ms and not (filters.min_ms.isascii() and filters.min_ms.isdigit() and len(filters.min_ms) < 16):
        raise ConfigError(f"min_ms must be a whole number of milliseconds, not {filters.min_ms!r:.40}.")
    return filters
