"""Quality rules, which fire when a metric fails more often than a limit allows. Times are in microseconds."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from typing import Any

from monitor.alerts.sequential import DAY, HOUR, Phase, Verdicts, forgettable_until, phases
from monitor.alerts.states import Observation, State
from monitor.alerts.verdict_history import HORIZON, FailRate, History
from monitor.config.alerts import QualityRule
from monitor.config.base import unknown
from monitor.config.judge import Questions
from monitor.errors import ConfigError
from monitor.metrics.verdicts import checks_for
from monitor.traces.cells.times import EPOCH
from monitor.warehouse.views.evaluated import OVERALL

FIELDS = ["metric", "max_fail_rate", "lower", "upper", "failed", "rated", "refused", "began", "by", "group"]
_MICROSECOND = timedelta(microseconds=1)
STALE = 3 * DAY  # a rule whose newest verdict is older has no data
FEWEST_VERDICTS = 10
_HORIZON = HORIZON // _MICROSECOND
_MOST_GROUPS_NAMED = 5
_VERDICTS_ELSEWHERE = 20  # in other groups, before a silent group counts as gone
_MOST_KNOWN = 1000  # failures that a rule with a limit of 0 remembers

Phases = Mapping[str, Phase]  # by group


def check_metric(rule: QualityRule, questions: Questions) -> None:
    judged = list(dict.fromkeys(name for check in checks_for(questions) for name in (check.metric, check.key)))
    if rule.metric.lower() not in map(str.lower, [*judged, OVERALL] if judged else []):
        hint = unknown("metric", rule.metric, [*judged, OVERALL]) if judged else "it has no metrics."
        raise ConfigError(f"The alert {rule.name!r} watches a metric that the monitor does not judge: {hint}")


def observe(history: History, rule: QualityRule, memory: dict[str, Any], now: datetime, *, quote: bool) -> Observation:
    question = [rule.metric, rule.max_fail_rate, rule.by]  # once it is edited, earlier answers mean nothing
    remembered = memory["phases"] if memory.get("question") == question else {}
    before = {group: Phase(**fields) for group, fields in remembered.items()}
    state, after = Incidents(history, rule.max_fail_rate).at(_micros(now), before)
    seen = _described(history, rule, state, after, _micros(now), quote=quote)
    return replace(seen, memory={"question": question, "phases": {g: asdict(phase) for g, phase in after.items()}})


def replay(history: History, rule: QualityRule, times: Iterable[datetime]) -> Iterator[tuple[datetime, Observation]]:
    """The rule's changes of state at these times. Only these are described, which costs far more than a test."""
    incidents, last = Incidents(history, rule.max_fail_rate), State.NO_DATA
    current: Phases = {}
    for time in times:
        state, current = incidents.at(now := _micros(time), current)
        incidents.skip_settled_verdicts(now, current)
        if state is not last:
            yield time, _described(history, rule, state, current, now, quote=False)
        last = state


class Incidents:
    """Finds each group's phase. The test reruns from its last change, so a late verdict counts at its own time."""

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

    def skip_settled_verdicts(self, now: int, current: Phases) -> None:
        """In a replay no verdict comes late, so each group's test can restart where its sums were last zero."""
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


def _described(history: History, rule: QualityRule, state: State, now_in: Phases, now: int, quote: bool) -> Observation:
    if state is State.NO_DATA:
        needs = f"{FEWEST_VERDICTS} verdicts in {HORIZON.days} days, and " if rule.max_fail_rate else ""
        return Observation(state, f"Too little was judged: it needs {needs}a verdict in the last {STALE // DAY} days.")
    # The group that fired last leads, since that is the news.
    firing = sorted((g for g, phase in now_in.items() if phase.firing), key=lambda g: -now_in[g].proven)
    newest = int(history.whole.between(0, now).times[-1])
    if firing:
        group, began = firing[0], now_in[firing[0]].began
    else:
        group, began = None, min(newest, max([newest - DAY, *(phase.began for phase in now_in.values())]))
    since = max(began, now - _HORIZON)
    found = history.fail_rate(group, since, now)
    began_text = _time(began).isoformat(timespec="seconds")
    facts = dict.fromkeys(FIELDS) | {"metric": rule.metric, "max_fail_rate": rule.max_fail_rate, "began": began_text}
    if found:
        facts |= {"lower": found.lower, "upper": found.upper, "failed": found.failed, "rated": found.rated}
        facts["refused"] = found.refused
    detail, value = _sentence(rule, found, group, _time(since)), found.rate if found else None
    if group is None:
        if value and value > rule.max_fail_rate > 0:
            detail += " So far that could be chance." if not rule.by else f" No single {rule.by} is proven above it."
        return Observation(state, detail, value, facts)
    if rule.by:
        facts |= {"by": rule.by, "group": group or None}
    if others := firing[1:]:
        more = f" and {len(others) - _MOST_GROUPS_NAMED:,} more" if len(others) > _MOST_GROUPS_NAMED else ""
        detail += f" Also firing: {', '.join(map(_shown, others[:_MOST_GROUPS_NAMED]))}{more}."
    mostly_refused = rule.counts_refusals and found and found.refused > found.failed
    filters = {"metric": rule.metric, "verdict": "refused" if mostly_refused else "no", "since": began_text}
    filters |= {"version": group} if (rule.by or "").lower() == "app_version" else {}
    quotes = history.latest_rationales(group, since, now) if quote else []
    return Observation(state, detail, value, facts, quotes=quotes, groups=firing, filters=filters)


def _sentence(rule: QualityRule, found: FailRate | None, group: str | None, since: datetime) -> str:
    where = f" where {rule.by} is {_shown(group)}" if rule.by and group is not None else ""
    when, limit = f"since {since:%Y-%m-%d %H:%M} UTC", f"The limit is {rule.max_fail_rate * 100:g}%."
    if not found:
        return f"{rule.metric} has no verdict{where} {when}. {limit}"
    interval = f"95% interval {_percent(found.lower)} to {_percent(found.upper)}"
    evidence = f"{interval}; {found.failed:,} of {found.rated:,} judged"
    unrated = {"refused": found.refused, "failed on": found.errors}
    evidence += "".join(f"; the judge {how} {count:,} more" for how, count in unrated.items() if count)
    failed = "failed, or the judge refused to rate it," if rule.counts_refusals and found.refused else "failed"
    return f"{rule.metric} {failed} for {_percent(found.rate)} of requests{where} {when} ({evidence}). {limit}"


def _percent(share: float) -> str:
    return f"{round(share * 100, 1 if share > 0.01 else 3):g}%"


def _shown(group: str) -> str:
    return json.dumps(group, ensure_ascii=False) if group else "empty"


def _micros(time: datetime) -> int:
    return (time - EPOCH) // _MICROSECOND


def _time(micros: int) -> datetime:
    return EPOCH + micros * _MICROSECOND


def _unless_over(phase: Phase, own: Verdicts, whole: Verdicts, limit: float, now: int, *, is_new: bool) -> Phase:
    """The phase, or its end if the group is gone, or its failures are too old, for verdicts to prove a recovery."""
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
    """The next phase under a limit of 0: any new failure fires, and an hour of passing requests after it recovers."""
    recent = own.between(now - STALE, now)
    failures = recent.times[recent.failed > 0][-_MOST_KNOWN:].tolist()
    if new := set(failures).difference(before.known):
        return Phase(True, before.began if before.firing else min(new), now, known=tuple(failures))
    if before.firing and whole.times[-1] > before.proven + HOUR:
        return replace(before, firing=False, began=before.proven + 1)
    return before
