"""Noticing that more than a trickle of a source's rows are unreadable or misdated, at any volume."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from math import log
from typing import Any

from monitor.errors import Cause, Problem
from monitor.registry.source_state import BadRow

_TRICKLE, _FEWEST_ROWS, _Z = 0.05, 10, 3.29
_MOST_ROWS = 1000  # older ones fade from the count
_SOUND_ROWS_KEPT = 200  # so that one traceback in a sound log is a trickle, and a new fault is still told soon
_USUAL, _LOG_ODDS_TO_RECOVER = 0.02, 12
_FORGOTTEN_SECONDS = 86_400
_AHEAD = timedelta(minutes=20)  # less than any zone's offset, and more than clocks differ by

_SET_ASIDE = Cause(
    "source",
    "About {share:.0%} of the source's latest rows were set aside, and are not monitored. "
    "If they are no requests, run `monitor alerts accept`.",
)
_DATED_AHEAD = Cause(
    "source",
    "About {share:.0%} of the source's latest rows are dated ahead of the clock. If their times have no zone, set "
    "source.timezone, which moves the stored rows too; otherwise a host's clock is fast.",
)


@dataclass(slots=True)
class _Tally:
    """A sequential test: rows are counted from run to run until they show that the share is high, or low again."""

    faulty: float = 0
    rows: float = 0
    failing_share: float = 0  # 0 while all is well
    last_seen: float = 0  # a faulty row, in epoch seconds
    usual: float = _USUAL  # more, once a user has accepted a share

    def add(self, faulty: int, rows: int, now: datetime) -> None:
        self.faulty, self.rows = self.faulty + faulty, self.rows + rows
        self.last_seen = now.timestamp() if faulty else self.last_seen
        limit = _TRICKLE if self.usual == _USUAL else self.usual + (1 - self.usual) / 4
        expected = limit * self.rows
        if self.usual == _USUAL and faulty == rows >= _FEWEST_ROWS:
            self._conclude(1)
        elif self.faulty >= _FEWEST_ROWS and self.faulty - expected > _Z * (expected * (1 - limit)) ** 0.5:
            self._conclude(faulty / rows if faulty >= _FEWEST_ROWS else self.faulty / self.rows)
        elif self.failing_share and (self._has_recovered() or now.timestamp() - self.last_seen > _FORGOTTEN_SECONDS):
            self._conclude(0)
        elif self.rows > (kept := _MOST_ROWS if self.failing_share or self.faulty > expected else _SOUND_ROWS_KEPT):
            self.faulty, self.rows = self.faulty * kept / self.rows, kept

    def _has_recovered(self) -> bool:
        """Whether the rows show the usual share again. Without such evidence, a high share would flap at low volume."""
        high, sound = min(self.failing_share, 0.9 + self.usual / 10), self.rows - self.faulty
        log_odds = self.faulty * log(self.usual / high) + sound * log((1 - self.usual) / (1 - high))
        return log_odds > _LOG_ODDS_TO_RECOVER

    def _conclude(self, share: float) -> None:
        self.faulty, self.rows, self.failing_share = 0, 0, share


def accept_set_aside(saved: dict[str, Any]) -> dict[str, Any] | None:
    """The tallies with the failing share taken as usual, for a log that holds other events too. None if none fails."""
    if not 0 < (share := _Tally(**saved.get("set_aside", {})).failing_share) < 1:
        return None
    return saved | {"set_aside": asdict(_Tally(usual=share))}


class RowWatch:
    """Counts one reading's new rows, and weighs them together with what earlier runs counted."""

    def __init__(self) -> None:
        self._set_aside, self._ahead = _Tally(), _Tally()
        self._rows = self._rows_ahead = 0
        self._causes: Counter[Cause | None] = Counter()
        self._examples: dict[Cause | None, BadRow] = {}

    def count(self, added: Sequence[datetime], set_aside: Sequence[BadRow], now: datetime) -> None:
        """`added` holds the times of the requests that were stored."""
        latest = now + _AHEAD
        self._rows += len(added) + len(set_aside)
        self._rows_ahead += sum(moment > latest for moment in added)
        self._causes.update(row.cause for row in set_aside)
        self._examples = {row.cause: row for row in reversed(set_aside)} | self._examples

    def conclude(self, saved: dict[str, Any], now: datetime) -> dict[str, Any]:
        """Add this reading's counts to the saved tallies, and return those to save for the next."""
        self._set_aside, self._ahead = (_Tally(**saved.get(name, {})) for name in ("set_aside", "ahead"))
        self._set_aside.add(self._causes.total(), self._rows, now)
        self._ahead.add(self._rows_ahead, self._rows, now)
        return {"set_aside": asdict(self._set_aside), "ahead": asdict(self._ahead)}

    def problems(self) -> Iterator[Problem]:
        if share := self._set_aside.failing_share:
            cause, _ = next(iter(self._causes.most_common(1)), (None, 0))
            example = f" One is {self._examples[cause]}." if self._examples else ""
            detail = f"{_SET_ASIDE.summary.format(share=share)}{example} The table set_aside_rows has them all."
            yield Problem(_SET_ASIDE, detail, {"share": share})
            if cause:
                yield Problem(cause)
        if share := self._ahead.failing_share:
            yield Problem(_DATED_AHEAD, figures={"share": share})
