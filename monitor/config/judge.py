"""Which model judges, and what it is asked."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from monitor.config.base import Number, Section, Text, one_or_many, unknown

GUIDELINES = "guideline_adherence"
BUILT_IN_METRICS = (GUIDELINES, "groundedness", "safety", "relevance_to_query", "chunk_relevance")
LOCAL_MODEL = "local"
MOST_GUIDELINES = 200


class Price(Section):
    """US dollars per million tokens."""

    input: Annotated[Number, Field(ge=0)]
    output: Annotated[Number, Field(ge=0)]


class JudgeConfig(Section):
    model: Text = "claude-haiku-5-5"
    base_url: Text | None = None
    concurrency: Annotated[int, Field(ge=1, le=1000, strict=True)] = 32
    batch: bool | Literal["auto"] = "auto"
    daily_budget_usd: Annotated[Number, Field(ge=0)] | None = 25.0
    price: Price | None = None

    @field_validator("model")
    @classmethod
    def _known_family(cls, model: str) -> str:
        if model != LOCAL_MODEL and not model.startswith("claude-"):
            raise ValueError(f"{model!r} is neither 'local' nor a Claude model such as 'claude-haiku-5-5'")
        return model

    @field_validator("batch", mode="before")
    @classmethod
    def _one_of_three(cls, batch: Any) -> Any:
        if isinstance(batch, bool) or batch == "auto":
            return batch
        raise ValueError(f"expected true, false or auto, not {batch!r:.40}")


class Questions(Section):
    """The metrics to rate."""

    metrics: Annotated[list[str], BeforeValidator(one_or_many)] = []
    global_guidelines: Annotated[
        dict[str, Annotated[list[Text], BeforeValidator(one_or_many), Field(min_length=1)]],
        Field(max_length=MOST_GUIDELINES),
    ] = {}

    @field_validator("global_guidelines", mode="before")
    @classmethod
    def _names_fit_a_column(cls, guidelines: Any) -> Any:
        if guidelines is None:
            return {}
        if not isinstance(guidelines, Mapping):
            raise ValueError("expected a name for each list of sentences, as in {'english': ['Reply in English']}")
        seen = set()
        for name in map(str, guidelines):
            if not name.strip() or len(name) > 100 or not name.isprintable():
                raise ValueError(f"the name {name!r} must be 1 to 100 printable characters")
            if name.strip().lower() in seen:
                raise ValueError(f"two names differ only in case ({name!r}), so they would share a column")
            seen.add(name.strip().lower())
        return guidelines

    @model_validator(mode="after")
    def _metrics_are_known(self) -> Self:
        for metric in self.metrics:
            if metric not in BUILT_IN_METRICS:
                raise ValueError(f"metrics: {unknown('metric', metric, BUILT_IN_METRICS)}")
        if GUIDELINES in self.metrics and not self.global_guidelines:
            raise ValueError(f"the metric {GUIDELINES} needs at least one entry in global_guidelines")
        return self
