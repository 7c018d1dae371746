"""What all configuration models share: strict keys, and errors that read as one sentence."""

import difflib
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from monitor.common import clock
from monitor.errors import ConfigError

_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*(s|sec|second|m|min|minute|h|hr|hour|d|day)s?", re.IGNORECASE)
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_LONGEST_DURATION_SECONDS = 3650 * 86400


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is not one of `known`, and suggest the nearest."""
    choices = list(known)
    by_lower_case = {choice.lower(): choice for choice in choices}
    typed = str(name).lower()
    nearest = difflib.get_close_matches(typed, by_lower_case, n=1) or [c for c in by_lower_case if typed in c]
    hint = f"did you mean {by_lower_case[nearest[0]]!r}?" if nearest else f"choose from {', '.join(choices)}."
    return f"unknown {kind} {name!r}; {hint}"


def parse_duration(text: str) -> timedelta:
    match = _DURATION.fullmatch(text.strip())
    seconds = float(match[1]) * _UNIT_SECONDS[match[2][0].lower()] if match else 0
    if not 1 <= seconds <= _LONGEST_DURATION_SECONDS:
        raise ValueError(f"{text!r} is not a duration from 1s to 3650d, such as 30s, 15m, 2h or 1d")
    return timedelta(seconds=seconds)


def parse_moment(name: str, value: str | date) -> datetime:
    text = value.isoformat() if isinstance(value, date) else str(value).strip()
    try:
        moment = clock.now() - parse_duration(text) if text[-1:].islower() else datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        raise ConfigError(f"{name} must be an ISO date or time, or an age such as 7d, not {text!r:.60}.") from None


def _checked_duration(text: str) -> str:
    parse_duration(text)
    return text


def _not_a_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number, not true or false")
    return value


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


def one_or_many(value: Any) -> Any:
    """Let one item stand for a list of one, and nothing for an empty list."""
    if value is None:
        return []
    return [value] if isinstance(value, str | Mapping) else value


Duration = Annotated[str, AfterValidator(_checked_duration)]
Number = Annotated[float, BeforeValidator(_not_a_bool), Field(allow_inf_nan=False)]
Text = Annotated[str, Field(min_length=1), AfterValidator(_without_nul)]


class Section(BaseModel):
    """The base of every configuration model: it is frozen, and refuses an unknown key with a suggestion."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return data

    @classmethod
    def parse(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            # Not chained: pydantic's own message repeats the input, which may hold a secret.
            raise ConfigError(_describe(error)) from None


def _describe(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        where = ".".join(map(str, problem["loc"]))
        what = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "model_type":
            what = "expected a mapping of keys to values"
        elif problem["type"] == "string_type" and isinstance(problem["input"], dict | int | float):
            what = "expected text; in YAML, put it in quotes if it holds a colon or looks like a number, yes or no"
        problems.append(f"{where}: {what[0].lower()}{what[1:]}" if where else what)
    sentence = f"Invalid configuration: {'; '.join(problems)}"
    return sentence if sentence.endswith((".", "?")) else f"{sentence}."
