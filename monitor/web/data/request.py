"""All that is known of one request."""

from dataclasses import dataclass
from itertools import zip_longest

from monitor.errors import MonitorError
from monitor.registry.schema.judging import feedback
from monitor.traces.model import Chunk, Trace
from monitor.warehouse.evaluated import CHUNKS, OVERALL
from monitor.warehouse.intake import stored_traces
from monitor.web.data.logs import span_of
from monitor.web.data.reader import Reader, Row
from monitor.web.data.series import metrics_of


class RequestNotFoundError(MonitorError, LookupError):
    pass


@dataclass(frozen=True, slots=True)
class Detail:
    trace: Trace
    row: Row  # of evaluated_traces
    metrics: list[str]  # failures first
    verdicts: dict[str, Row]
    feedback: dict[str, Row]

    @property
    def failed(self) -> list[str]:
        return [metric for metric in self.metrics if self.verdicts.get(metric, {}).get("rating") == "no"]

    @property
    def documents(self) -> list[tuple[Chunk, Row]]:
        """Each with the judge's word on its relevance, if there is one."""
        parts = ("rating", "rationale", "error_message")
        lists = [self.row.get(f"retrieval/llm_judged/{CHUNKS}/{part}s") or [] for part in parts]
        joined = zip_longest(self.trace.chunks, *lists)
        return [(chunk, dict(zip(parts, said, strict=True))) for chunk, *said in joined if chunk]


def detail_of(reader: Reader, request_id: str) -> Detail:
    monitor, trace = reader.monitor, stored_traces(reader.store, [request_id]).get(request_id)
    if trace is None or trace.timestamp is None:
        raise RequestNotFoundError(f"{monitor.endpoint_name!r} has no request with the id {request_id!r:.80}.")
    instant = span_of(trace.timestamp, trace.timestamp)
    [row] = reader.rows("request", instant, ids=[request_id])
    verdicts = {each["metric"]: each for each in reader.rows("log_verdicts", instant, ids=[request_id])}
    with reader.registry.read() as db:
        own = feedback.select().where(feedback.c.monitor_id == monitor.id, feedback.c.request_id == request_id)
        given = {each["metric"]: dict(each) for each in db.execute(own).mappings()}
    # A person may rate a request that no judge saw; one verdict on the whole is enough to ask for.
    metrics = metrics_of(monitor, [*verdicts, *given]) if verdicts else list(dict.fromkeys([OVERALL, *given]))
    failed = {metric for metric, verdict in verdicts.items() if verdict["rating"] == "no"}
    families = list(dict.fromkeys(metric.partition("/")[0] for metric in metrics))
    families.sort(key=lambda family: (family != OVERALL, family not in failed))
    metrics.sort(key=lambda metric: families.index(metric.partition("/")[0]))
    return Detail(trace, row, metrics, verdicts, given)
