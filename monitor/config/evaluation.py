"""An evaluation's settings: the arguments of `evaluate`, and the keys of the file that `monitor eval` reads."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from monitor.common import secrets
from monitor.config.base import Duration, Number, Section, Text, one_or_many
from monitor.config.files import read_yaml
from monitor.config.judge import EvaluationQuestions, JudgeConfig, KeyReference, Price
from monitor.errors import ConfigError
from monitor.metrics import METRICS

RUN_NUMBER = re.compile(r"run-([0-9]{1,9})")
LONGEST_NAME = 100
_FILE_NAME = re.compile(r"[/\\]|\.(json|jsonl|ndjson|csv|tsv|parquet|gz|xlsx?|txt)$", re.IGNORECASE)
_IMPORT_PATH = re.compile(r"\w+(\.\w+)*[.:]\w+(\.\w+)*")


def names_a_file(data: str) -> bool:
    return bool(_FILE_NAME.search(data))


def checked_dataset_name(name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name := name.strip()) <= LONGEST_NAME or not name.isprintable():
        raise ConfigError(f"A dataset's name must be 1 to {LONGEST_NAME} printable characters, not {name!r:.60}.")
    if names_a_file(name) or RUN_NUMBER.fullmatch(name):
        raise ConfigError(f"{name!r} would be taken for a file or a run; give the dataset a name such as 'refunds'.")
    return name


class AppConfig(Section):
    """The app to evaluate: a function, or a Chat Completions server. The keys after `url` concern a server."""

    function: Callable[..., Any] | Text | None = None
    url: Text | None = None
    model: Text | None = None
    api_key: KeyReference | None = None
    system_prompt: Text | None = None

    @field_validator("function", mode="before")
    @classmethod
    def _can_be_called(cls, function: Any) -> Any:
        if isinstance(function, str) and ".py:" in function:
            raise ValueError("name the module without its folder and .py, as in 'my_app:answer'")
        if function is None or callable(function) or (isinstance(function, str) and _IMPORT_PATH.fullmatch(function)):
            return function
        raise ValueError("expected a function, an import path such as 'my_app:answer', or an http(s) URL")

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.url is None) == (self.function is None):
            raise ValueError("give either a function or a url")
        if self.url is None and (self.model or self.api_key or self.system_prompt):
            raise ValueError("model, api_key and system_prompt apply to a url, and not to a function")
        return self

    @property
    def name(self) -> str:
        """The app's name for display, without the parts of a URL that may hold a key."""
        if self.url:
            parts = urlsplit(self.url)
            address = parts._replace(netloc=parts.netloc.rpartition("@")[2], query="", fragment="").geturl()
            return f"{self.model} at {address}" if self.model else address
        function = self.function
        return function if isinstance(function, str) else getattr(function, "__name__", type(function).__name__)


class EvaluationConfig(EvaluationQuestions):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    data: Any = None
    app: AppConfig | None = None
    metrics: Annotated[list[str], BeforeValidator(one_or_many)] = sorted(m for m in METRICS if METRICS[m].scale)
    alias: Annotated[Text, Field(max_length=LONGEST_NAME)] | None = None
    experiment_id: Text | None = None
    judge: JudgeConfig = Field(default_factory=JudgeConfig)
    budget_usd: Annotated[Number, Field(ge=0)] | None = None
    output_dir: Path | None = None
    concurrency: Annotated[int, Field(ge=1, le=1000, strict=True)] = 8
    timeout: Duration = "5m"
    prices: dict[str, Price] = {}

    @field_validator("app", mode="before")
    @classmethod
    def _one_value_is_enough(cls, app: Any) -> Any:
        if app is None or isinstance(app, Mapping | AppConfig):
            return app
        return {"url" if isinstance(app, str) and ("://" in app or secrets.REFERENCE.match(app)) else "function": app}

    @field_validator("judge", mode="before")
    @classmethod
    def _a_model_is_enough(cls, judge: Any) -> Any:
        return {"model": judge} if isinstance(judge, str) else judge

    @field_validator("timeout", mode="before")
    @classmethod
    def _a_number_is_seconds(cls, timeout: Any) -> Any:
        return f"{timeout}s" if type(timeout) in (int, float) else timeout

    @field_validator("alias")
    @classmethod
    def _alias_is_no_number(cls, alias: str | None) -> str | None:
        if alias and (RUN_NUMBER.fullmatch(alias) or not alias.isprintable()):
            raise ValueError("it must be printable, and unlike run-7, which names a run by its number")
        return alias

    @model_validator(mode="after")
    def _has_data(self) -> Self:
        if self.data is None:
            raise ValueError("data is missing: name a dataset or a file")
        return self

    @property
    def spend_cap_usd(self) -> float | None:
        return self.judge.daily_budget_usd if self.budget_usd is None else self.budget_usd


def read_evaluation(path: Path) -> dict[str, Any]:
    """The file's keys, with its relative paths resolved against its own folder."""
    documents = read_yaml(path)
    if len(documents) != 1 or not isinstance(keys := documents[0], dict):
        raise ConfigError(f"{path} must hold one evaluation, with keys such as data, app and metrics.")
    for key in ("data", "output_dir"):
        if isinstance(value := keys.get(key), str) and (key == "output_dir" or names_a_file(value)):
            keys[key] = Path(os.path.normpath(path.parent / Path(value).expanduser()))
    return keys
