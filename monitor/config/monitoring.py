"""A monitor's whole configuration, with the kinds of personal data and the patterns that `redact` names."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag, field_validator

from monitor.common import clock
from monitor.config.alerts import Alerting
from monitor.config.base import Number, Section, one_or_many, unknown
from monitor.config.judge import JudgeConfig, Price, Questions
from monitor.config.schedule import checked_schedule
from monitor.config.source import PublishConfig, SourceConfig
from monitor.errors import ConfigError
from monitor.privacy.personal_data import ALL, KINDS, compiled

LONGEST_NAME = 256
MOST_REDACTIONS = 100


def _checked_kind(kind: str) -> str:
    if kind not in (*KINDS, ALL):
        hint = "" if kind.isidentifier() else " A pattern of your own is written {pattern: ...}."
        raise ValueError(unknown("kind", kind, [*KINDS, ALL]) + hint)
    return kind


def _checked_pattern(pattern: str) -> str:
    if compiled(pattern).fullmatch(b""):
        raise ValueError("the pattern also matches an empty text; use + in place of * or ?")
    return pattern


def _entries(value: Any) -> Any:
    if isinstance(value, str):
        return [kind.strip() for kind in value.split(",")]
    return ([ALL] if value else []) if isinstance(value, bool) else one_or_many(value)


class CustomPattern(Section):
    pattern: Annotated[str, Field(min_length=1, max_length=10_000), AfterValidator(_checked_pattern)]
    name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")] = "redacted"


_Entry = Annotated[
    Annotated[str, AfterValidator(_checked_kind), Tag("kind")] | Annotated[CustomPattern, Tag("custom")],
    Discriminator(lambda entry: "kind" if isinstance(entry, str) else "custom"),
]
Redact = Annotated[list[_Entry], BeforeValidator(_entries), Field(max_length=MOST_REDACTIONS)]


class MonitorConfig(Alerting, Questions):
    source: SourceConfig | None = None
    sample: Annotated[Number, Field(ge=0, le=1)] = 0.1
    sampling: Literal["uniform", "risk"] = "uniform"
    paused: bool = False
    lookback_days: Annotated[Number, Field(gt=0, le=36500)] = 30
    schedule: Annotated[str, AfterValidator(checked_schedule)] = "15m"
    judge: JudgeConfig = Field(default_factory=JudgeConfig)
    prices: dict[str, Price] = {}
    publish: PublishConfig | None = None
    retention_days: Annotated[Number, Field(ge=1, le=36500)] | None = None
    redact: Redact = []

    @field_validator("source", "publish", mode="before")
    @classmethod
    def _a_location_is_enough(cls, place: Any) -> Any:
        return place if place is None or isinstance(place, Mapping | Section) else {"url": place}

    @field_validator("prices", mode="before")
    @classmethod
    def _none_is_empty(cls, prices: Any) -> Any:
        return {} if prices is None else prices

    @field_validator("paused", mode="before")
    @classmethod
    def _paused_as_a_word(cls, paused: Any) -> Any:
        return {"PAUSED": True, "UNPAUSED": False}.get(paused.upper(), paused) if isinstance(paused, str) else paused

    def kept_since(self, now: datetime) -> datetime | None:
        """The time before which requests have expired. A UTC day expires whole, once it is `retention_days` old."""
        return clock.start_of_day(now - timedelta(days=self.retention_days)) if self.retention_days else None

    def as_dict(self) -> dict[str, Any]:
        """Every key, defaults included, so that a saved monitor never changes with a later default."""
        keys = self.model_dump(mode="json")
        if self.source:
            given = self.source.model_dump(mode="json", exclude_defaults=True)
            keys["source"] = given if len(given) > 1 else self.source.url
        return keys

    def updated(self, changes: Mapping[str, Any]) -> Self:
        keys, judge = self.as_dict(), changes.get("judge")
        if isinstance(judge, Mapping):
            changes = {**changes, "judge": keys["judge"] | dict(judge)}
        source = changes.get("source")
        if self.source and isinstance(source, Mapping) and "url" not in source:
            changes = {**changes, "source": self.source.model_dump() | dict(source)}
        config = self.parse(keys | dict(changes))
        if isinstance(judge, Mapping):
            config.judge.refuse_leftovers(self.judge, judge)
        return config

    def anchored(self, folder: Path) -> Self:
        """A copy with relative paths resolved against `folder`, since runs start in other folders."""
        source, publish = self.source and self.source.anchored(folder), self.publish and self.publish.anchored(folder)
        return super().anchored(folder).model_copy(update={"source": source, "publish": publish})


def checked_name(name: object, key: str = "endpoint_name") -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > LONGEST_NAME:
        raise ConfigError(f"{key} must be text of 1 to {LONGEST_NAME} characters, not {name!r:.60}.")
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in name):
        raise ConfigError(f"{key} {name!r} holds a NUL or a broken character.")
    return name
