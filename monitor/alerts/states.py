"""A rule's states, and which changes people hear of."""

from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    OK = "OK"
    TRIGGERED = "TRIGGERED"
    NO_DATA = "NO_DATA"
    ERROR = "ERROR"


@dataclass(frozen=True, slots=True)
class Observation:
    state: State
    value: float | None = None
    detail: str | None = None


def is_news(announced: State, observed: State) -> bool:
    """A lack of data says nothing: it is no recovery, and firing again after it is the same incident."""
    return observed not in (announced, State.NO_DATA)
