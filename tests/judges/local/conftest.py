import pytest

from monitor.judges.local.judge import LocalRater
from monitor.metrics.verdicts import Check
from monitor.traces.model import Chunk, Trace


@pytest.fixture(scope="session")
def judge():
    """judge(metric, request, response, *chunks) gives the verdict."""
    local = LocalRater()

    def verdict(check, request, response, *chunks, **fields):
        trace = Trace(request=request, response=response, chunks=list(map(Chunk, chunks)), **fields)
        return local.assess(trace, [Check(check) if isinstance(check, str) else check])[0]

    return verdict
