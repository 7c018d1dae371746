"""The one interface through which a language model is called."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, Protocol

from pydantic import BaseModel

from monitor.judges.form import Form

CacheTime = Literal["5m", "1h"]


@dataclass(frozen=True, slots=True)
class Request:
    form: Form | None  # None asks for plain text
    text: str
    max_tokens: int
    cache: CacheTime | None = None  # how long the service keeps the form for later calls


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int  # cached ones included
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_time: CacheTime = "5m"  # of the tokens written

    def __post_init__(self) -> None:
        if min(self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens) < 0:
            raise ValueError("a negative count would pay money back into the budget")


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    stop: Literal["finished", "out_of_tokens", "out_of_context", "refused", "broken"]
    detail: str  # the provider's own words for why it stopped
    usage: Usage | None


class Fault(Enum):
    RATE_LIMITED = auto()
    UNAVAILABLE = auto()
    REJECTED = auto()  # the trace may be at fault, or a setting
    TOO_LONG = auto()
    TOO_COMPLEX = auto()  # the schema
    FILTERED = auto()  # the service will not pass this text to the model
    NO_CREDENTIALS = auto()
    SETUP = auto()
    BILLING = auto()


class CallError(Exception):
    """The message is a clause that is safe to show, as in "HTTP 529: Overloaded"."""

    def __init__(
        self, fault: Fault, message: str, *, status: int = 0, retry_after: float = 0.0, maybe_billed: bool = False
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.status = status
        self.retry_after = retry_after
        self.maybe_billed = maybe_billed

    @property
    def asks_to_wait(self) -> bool:
        return self.fault is Fault.RATE_LIMITED or self.retry_after > 0


class Rejections(BaseModel, defer_build=True):
    """What a service has turned down, so that it is not sent again."""

    options: set[str] = set()
    verdicts_too_many: int | None = None  # for one schema

    def add(self, other: "Rejections") -> None:
        self.options |= other.options
        self.verdicts_too_many = min(filter(None, (self.verdicts_too_many, other.verdicts_too_many)), default=None)


class Provider(Protocol):
    @property
    def thinks(self) -> bool:
        """Whether the model may spend output tokens before it answers."""

    async def complete(self, request: Request) -> Reply:
        """One attempt. Every failure is a CallError."""

    async def answers_for_free(self) -> bool:
        """Whether the service has just shown that it is there, without a call to the model."""

    async def close(self) -> None: ...
