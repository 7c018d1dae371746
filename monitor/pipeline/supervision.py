"""Around a refresh's steps: runs start a few at a time, a step that fails stops no other, and failures are told."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

from monitor.errors import Cause, LeaseLostError, MonitorError, Part, Problem
from monitor.report import RefreshReport

Result = TypeVar("Result")

_UNFORESEEN = Cause(None, "The run failed with an unforeseen error.")

log = logging.getLogger(__name__)

AT_ONCE = 4
HEAD_START_SECONDS = 3.0  # after this a run gives its place up, so that a slow one holds up no other

_places = threading.Semaphore(AT_ONCE)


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


@contextmanager
def staggered() -> Iterator[None]:
    given_up = threading.Lock()

    def give_up_the_place() -> None:
        if given_up.acquire(blocking=False):
            _places.release()

    timer = threading.Timer(HEAD_START_SECONDS, give_up_the_place)
    _places.acquire()
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        give_up_the_place()
