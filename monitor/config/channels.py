"""Where notices go."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    field_validator,
    model_serializer,
    model_validator,
)

from monitor import secrets
from monitor.config.base import Section, Text, one_or_many

# Each kind of channel, with the keys that belong to it.
_OPTIONS = {
    "webhook": ("secret",),
    "slack": (),
    "pagerduty": ("url", "severity"),
    "email": ("smtp", "sender"),
    "apprise": (),
}
_ADDRESS = re.compile(r"[A-Za-z0-9.!#$%&'*+/=?^_`{|}~-]+@[A-Za-z0-9.-]+")


def _http_url(url: str) -> str:
    if not (re.fullmatch(r"https?://[^\s/]\S*", url, re.IGNORECASE) or secrets.REFERENCE.match(url)):
        raise ValueError("expected an http(s) URL, or ${NAME} to read one from the environment")
    return url


def _address(address: str) -> str:
    if not (_ADDRESS.fullmatch(address) or secrets.REFERENCE.fullmatch(address)):
        raise ValueError(f"{address!r:.80} is not one address such as oncall@example.com")
    return address


HttpUrl = Annotated[str, AfterValidator(_http_url)]
Address = Annotated[str, AfterValidator(_address)]


class Channel(Section):
    webhook: HttpUrl | None = None
    secret: Text | None = None  # signs the webhook
    slack: HttpUrl | None = None
    pagerduty: Text | None = None  # the routing key
    url: HttpUrl = "https://events.pagerduty.com/v2/enqueue"
    severity: Literal["critical", "error", "warning", "info"] = "error"
    email: Annotated[list[Address], BeforeValidator(one_or_many), Field(max_length=100)] = []
    smtp: Text = "${MONITOR_SMTP_URL}"
    sender: Address | None = None
    apprise: Text | None = None
    rationales: bool = False

    @property
    def kind(self) -> str:
        return next(kind for kind in _OPTIONS if getattr(self, kind))

    @property
    def destination(self) -> str:
        """The same for two channels that reach the same people, whatever their options. It may be a secret."""
        return f"{self.kind} {getattr(self, self.kind)}"

    @field_validator("smtp")
    @classmethod
    def _is_an_smtp_url(cls, url: str) -> str:
        if not url.startswith(("smtp://", "smtps://", "${")):
            raise ValueError("expected a URL such as smtp://user:${PASSWORD}@host:587")
        return url

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in _OPTIONS) != 1:
            raise ValueError(f"a channel has exactly one of {', '.join(_OPTIONS)}")
        for kind, options in _OPTIONS.items():
            if kind != self.kind and (stray := self.model_fields_set.intersection(options)):
                raise ValueError(f"{min(stray)} applies to {kind}, and not to {self.kind}")
        return self

    @model_serializer(mode="wrap")
    def _own_keys_only(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        own = (self.kind, *_OPTIONS[self.kind], "rationales")
        return {key: value for key, value in dump(self).items() if key in own and value}


Channels = Annotated[list[Channel], BeforeValidator(one_or_many)]
