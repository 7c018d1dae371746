"""Running a refresh's steps so that one which fails stops no other, and knowing which parts are known to work."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from monitor.errors import Cause, LeaseLostError, MonitorError, Part, Problem
from monitor.report import RefreshReport

Result = TypeVar("Result")

_UNFORESEEN = Cause(None, "The run failed with an unforeseen error.")

log = logging.getLogger(__name__)


class Attempts:
    def __init__(self, report: RefreshReport) -> None:
        self._report = report
        self._crashed: set[Part] = set()
        self.completed: set[Part] = set()  # those that work, unless the report has a problem of theirs

    def __call__(self, part: Part, step: Callable[[], Result]) -> Result | None:
        """None if the step raised, or an earlier one of this part did."""
        if part in self._crashed:
            return None
        try:
            result = step()
        except LeaseLostError:
            raise
        except Exception as error:
            self._crashed.add(part)
            self._note_crash(part, error)
            return None
        self.completed.add(part)
        return result

    def whole(self, step: Callable[[], object]) -> None:
        """For a step that files its problems itself, and can be tried again in this run. It may fail as storage."""
        try:
            step()
        except LeaseLostError:
            raise
        except Exception as error:
            self._note_crash("storage", error)

    def _note_crash(self, part: Part, error: Exception) -> None:
        if isinstance(error, MonitorError):
            problem = error.problem
        else:
            log.exception("The refresh of %r failed", self._report.endpoint_name)
            problem = Problem(_UNFORESEEN, f"The run failed: {error!r}.")
        self._report.add_problem(replace(problem, cause=replace(problem.cause, part=problem.cause.part or part)))
