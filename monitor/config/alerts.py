"""Alert rules, and the ready-made ones in sql/alerts, whose headers give their defaults."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from monitor.config.base import Duration, Number, Section, Text, one_or_many, unknown
from monitor.config.channels import Channel, Channels, HttpUrl
from monitor.metrics import metric_of

OWN = "monitor/"  # the prefix of the names of alerts on the monitor's own failures
MOST_RULES = 100
NULL_TESTS = ("is null", "is not null")
_SPELLINGS = {"=": "==", "<>": "!="}


class Rule(Section):
    name: Annotated[Text, Field(max_length=200)]
    notify: Channels = []
    renotify: Duration | None = None
    notify_recovery: bool = True
    message: Annotated[Text, Field(max_length=2000)] | None = None

    @field_validator("name")
    @classmethod
    def _is_free_to_use(cls, name: str) -> str:
        if name.startswith(OWN):
            raise ValueError(f"names that begin with {OWN!r} are kept for the monitor's own failures")
        if not name.isprintable():
            raise ValueError("a name is one line of text")
        return name


class QualityRule(Rule):
    metric: Text
    max_fail_rate: Annotated[Number, Field(ge=0)]
    by: Text | None = None

    @property
    def counts_refusals(self) -> bool:
        return metric_of(self.metric.lower()).refusal_fails

    @property
    def condition(self) -> str:
        how_often = f"more than {self.max_fail_rate * 100:g}%" if self.max_fail_rate else "at all"
        return f"{self.metric} fails {how_often}" + (f", by {self.by}" if self.by else "")

    @model_validator(mode="before")
    @classmethod
    def _named_after_its_metric(cls, keys: Any) -> Any:
        return {"name": keys.get("metric", "quality"), **keys} if isinstance(keys, Mapping) else keys

    @field_validator("max_fail_rate")
    @classmethod
    def _is_a_share(cls, rate: float) -> float:
        if rate >= 1:
            raise ValueError("expected a share below 1, such as 0.05 for 5%")
        return rate


class SqlRule(Rule):
    sql: Text  # a query, or the name of a ready-made one
    column: Text | None = None
    op: Literal[">", ">=", "<", "<=", "==", "!=", "is null", "is not null"] = ">"
    threshold: Number | None = None
    on_empty: Literal["NO_DATA", "OK", "TRIGGERED", "ERROR"] = "NO_DATA"
    window: Duration = "1h"

    @property
    def query(self) -> str:
        return ready_made_sql().get(self.sql, self.sql)

    @property
    def comparison(self) -> str:
        return self.op if self.threshold is None else f"{self.op} {self.threshold:.10g}"

    @property
    def condition(self) -> str:
        return f"{self.column or (self.sql if self.sql in ready_made_sql() else 'value')} {self.comparison}"

    @model_validator(mode="before")
    @classmethod
    def _filled_in_if_ready_made(cls, keys: Any) -> Any:
        if not isinstance(keys, Mapping) or not keys.keys() <= cls.model_fields.keys():
            return keys
        if "sql" not in keys and keys.get("name") not in list(ready_made_sql()):
            raise ValueError(
                f"a rule needs sql, or metric and max_fail_rate, or a ready-made name: {', '.join(ready_made_sql())}"
            )
        word = str(keys.get("sql", keys.get("name"))).strip()
        if not re.fullmatch(r"[\w.-]+", word):
            return keys
        if word not in ready_made_sql():
            raise ValueError(unknown("ready-made rule", word, ready_made_sql()))
        return {"name": word, "sql": word, **defaults_of(word), **keys}

    @field_validator("op", mode="before")
    @classmethod
    def _as_sql_spells_it(cls, op: Any) -> Any:
        words = " ".join(str(op).lower().replace("_", " ").split())
        return _SPELLINGS.get(words, words)

    @field_validator("on_empty", mode="before")
    @classmethod
    def _in_any_case(cls, state: Any) -> Any:
        return str(state).upper()

    @model_validator(mode="after")
    def _has_a_threshold_if_it_compares(self) -> Self:
        if (self.op in NULL_TESTS) != (self.threshold is None):
            raise ValueError(f"op {self.op!r} {'takes no' if self.op in NULL_TESTS else 'needs a'} threshold")
        return self


def _rule(keys: Any) -> Any:
    if isinstance(keys, Rule):
        return keys
    keys = {"sql": keys} if isinstance(keys, str) else keys
    if not isinstance(keys, Mapping):
        raise ValueError("expected a mapping of keys to values, or the name of a ready-made rule")
    return (QualityRule if keys.keys() & {"metric", "max_fail_rate"} else SqlRule).model_validate(keys)


AlertRule = QualityRule | SqlRule


class Alerting(Section):
    """The keys of a monitor that concern alerts."""

    alerts: Annotated[
        list[Annotated[AlertRule, BeforeValidator(_rule)]], BeforeValidator(one_or_many), Field(max_length=MOST_RULES)
    ] = []
    notify: Channels = []
    heartbeat: HttpUrl | None = None

    @property
    def channels(self) -> list[Channel]:
        return [*self.notify, *(channel for rule in self.alerts for channel in rule.notify)]

    def channels_of(self, rule: Rule | None) -> list[Channel]:
        """The channels to notify of this rule or, given None, of the monitor's own failures."""
        chosen = (rule.notify or self.notify) if rule else (self.notify or self.channels)
        return list({channel.destination: channel for channel in chosen}.values())

    @field_validator("alerts")
    @classmethod
    def _names_are_unique(cls, rules: list[AlertRule]) -> list[AlertRule]:
        for name, count in Counter(rule.name for rule in rules).items():
            if count > 1:
                raise ValueError(f"{count} rules are named {name!r}; give each a name of its own")
        return rules


@cache
def ready_made_sql() -> dict[str, str]:
    files = sorted((resources.files("monitor") / "sql" / "alerts").iterdir(), key=lambda file: file.name)
    return {f.name.removesuffix(".sql"): f.read_text(encoding="utf-8") for f in files if f.name.endswith(".sql")}


def defaults_of(name: str) -> dict[str, str]:
    return dict(re.findall(r"^-- (op|threshold|window): (.+)$", ready_made_sql()[name], re.MULTILINE))
