"""Which requests are judged: a request's key, and the records of what was selected."""

from dataclasses import dataclass
from datetime import datetime
from hashlib import md5
from typing import Literal

from monitor.sampling.risk import Bands


def id_hash(request_id: str) -> int:
    """The first 63 bits of the id's md5."""
    return int.from_bytes(md5(request_id.encode(), usedforsecurity=False).digest()[:8]) >> 1


def sampling_key(hashed_id: int) -> float:
    """The md5's first 8 hex digits over 2^32, which any SQL engine can repeat. Sampled means key < rate."""
    return (hashed_id >> 31) / 2**32


@dataclass(frozen=True, slots=True)
class Selection:
    """Judge `checks` on a share `rate` of the requests in a range of arrivals and, optionally, of times.

    An arrival is the version of the requests table that first held a request: unlike a clock, it cannot jump.
    """

    checks: tuple[str, ...]
    rate: float
    wanted_rate: float  # above `rate` where the budget lowered it, or a backfill was cancelled
    first_arrival: int
    last_arrival: int
    since: datetime | None = None
    before: datetime | None = None
    risk_bands: Bands = ()  # with these, a request's chance is `rate` times the multiple for its risk
    rubrics: tuple[str, ...] = ()  # a backfill's: each check's version. Answers to another are asked again...
    redo_through: int = 0  # ...if they were stored up to this version of the assessments table
    # No row waits for a backfill that is cancelled. It has ended once no batch can bring it more verdicts.
    status: Literal["open", "cancelled", "ended"] = "open"

    @property
    def is_backfill(self) -> bool:
        return bool(self.rubrics)

    @property
    def is_open(self) -> bool:
        return self.status == "open"

    @property
    def uniform_rate(self) -> float:
        return self.rate * min([1.0, *(multiple for _, multiple in self.risk_bands)])
