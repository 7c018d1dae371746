"""Where the heavy steps of a refresh run. Whatever the engine, this process alone stores their results."""

from collections.abc import Callable
from dataclasses import dataclass

from monitor.judges.runner import Halt, judge_traces
from monitor.sources.slices import Spread


@dataclass(frozen=True, slots=True)
class Engine:
    judge: Callable[..., Halt | None]  # as `judge_traces`
    # The budget is drawn for this many reservations at once: fewer writes, and the most that a kill leaves reserved.
    reservations_ahead: int
    spread: Spread | None = None


THIS_MACHINE = Engine(judge_traces, reservations_ahead=32)
