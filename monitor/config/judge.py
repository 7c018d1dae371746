"""Which model judges, and what it is asked."""

import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from monitor.common import secrets
from monitor.config.base import Duration, Number, Section, Text, one_or_many, unknown
from monitor.config.source import with_home
from monitor.errors import ConfigError
from monitor.metrics import GUIDELINES, METRICS

MOST_GUIDELINES = 200
MOST_CUSTOM_METRICS = 50

_CLOUD_NAME = r"^[a-z0-9][a-z0-9.:-]*$"
_METRIC_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,49}")  # it names columns and files
_TAKEN_NAMES = ("overall_assessment", "workflow")


class ModelProvider(NamedTuple):
    """A service that language models are called through."""

    client: str  # the import path of its `monitor.judges.llm.providers.Provider`
    url: str
    url_variable: str
    key_variables: tuple[str, ...]
    module: str  # what the extra of the provider's name installs
    credentials: str  # what to check when they are refused
    region_variables: tuple[str, ...] = ()
    takes_batches: bool = False


# The list of judges. Classes are named by import path, so that checking a configuration loads no SDK or model.
# A `judge.model` is a key of JUDGES, a Claude model's name, or "<provider>/<model>".
JUDGES = {"local": "monitor.judges.local.judge:LocalJudge"}
_CLAUDE = "monitor.judges.llm.providers.claude:Claude"
PROVIDERS = {
    "anthropic": ModelProvider(
        _CLAUDE,
        "https://api.anthropic.com",
        "ANTHROPIC_BASE_URL",
        ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
        "anthropic",
        "ANTHROPIC_API_KEY",
        takes_batches=True,
    ),
    "bedrock": ModelProvider(
        _CLAUDE,
        "https://bedrock-runtime.{region}.amazonaws.com",
        "ANTHROPIC_BEDROCK_BASE_URL",
        ("AWS_BEARER_TOKEN_BEDROCK",),
        "boto3",
        "the AWS credentials, judge.region",
        ("AWS_REGION", "AWS_DEFAULT_REGION"),
    ),
    "vertex": ModelProvider(
        _CLAUDE,
        "https://{region}-aiplatform.googleapis.com/v1",
        "ANTHROPIC_VERTEX_BASE_URL",
        (),
        "google.auth",
        "the Google credentials, judge.project, judge.region",
        ("CLOUD_ML_REGION",),
    ),
    "openai": ModelProvider(
        "monitor.judges.llm.providers.openai_chat:OpenAIChat",
        "https://api.openai.com/v1",
        "OPENAI_BASE_URL",
        ("OPENAI_API_KEY",),
        "openai",
        "OPENAI_API_KEY",
    ),
}


def _not_written_out(key: str) -> str:
    if not secrets.REFERENCE.fullmatch(key):
        raise ValueError("name the environment variable that holds the key, as in ${MY_KEY}")
    return key


KeyReference = Annotated[Text, AfterValidator(_not_written_out)]


class Price(Section):
    """US dollars per million tokens."""

    input: Annotated[Number, Field(ge=0)]
    output: Annotated[Number, Field(ge=0)]


class JudgeConfig(Section):
    model: Text = "claude-haiku-5-5"
    base_url: Text | None = None
    api_key: KeyReference | None = None
    region: Annotated[str, Field(pattern=_CLOUD_NAME)] | None = None
    project: Annotated[str, Field(pattern=_CLOUD_NAME)] | None = None
    context_tokens: Annotated[int, Field(ge=4096, strict=True)] | None = None
    concurrency: Annotated[int, Field(ge=1, le=1000, strict=True)] = 32
    batch: bool | Literal["auto"] = "auto"
    daily_budget_usd: Annotated[Number, Field(ge=0)] | None = 25.0
    price: Price | None = None

    @property
    def provider(self) -> str:
        """A key of PROVIDERS, or of JUDGES."""
        return "anthropic" if self.model.startswith("claude-") else self.model.partition("/")[0]

    @property
    def model_id(self) -> str:
        """The provider's own name for the model."""
        return self.model.removeprefix(f"{self.provider}/")

    def refuse_leftovers(self, earlier: Self, named: Collection[str]) -> None:
        """An update must not send one provider's key to another's address, or budget a model at another's price."""
        if self.model in (earlier.model, *JUDGES):
            return
        tied = ("price",) if self.provider == earlier.provider else ("base_url", "api_key", "price")
        if left := [f"judge.{key}" for key in tied if getattr(self, key) and key not in named]:
            raise ConfigError(
                f"The monitor has {' and '.join(left)} from before, which may not fit {self.model}. "
                "With the new model, give each again, or set it to null."
            )

    @field_validator("model")
    @classmethod
    def _known_family(cls, model: str) -> str:
        prefixes = [f"{name}/" for name in PROVIDERS if name != "anthropic"]
        if not (
            model in JUDGES or (re.fullmatch(rf"(claude-|{'|'.join(prefixes)})\S+", model) and model.isprintable())
        ):
            raise ValueError(
                f"{model!r} is not {', '.join(map(repr, JUDGES))}, a Claude model such as 'claude-haiku-5-5', "
                f"or a name after {', '.join(map(repr, prefixes[:-1]))} or {prefixes[-1]!r}"
            )
        return model

    @field_validator("batch", mode="before")
    @classmethod
    def _one_of_three(cls, batch: Any) -> Any:
        if isinstance(batch, bool) or batch == "auto":
            return batch
        raise ValueError(f"expected true, false or auto, not {batch!r:.40}")

    @model_validator(mode="after")
    def _batches_exist(self) -> Self:
        if self.batch is True and self.provider in PROVIDERS and not PROVIDERS[self.provider].takes_batches:
            raise ValueError(f"{self.model} cannot judge by batch; set batch to auto or false")
        return self


class CustomMetric(Section):
    """A user's metric: a question for the judge, or a Python function. The later keys concern a function."""

    question: Annotated[str, Field(min_length=1, max_length=10_000)] | None = None
    function: Annotated[str, Field(max_length=250)] | None = None
    folder: Text | None = None  # searched first for the function's module
    threshold: Annotated[Number, Field(ge=0, le=1)] = 0.5  # the lowest score that passes
    timeout: Duration = "10s"
    processes: Annotated[int, Field(ge=1, le=64, strict=True)] = 4

    @field_validator("function", mode="before")
    @classmethod
    def _is_an_import_path(cls, path: Any) -> Any:
        names = re.split("[.:]", path.strip()) if isinstance(path, str) else []
        if path is not None and (len(names) < 2 or path.count(":") > 1 or not all(map(str.isidentifier, names))):
            raise ValueError("expected an import path such as 'my_checks:cites_a_source'")
        if names[:1] == ["__main__"]:
            raise ValueError("a function runs in a process of its own, so it must be in a module other than __main__")
        if path and ".py:" in path:
            raise ValueError(f"name the module without .py, as in {path.replace('.py:', ':')!r}")
        return path

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if (self.question is None) == (self.function is None):
            raise ValueError("give either a question or a function")
        if self.question and (extra := self.model_dump(exclude_defaults=True, exclude={"question"})):
            raise ValueError(f"{next(iter(extra))} applies to a function, and not to a question")
        return self

    def anchored(self, folder: Path) -> Self:
        if self.folder:
            return self.model_copy(update={"folder": str(folder / with_home(self.folder))})
        module = re.split("[.:]", self.function or "")[0]
        beside = module and ((folder / f"{module}.py").is_file() or (folder / module).is_dir())
        return self.model_copy(update={"folder": str(folder)}) if beside else self


class Questions(Section):
    """The metrics to rate on live traffic."""

    has_references: ClassVar[bool] = False

    metrics: Annotated[list[str], BeforeValidator(one_or_many)] = []
    global_guidelines: Annotated[
        dict[str, Annotated[list[Text], BeforeValidator(one_or_many), Field(min_length=1)]],
        Field(max_length=MOST_GUIDELINES),
    ] = {}
    custom_metrics: Annotated[dict[str, CustomMetric], Field(max_length=MOST_CUSTOM_METRICS)] = {}

    @field_validator("global_guidelines", mode="before")
    @classmethod
    def _names_fit_a_column(cls, guidelines: Any) -> Any:
        if guidelines is None:
            return {}
        if not isinstance(guidelines, Mapping):
            raise ValueError("expected a name for each list of sentences, as in {'english': ['Reply in English']}")
        for name in map(str, guidelines):
            if not name.strip() or len(name) > 100 or not name.isprintable():
                raise ValueError(f"the name {name!r} must be 1 to 100 printable characters")
        _refuse_twins(map(str, guidelines))
        return guidelines

    @field_validator("custom_metrics", mode="before")
    @classmethod
    def _names_are_free(cls, metrics: Any) -> Any:
        if metrics is None:
            return {}
        if not (isinstance(metrics, Mapping) and all(isinstance(m, Mapping | CustomMetric) for m in metrics.values())):
            raise ValueError("expected a name for each metric, as in {'polite': {'question': 'Is the reply polite?'}}")
        for name in map(str, metrics):
            if not _METRIC_NAME.fullmatch(name):
                raise ValueError(f"the name {name!r} must be a letter and then up to 49 letters, digits, _ or -")
            if name.lower() in (*METRICS, *_TAKEN_NAMES):
                raise ValueError(f"the name {name!r} is built in; choose another")
        _refuse_twins(map(str, metrics))
        return metrics

    @model_validator(mode="after")
    def _metrics_are_known(self) -> Self:
        usable = [name for name, metric in METRICS.items() if self.has_references or not metric.evaluation_only]
        known = [*usable, *self.custom_metrics]
        for metric in self.metrics:
            if metric in METRICS and metric not in usable:
                raise ValueError(f"metrics: {metric} needs reference answers, so it works only in an evaluation")
            if metric not in known:
                raise ValueError(f"metrics: {unknown('metric', metric, known)}")
        if GUIDELINES in self.metrics and not self.global_guidelines:
            raise ValueError(f"the metric {GUIDELINES} needs at least one entry in global_guidelines")
        return self

    def anchored(self, folder: Path) -> Self:
        """A copy that records `folder` for each function whose module is there, since runs start in other folders."""
        metrics = {name: metric.anchored(folder) for name, metric in self.custom_metrics.items()}
        return self.model_copy(update={"custom_metrics": metrics})


class EvaluationQuestions(Questions):
    """The metrics to rate on a dataset, whose items may have reference answers."""

    has_references: ClassVar[bool] = True


def _refuse_twins(names: Iterable[str]) -> None:
    seen = set()
    for name in names:
        if name.strip().casefold() in seen:
            raise ValueError(f"two names differ only in case ({name!r}), so they would share a column")
        seen.add(name.strip().casefold())
