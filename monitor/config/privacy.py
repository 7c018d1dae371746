"""What `redact` names: kinds of personal data, and patterns of the user's own."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Discriminator, Field, Tag

from monitor.config.base import Section, one_or_many, unknown
from monitor.privacy.personal_data import ALL, KINDS

MOST_ENTRIES = 100


def _checked_kind(kind: str) -> str:
    if kind not in (*KINDS, ALL):
        hint = "" if kind.isidentifier() else " A pattern of your own is written {pattern: ...}."
        raise ValueError(unknown("kind", kind, [*KINDS, ALL]) + hint)
    return kind


def _checked_pattern(pattern: str) -> str:
    from monitor.privacy.personal_data import compiled

    if compiled(pattern).fullmatch(b""):
        raise ValueError("the pattern also matches an empty text; use + in place of * or ?")
    return pattern


def _entries(value: Any) -> Any:
    if isinstance(value, str):
        return [kind.strip() for kind in value.split(",")]
    return ([ALL] if value else []) if isinstance(value, bool) else one_or_many(value)


class CustomPattern(Section):
    pattern: Annotated[str, Field(min_length=1, max_length=10_000), AfterValidator(_checked_pattern)]
    name: Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")] = "redacted"


_Entry = Annotated[
    Annotated[str, AfterValidator(_checked_kind), Tag("kind")] | Annotated[CustomPattern, Tag("custom")],
    Discriminator(lambda entry: "kind" if isinstance(entry, str) else "custom"),
]
Redact = Annotated[list[_Entry], BeforeValidator(_entries), Field(max_length=MOST_ENTRIES)]
