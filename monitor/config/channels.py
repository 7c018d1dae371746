"""The settings of a notification channel."""

import re
from dataclasses import dataclass
from functools import cache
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

from monitor.common import secrets
from monitor.config.base import Section, Text, one_or_many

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


@dataclass(frozen=True)
class Key:
    """Marks a field of `Channel` as the key that names a kind of channel, or as an option of one kind."""

    option_of: str | None = None
    secret: bool = True  # masked wherever the configuration is shown
    opens_incidents: bool = False  # the receiver keeps an incident open until it is sent the recovery


class Channel(Section):
    webhook: Annotated[HttpUrl | None, Key()] = None
    secret: Annotated[Text | None, Key("webhook")] = None  # signs the webhook
    slack: Annotated[HttpUrl | None, Key()] = None
    pagerduty: Annotated[Text | None, Key(opens_incidents=True)] = None  # the routing key
    url: Annotated[HttpUrl, Key("pagerduty", secret=False)] = "https://events.pagerduty.com/v2/enqueue"
    severity: Annotated[Literal["critical", "error", "warning", "info"], Key("pagerduty", secret=False)] = "error"
    email: Annotated[list[Address], BeforeValidator(one_or_many), Field(max_length=100), Key(secret=False)] = []
    smtp: Annotated[Text, Key("email", secret=False)] = "${MONITOR_SMTP_URL}"  # only its password is masked
    sender: Annotated[Address | None, Key("email", secret=False)] = None
    apprise: Annotated[Text | None, Key()] = None
    rationales: bool = False

    @classmethod
    @cache
    def _keys(cls) -> dict[str, Key]:
        return {name: key for name, field in cls.model_fields.items() for key in field.metadata if isinstance(key, Key)}

    @classmethod
    def _kinds(cls) -> list[str]:
        return [name for name, key in cls._keys().items() if not key.option_of]

    @classmethod
    def secret_keys(cls) -> list[str]:
        """The keys whose values are masked for display, with that of the heartbeat URL."""
        return ["heartbeat", *(name for name, key in cls._keys().items() if key.secret)]

    @property
    def kind(self) -> str:
        return next(kind for kind in self._kinds() if getattr(self, kind))

    @property
    def opens_incidents(self) -> bool:
        return self._keys()[self.kind].opens_incidents

    @property
    def destination(self) -> str:
        """An id that two channels share if they reach the same people, whatever their options. It may be a secret."""
        return f"{self.kind} {getattr(self, self.kind)}"

    @field_validator("smtp")
    @classmethod
    def _is_an_smtp_url(cls, url: str) -> str:
        if not url.startswith(("smtp://", "smtps://", "${")):
            raise ValueError("expected a URL such as smtp://user:${PASSWORD}@host:587")
        return url

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if sum(bool(getattr(self, kind)) for kind in self._kinds()) != 1:
            raise ValueError(f"a channel has exactly one of {', '.join(self._kinds())}")
        for name, key in self._keys().items():
            if name in self.model_fields_set and key.option_of not in (None, self.kind):
                raise ValueError(f"{name} applies to {key.option_of}, and not to {self.kind}")
        return self

    @model_serializer(mode="wrap")
    def _own_keys_only(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        kind = self.kind
        own = (kind, *(name for name, key in self._keys().items() if key.option_of == kind), "rationales")
        return {key: value for key, value in dump(self).items() if key in own and value}


Channels = Annotated[list[Channel], BeforeValidator(one_or_many)]
