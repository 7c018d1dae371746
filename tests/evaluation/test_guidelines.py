"""An evaluation combines guidelines in Python, and a monitor in SQL. The two must agree."""

from itertools import product

from monitor import refresh_monitor
from monitor.common import clock
from monitor.evaluation.run import all_followed
from monitor.metrics.verdicts import Assessment, Outcome, Verdict, checks_for
from monitor.registry import monitors
from monitor.registry.database import Registry
from monitor.sampling.selection import id_hash
from monitor.warehouse.schema import StoredRequest
from monitor.warehouse.store import Store
from monitor.warehouse.writer import stored_traces
from tests.helpers import NAME, append, row, rows, watch

VERDICTS = [
    Verdict.rated(True, "Followed."),
    Verdict.rated(False, "Broken."),
    Verdict.not_applicable("Empty."),
    Verdict.failed("Timed out."),
    Verdict.failed("Declined.", Outcome.REFUSED),
]


def test_every_mix_of_three_verdicts_combines_alike(log, home):
    mixes = {f"r{number}": mix for number, mix in enumerate(product(VERDICTS, repeat=3))}
    guidelines = {name: [f"Mind {name}"] for name in ("tone", "english", "length")}
    watch(append(log, map(row, range(len(mixes)))), metrics=["guideline_adherence"], global_guidelines=guidelines)
    assert refresh_monitor(NAME).waiting == len(mixes)  # there is no key, so the verdicts are those stored here
    with Registry().read() as db:
        monitor = monitors.get(db, NAME)
    store, checks = Store(home, monitor.folder), checks_for(monitor.config)
    judged = [
        (StoredRequest(trace, id_hash(request_id), 0, 0, clock.now(), 0), Assessment(check, verdict, "a-model", "1"))
        for request_id, trace in stored_traces(store, list(mixes)).items()
        for check, verdict in zip(checks, mixes[request_id], strict=True)
    ]
    store.add_assessments(judged, lambda: None)

    in_sql = rows("select request_id, outcome, rating, rationale from verdicts where metric = 'guideline_adherence'")
    keys = [check.key for check in checks]
    in_python = {request_id: all_followed(dict(zip(keys, mix, strict=True))) for request_id, mix in mixes.items()}
    assert set(in_sql) == {(key, each.outcome, each.rating, each.rationale) for key, each in in_python.items()}
