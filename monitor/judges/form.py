"""The form that a model fills in: its instructions, its schema, and how to read it back."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import orjson

from monitor.judges.rubrics import INSTRUCTIONS, RUBRICS
from monitor.judges.verdicts import Check

CHUNK_RELEVANCE = Check("chunk_relevance")
# Each new schema is compiled under a rate limit and has a prompt cache of its own, so chunk counts are rounded up.
CHUNK_SLOTS = (3, 5, 10, 15, 20)
MOST_CHECKS = 64

_VERDICT = {
    "type": "object",
    "properties": {"rationale": {"type": "string"}, "rating": {"type": "string", "enum": ["yes", "no"]}},
    "required": ["rationale", "rating"],
    "additionalProperties": False,
}


class InvalidReplyError(Exception):
    """The message completes "The judge's reply ..."."""


@dataclass(frozen=True, slots=True)
class Answer:
    passes: bool
    rationale: str


@dataclass(frozen=True, eq=False)
class Form:
    instructions: str
    schema: dict[str, Any]
    fields: dict[Check, list[str]]  # one for a check, but one a slot for chunk_relevance
    size: int  # of the instructions and the schema, in bytes

    @property
    def verdict_count(self) -> int:
        return len(self.schema["required"])

    def read(self, text: str) -> dict[Check, list[Answer]]:
        try:
            filled = orjson.loads(text)
        except orjson.JSONDecodeError:
            raise InvalidReplyError("was not JSON") from None
        if not isinstance(filled, dict) or filled.keys() != self.schema["properties"].keys():
            raise InvalidReplyError("did not hold exactly the verdicts asked for")
        return {check: [_answer(filled[name]) for name in names] for check, names in self.fields.items()}


def form_for(checks: list[Check], chunk_count: int) -> Form:
    slots = next(size for size in CHUNK_SLOTS if size >= chunk_count) if CHUNK_RELEVANCE in checks else 0
    return _form(tuple(sorted(checks, key=lambda check: (check.name is not None, check.key))), slots)


@lru_cache(maxsize=1024)
def _form(checks: tuple[Check, ...], chunk_slots: int) -> Form:
    sections = [INSTRUCTIONS]
    sections += [f"## {metric}\n{RUBRICS[metric]}" for metric in dict.fromkeys(check.metric for check in checks)]
    fields = {check: [check.metric] for check in checks if check.name is None}
    if chunk_slots:
        fields[CHUNK_RELEVANCE] = [f"chunk_{number}" for number in range(1, chunk_slots + 1)]
    # Guidelines go by number: a name can be any text, and one that was shown could change a verdict unversioned.
    for number, check in enumerate((check for check in checks if check.name is not None), 1):
        fields[check] = [f"guideline_{number}"]
        sections.append("\n- ".join([f"### guideline_{number}", *check.sentences]))
    names = [name for group in fields.values() for name in group]
    schema = {
        "type": "object",
        "properties": {name: {"$ref": "#/$defs/verdict"} for name in names},
        "required": names,
        "additionalProperties": False,
        "$defs": {"verdict": _VERDICT},
    }
    instructions = "\n\n".join(sections).encode(errors="replace")
    return Form(instructions.decode(), schema, fields, len(instructions) + len(orjson.dumps(schema)))


def _answer(verdict: object) -> Answer:
    match verdict:
        case {"rationale": str(rationale), "rating": str(rating)} if rating.strip().lower() in ("yes", "no"):
            return Answer(rating.strip().lower() == "yes", rationale.strip())
    raise InvalidReplyError('held a verdict that was not a rationale with a rating of "yes" or "no"')
