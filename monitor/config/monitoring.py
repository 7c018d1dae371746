"""A monitor's whole configuration."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator

from monitor.config.alerts import AlertRule, Channels
from monitor.config.base import Number, one_or_many
from monitor.config.judge import JudgeConfig, Questions
from monitor.config.schedule import checked_schedule
from monitor.config.source import SourceConfig
from monitor.errors import ConfigError

LONGEST_NAME = 256


class MonitorConfig(Questions):
    source: SourceConfig | None = None
    sample: Annotated[Number, Field(ge=0, le=1)] = 0.1
    sampling: Literal["uniform"] = "uniform"
    paused: bool = False
    lookback_days: Annotated[Number, Field(gt=0, le=36500)] = 30
    schedule: Annotated[str, AfterValidator(checked_schedule)] = "15m"
    judge: JudgeConfig = Field(default_factory=JudgeConfig)
    alerts: Annotated[list[AlertRule], BeforeValidator(one_or_many)] = []
    notify: Channels = []

    @field_validator("source", mode="before")
    @classmethod
    def _a_location_is_enough(cls, source: Any) -> Any:
        return source if source is None or isinstance(source, Mapping | SourceConfig) else {"url": source}

    @field_validator("paused", mode="before")
    @classmethod
    def _paused_as_a_word(cls, paused: Any) -> Any:
        return {"PAUSED": True, "UNPAUSED": False}.get(paused.upper(), paused) if isinstance(paused, str) else paused

    @field_validator("alerts")
    @classmethod
    def _names_are_unique(cls, rules: list[AlertRule]) -> list[AlertRule]:
        for name, count in Counter(rule.name for rule in rules).items():
            if count > 1:
                raise ValueError(f"{count} rules are named {name!r}")
        return rules

    def as_dict(self) -> dict[str, Any]:
        """Every key, defaults included, so that a saved monitor never changes with a later default."""
        keys = self.model_dump(mode="json")
        if self.source:
            given = self.source.model_dump(mode="json", exclude_defaults=True)
            keys["source"] = given if len(given) > 1 else self.source.url
        return keys

    def updated(self, changes: Mapping[str, Any]) -> Self:
        keys = self.as_dict()
        if isinstance(changes.get("judge"), Mapping):
            changes = {**changes, "judge": keys["judge"] | dict(changes["judge"])}
        source = changes.get("source")
        if self.source and isinstance(source, Mapping) and "url" not in source:
            changes = {**changes, "source": self.source.model_dump() | dict(source)}
        return self.parse(keys | dict(changes))

    def anchored(self, folder: Path) -> Self:
        """With relative paths resolved against `folder`, since runs start in other folders."""
        return self.model_copy(update={"source": self.source and self.source.anchored(folder)})


def checked_name(name: object) -> str:
    if not isinstance(name, str) or not name.strip() or len(name) > LONGEST_NAME:
        raise ConfigError(f"endpoint_name must be text of 1 to {LONGEST_NAME} characters, not {name!r:.60}.")
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in name):
        raise ConfigError(f"endpoint_name {name!r} holds a NUL or a broken character.")
    return name
