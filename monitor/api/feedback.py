"""People's verdicts on requests, against which a judge can be checked."""

from monitor.config.base import unknown
from monitor.config.judge import Questions
from monitor.config.monitoring import checked_name
from monitor.errors import ConfigError
from monitor.metrics import GUIDELINES, METRICS
from monitor.metrics.verdicts import Check, Rating, checks_for
from monitor.privacy.redact import redactor_for
from monitor.registry import feedback, monitors, selections
from monitor.registry.database import Registry, storable_text
from monitor.registry.discovery import open_registry
from monitor.traces.model import Trace
from monitor.warehouse.store import Store
from monitor.warehouse.views.evaluated import OVERALL
from monitor.warehouse.writer import stored_traces

LONGEST_COMMENT = 10_000


def add_feedback(
    endpoint_name: str, request_id: str, metric: str, rating: str | bool, comment: str | None = None
) -> None:
    """Store a person's verdict, "yes" (passes) or "no". It replaces an earlier one on that request and metric."""
    give_feedback(open_registry(), checked_name(endpoint_name), str(request_id), metric, rating, comment)


def give_feedback(
    registry: Registry, endpoint_name: str, request_id: str, metric: str, rating: str | bool, comment: str | None
) -> None:
    word = ("yes" if rating else "no") if isinstance(rating, bool) else str(rating).strip().lower()
    if word not in ("yes", "no"):
        raise ConfigError(f"rating must be 'yes' (passes) or 'no', not {rating!r:.60}.")
    if comment is not None and (not isinstance(comment, str) or len(comment) > LONGEST_COMMENT):
        raise ConfigError(f"comment must be text of at most {LONGEST_COMMENT:,} characters.")
    with registry.read() as db:
        monitor = monitors.get(db, endpoint_name)
        ever_asked = [check for selection in selections.load(db, monitor.id) for check in selection.checks]
    known = list(dict.fromkeys([*rateable_checks(monitor.config), *ever_asked, GUIDELINES, OVERALL]))
    if metric not in known:
        raise ConfigError(f"Cannot store the feedback: {unknown('metric', metric, known)}")
    if storable_text(request_id) != request_id or not stored_traces(Store(registry.home, monitor.folder), [request_id]):
        raise ConfigError(f"{endpoint_name!r} has no request with the id {request_id!r:.80}.")
    if comment and (redactor := redactor_for(monitor.config.redact)):
        comment = redactor.text(comment)
    with registry.write() as db:
        feedback.save(db, monitor.id, request_id, metric, word, comment and storable_text(comment))


def labelled_requests(registry: Registry, endpoint_name: str) -> list[tuple[Trace, Check, Rating]]:
    """Each stored request that a person rated, with the check and the rating, where a judge can answer that check."""
    with registry.read() as db:
        monitor = monitors.get(db, endpoint_name)
        given = feedback.ratings(db, monitor.id)
    checks = rateable_checks(monitor.config)
    traces = stored_traces(Store(registry.home, monitor.folder), [request_id for request_id, _, _ in given])
    return [
        (traces[request_id], checks[metric], "yes" if rating == "yes" else "no")
        for request_id, metric, rating in given
        if request_id in traces and metric in checks
    ]


def rateable_checks(questions: Questions) -> dict[str, Check]:
    """The checks that a person may rate, by key: the monitor's own, and the built-in ones that it does not judge."""
    built_in = [Check(name) for name, metric in METRICS.items() if name != GUIDELINES and not metric.evaluation_only]
    checks = {check.key: check for check in (*built_in, *checks_for(questions))}
    if sentences := tuple(s for check in checks.values() if check.metric == GUIDELINES for s in check.sentences):
        checks[GUIDELINES] = Check(GUIDELINES, sentences=sentences)
    return checks
