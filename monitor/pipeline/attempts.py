"""Running a refresh's steps so that one which fails stops no other, and knowing which part each problem came from."""

import logging
from collections.abc import Callable
from typing import TypeVar

from monitor.errors import LeaseLostError, MonitorError, StorageError
from monitor.report import RefreshReport

Result = TypeVar("Result")

log = logging.getLogger(__name__)


class Attempts:
    def __init__(self, report: RefreshReport) -> None:
        self._report = report
        self._crashed: set[str] = set()
        self.problems: dict[str, list[str]] = {}  # by part; empty for one that worked

    @property
    def failures(self) -> dict[str, list[str]]:
        return {part: found for part, found in self.problems.items() if found}

    def __call__(self, part: str, step: Callable[[], Result]) -> Result | None:
        """None if the step raised, or an earlier one of this part did."""
        if part in self._crashed:
            return None
        known = len(self._report.problems)
        try:
            result = step()
        except LeaseLostError:
            raise
        except Exception as error:
            self._crashed.add(part)
            self._note_crash(part, error)
            return None
        self.problems.setdefault(part, [])
        for problem in self._report.problems[known:]:
            self.problems.setdefault("budget" if "daily_budget_usd" in problem else part, []).append(problem)
        return result

    def whole(self, step: Callable[[], None]) -> None:
        """For a step that files its problems itself, and can be tried again in this run. It may fail as storage."""
        try:
            step()
        except LeaseLostError:
            raise
        except Exception as error:
            self._note_crash("storage", error)

    def _note_crash(self, part: str, error: Exception) -> None:
        expected = isinstance(error, MonitorError)
        if not expected:
            log.exception("The refresh of %r failed", self._report.endpoint_name)
        self._report.add_problem(str(error) if expected else f"The run failed: {error!r}.")
        # An unforeseen error may quote a request, and this text goes to the channels.
        problem = str(error) if expected else f"The run failed with {type(error).__name__}; `monitor status` says more."
        listed = self.problems.setdefault("storage" if isinstance(error, StorageError) else part, [])
        listed += [] if problem in listed else [problem]
