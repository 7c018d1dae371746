import pytest

from monitor.sources import base


@pytest.fixture
def small_slices(monkeypatch):
    monkeypatch.setattr(base, "SLICE_ROWS", 4)


@pytest.fixture
def crash(monkeypatch):
    """crash(n): the run dies after it has stored the rows of its nth slice, and before it saves their cursors."""
    from monitor.pipeline import ingest

    real, left = ingest.add_requests, [0]

    def add_requests(*arguments, **options):
        outcome = real(*arguments, **options)
        left[0] -= 1
        if left[0] == 0:
            raise RuntimeError("crash")
        return outcome

    monkeypatch.setattr(ingest, "add_requests", add_requests)
    return lambda after=1: left.__setitem__(0, after)
