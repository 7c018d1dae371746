"""What a refresh tells its caller."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from monitor.errors import Cause, Problem

_MOST_MESSAGES = 20


@dataclass
class RefreshReport:
    """The counts, alert states, problems and notes of one refresh."""

    endpoint_name: str
    status: Literal["ok", "problems", "paused", "busy", "stopped"] = "ok"  # busy: another run has the monitor
    read: int = 0  # rows and traces: the sum of the next six
    ingested: int = 0
    replaced: int = 0  # stored earlier, and filled in now
    duplicates: int = 0
    too_old: int = 0  # from before the look-back period
    set_aside: int = 0
    forgotten: int = 0
    judged: int = 0
    judge_errors: int = 0  # of those judged, the rows with a metric that the judge failed or refused
    batched: int = 0  # sent by batch; they count as waiting until a later run collects them
    waiting: int = 0
    cost_usd: float = 0.0
    seconds: float = 0.0
    alerts: dict[str, str] = field(default_factory=dict)  # each rule's state
    problems: list[str] = field(default_factory=list)  # each needs someone to act
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.by_cause: dict[Cause, Problem] = {}  # the first of each; no field, so that `asdict` stays plain data

    @property
    def ok(self) -> bool:
        return not self.problems

    def add_problem(self, problem: Problem) -> None:
        self.status = "problems"
        self.by_cause.setdefault(problem.cause, problem)
        _add(self.problems, str(problem))

    def add_note(self, message: str) -> None:
        _add(self.notes, message)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def summary(self) -> str:
        if self.status == "busy":
            return "another run is in progress, so this one did nothing"
        if self.status == "paused":
            return "paused, so nothing was done"
        sometimes = {
            "filled in": self.replaced,
            "seen before": self.duplicates,
            "older than the look-back period": self.too_old,
            "set aside": self.set_aside,
            "forgotten": self.forgotten,
            "with a judge error": self.judge_errors,
            "sent by batch": self.batched,
            "waiting": self.waiting,
        }
        counts = [f"{self.ingested:,} new", f"{self.judged:,} judged"]
        counts += [f"{count:,} {what}" for what, count in sometimes.items() if count]
        stopped = "; stopped early" if self.status == "stopped" else ""
        return f"{', '.join(counts)}; ${self.cost_usd:.4f}; {self.seconds:.1f} s{stopped}"

    def __str__(self) -> str:
        lines = [f"{self.endpoint_name}: {self.summary()}"]
        lines += [f"  alert {name}: {state}" for name, state in self.alerts.items() if state != "OK"]
        lines += [f"  note: {note}" for note in self.notes]
        return "\n".join(lines + [f"  problem: {problem}" for problem in self.problems])


def _add(messages: list[str], message: str) -> None:
    if len(messages) == _MOST_MESSAGES:
        messages.append("There are more, which are not listed.")
    elif len(messages) < _MOST_MESSAGES and message not in messages:
        messages.append(message)
