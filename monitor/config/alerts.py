"""Alert rules and the channels that they notify."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import BeforeValidator, field_validator

from monitor.config.base import Number, Section, Text, one_or_many


class Channel(Section):
    webhook: Text

    @field_validator("webhook")
    @classmethod
    def _is_a_url(cls, url: str) -> str:
        if not url.startswith(("http://", "https://", "${")):
            raise ValueError("expected an http(s) URL, or ${NAME} to read one from the environment")
        return url


Channels = Annotated[list[Channel], BeforeValidator(one_or_many)]


class AlertRule(Section):
    name: Text
    sql: Text
    op: Literal[">", ">=", "<", "<=", "==", "!="] = ">"
    threshold: Number
    notify: Channels = []


class Alerting(Section):
    """The keys of a monitor that concern alerts."""

    alerts: Annotated[list[AlertRule], BeforeValidator(one_or_many)] = []
    notify: Channels = []

    @field_validator("alerts")
    @classmethod
    def _names_are_unique(cls, rules: list[AlertRule]) -> list[AlertRule]:
        for name, count in Counter(rule.name for rule in rules).items():
            if count > 1:
                raise ValueError(f"{count} rules are named {name!r}")
        return rules
