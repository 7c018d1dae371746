"""The interface through which a language model is called. `config.judge.PROVIDERS` lists the services that have it."""

import pkgutil
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal, Protocol

from monitor.config.judge import PROVIDERS, JudgeConfig
from monitor.errors import MonitorError
from monitor.judges.base import Rejections
from monitor.judges.halts import Halt
from monitor.judges.llm.prompt import CacheTime, Prompt


@dataclass(frozen=True, slots=True)
class BilledTokens:
    input_tokens: int  # cached ones included
    output_tokens: int
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cache_time: CacheTime = "5m"  # of the tokens written

    def __post_init__(self) -> None:
        if min(self.input_tokens, self.output_tokens, self.cache_read_tokens, self.cache_write_tokens) < 0:
            raise ValueError("a negative count would pay money back into the budget")


@dataclass(frozen=True, slots=True)
class Completion:
    text: str
    stop: Literal["finished", "out_of_tokens", "out_of_context", "refused", "broken"]
    detail: str  # the provider's own words for why it stopped
    usage: BilledTokens | None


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


class BatchError(MonitorError):
    """A call to the batch service failed. Unless `submit` raised it with `maybe_created`, nothing has changed."""

    def __init__(self, halt: Halt, *, status: int | None = None, maybe_created: bool = False) -> None:
        super().__init__(halt.detail, cause=halt.cause)
        self.halt = halt
        self.status = status
        self.maybe_created = maybe_created


class Provider(Protocol):
    @property
    def thinks(self) -> bool:
        """Whether the model may spend output tokens before it answers."""

    async def complete(self, prompt: Prompt) -> Completion:
        """One attempt. Every failure is a CallError."""

    async def answers_for_free(self) -> bool:
        """Whether the service has just shown that it is there, without a call to the model."""

    async def close(self) -> None: ...


def open_provider(config: JudgeConfig, rejections: Rejections) -> Provider:
    """Imports the provider's SDK, which is slow, only here."""
    provider: Provider = pkgutil.resolve_name(PROVIDERS[config.provider].client)(config, rejections)
    return provider
