"""An alert's state machine: its next state, and which channels are told. Nothing here reads or writes anything."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from typing import Any

from monitor.config.alerts import Rule
from monitor.config.base import parse_duration
from monitor.config.channels import Channel
from monitor.registry.alerts import AlertState


class State(StrEnum):
    OK = "OK"
    TRIGGERED = "TRIGGERED"
    NO_DATA = "NO_DATA"
    ERROR = "ERROR"


@dataclass(frozen=True, slots=True)
class Observation:
    """What one evaluation of an alert found."""

    state: State
    detail: str  # every channel gets it, so it quotes no source and no error
    value: float | None = None
    facts: dict[str, Any] = field(default_factory=dict)  # further fields of the notice
    columns: dict[str, Any] = field(default_factory=dict)  # a query's row, for the message template alone
    quotes: Sequence[str] = ()  # rationales, or the whole text of an error: they may hold what customers wrote
    groups: Sequence[str] = ()  # the values of `by` that are firing, or an own failure's causes; a new one is news
    filters: dict[str, str] | None = None  # those of the logs page that show the failing rows
    memory: dict[str, Any] | None = None  # None leaves it as it was
    headline: str | None = None  # for the notice's title, where the state's own would mislead

    @property
    def full_detail(self) -> str:
        """The detail with an error's whole text, for the page and the command but never for a channel."""
        return " ".join(self.quotes) if self.state is State.ERROR and self.quotes else self.detail


@dataclass(frozen=True, slots=True)
class Transition:
    after: AlertState
    recipients: Sequence[Channel] = ()
    is_reminder: bool = False


def advance(
    before: AlertState, seen: Observation, now: datetime, rule: Rule | None, channels: Sequence[Channel], silenced: bool
) -> Transition:
    """The alert's next state and the channels to notify. `rule` is None for the monitor's own failures."""
    memory = before.memory if seen.memory is None else seen.memory
    since = before.since if before.state == seen.state else now
    after = replace(before, state=seen.state.value, since=since, value=seen.value, memory=memory)
    told = {channel.destination: channel for channel in map(Channel.parse, before.told)}
    current = {channel.destination: channel for channel in channels}
    if seen.state is State.OK:
        # Sent even in a silence, and to PagerDuty even if unwanted, or an incident would stay open for ever.
        owed = [current.get(destination, channel) for destination, channel in told.items()]
        wanted = [channel for channel in owed if rule is None or rule.notify_recovery or channel.opens_incidents]
        return Transition(replace(after, announced=State.OK.value, announced_groups=[], told=[]), wanted)
    # A lack of data is no recovery, and firing again after it is the same incident. What a silence holds back is
    # still news when it ends.
    if seen.state is State.NO_DATA or silenced:
        return Transition(after)
    # A failure that was stored without its causes is taken to have had these.
    announced_groups = before.announced_groups or seen.groups
    is_news = seen.state != before.announced or not set(seen.groups) <= set(announced_groups)
    renotify = parse_duration(rule.renotify) if rule and rule.renotify else None
    is_due = bool(renotify and before.announced_at and now - before.announced_at >= renotify)
    to_all = is_news or is_due
    after = replace(
        after,
        announced=seen.state.value,
        announced_at=now if to_all else before.announced_at,
        announced_groups=list(seen.groups),
        told=[channel.model_dump(mode="json") for channel in (told | current).values()],
    )
    return Transition(after, [c for c in channels if to_all or c.destination not in told], is_due and not is_news)
