"""Which groups of a quality rule are in an incident at a given time. Times are microseconds."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

from monitor.alerts.sequential import DAY, HOUR, Phase, Verdicts, forgettable_until, phases
from monitor.alerts.states import State
from monitor.alerts.verdict_history import HORIZON, History

Phases = Mapping[str, Phase]

STALE = 3 * DAY
FEWEST_VERDICTS = 10
_HORIZON = HORIZON // timedelta(microseconds=1)
_VERDICTS_ELSEWHERE = 20
_MOST_KNOWN = 1000


class Incidents:
    """The test is run afresh from each group's last change, so a late verdict counts at its request's time."""

    def __init__(self, history: History, limit: float) -> None:
        self._history, self._limit = history, limit
        self._restarts: dict[str, int] = {}

    def at(self, now: int, before: Phases) -> tuple[State, Phases]:
        whole = self._history.whole.between(now - _HORIZON, now)
        if not len(whole.times) or whole.times[-1] < now - STALE:
            return State.NO_DATA, before
        groups = {*before, *self._history.suspects}
        after = {group: self._phase(group, before.get(group, Phase()), whole, now) for group in sorted(groups)}
        after = {group: phase for group, phase in after.items() if phase.firing or phase.proven > now - _HORIZON}
        if any(phase.firing for phase in after.values()):
            return State.TRIGGERED, after
        enough = not self._limit or whole.rated[:FEWEST_VERDICTS].sum() >= FEWEST_VERDICTS
        return State.OK if enough else State.NO_DATA, after

    def no_more_verdicts_until(self, now: int, current: Phases) -> None:
        """Lets a replay skip what the test has forgotten."""
        for group in self._history.suspects if self._limit else ():
            phase = current.get(group, Phase())
            unread = self._history.of(group).between(max(self._start(group, now), phase.proven), now)
            if len(unread.times) and (calm := forgettable_until(unread, self._limit, phase)):
                self._restarts[group] = calm

    def _start(self, group: str, now: int) -> int:
        return max(now - _HORIZON, self._restarts.get(group, 0))

    def _phase(self, group: str, before: Phase, whole: Verdicts, now: int) -> Phase:
        own = self._history.of(group).between(now - _HORIZON, now)
        if not self._limit:
            return _after_any_failure(own, whole, before, now)
        unread = own.between(self._start(group, now), now)
        phase = [before, *phases(unread, self._limit, before)][-1]
        return _unless_over(phase, own, whole, self._limit, now, is_new=not before.firing)


def _unless_over(phase: Phase, own: Verdicts, whole: Verdicts, limit: float, now: int, *, is_new: bool) -> Phase:
    """The ways for an incident to end without the verdicts that would prove it."""
    if not phase.firing:
        return phase
    last = int(own.times[-1]) if len(own.times) else phase.proven
    if whole.times[-1] - last > DAY and whole.between(last, now).rated.sum() >= _VERDICTS_ELSEWHERE:
        return Phase(began=last + 1, proven=last)  # the group is gone, as after a rollback
    if is_new and (last_failure := int(own.times[own.failed > 0][-1])) < now - STALE:
        return Phase(began=last_failure + 1, proven=last_failure)
    if phase.proven < now - _HORIZON and (rated := own.rated.sum()) >= FEWEST_VERDICTS:
        return phase if own.failed.sum() > limit * rated else Phase(began=int(own.times[0]), proven=last)
    return phase


def _after_any_failure(own: Verdicts, whole: Verdicts, before: Phase, now: int) -> Phase:
    """A failure that was not known fires, even one judged late. An hour of passing requests after that recovers."""
    recent = own.between(now - STALE, now)
    failures = recent.times[recent.failed > 0][-_MOST_KNOWN:].tolist()
    if new := set(failures).difference(before.known):
        return Phase(True, before.began if before.firing else min(new), now, known=tuple(failures))
    if before.firing and whole.times[-1] > before.proven + HOUR:
        return replace(before, firing=False, began=before.proven + 1)
    return before
