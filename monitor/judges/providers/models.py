"""What a model accepts and how it behaves, as far as its name tells."""

import re

_BEFORE_EFFORT = re.compile(r"claude-(3|haiku-4|sonnet-4-5|(opus|sonnet)-4(@|-([01]|\d{8})\b))")
_THINKS_UNASKED = re.compile(r"claude-(?!3\b|[a-z]+-4\b)")
_CAN_STOP_THINKING = re.compile(r"claude-haiku-5-5\b")
_OPENAI_REASONS = re.compile(r"\bgpt-([5-9]|oss)|/o\d")
_GEMINI_THINKS = re.compile(r"\bgemini-(2\.5|[3-9]|flash|pro)(?!.*lite)")
_NEVER_SELF_HOSTED = re.compile(
    r"gpt-(?!oss)|o\d|claude|gemini|grok|deepseek-(chat|reasoner)|(mi|mini|magi|code|dev)stral[a-z0-9-]*-latest",
    re.IGNORECASE,
)


def takes_effort(model: str) -> bool:
    if model.startswith("openai/"):
        return bool(_OPENAI_REASONS.search(model) or _GEMINI_THINKS.search(model))
    return not _BEFORE_EFFORT.search(model)


def can_stop_thinking(model: str) -> bool:
    return bool(_CAN_STOP_THINKING.search(model)) and not model.startswith("openai/")


def thinks_by_default(model: str) -> bool:
    return bool(_THINKS_UNASKED.search(model) or _OPENAI_REASONS.search(model))


def usually_thinks(model: str) -> bool:
    """Even when it is asked not to."""
    return (thinks_by_default(model) and not can_stop_thinking(model)) or bool(_GEMINI_THINKS.search(model))


def is_only_sold(name: str) -> bool:
    """Whether a server that offers this model must be a gateway to a paid service."""
    return bool(_NEVER_SELF_HOSTED.match(name))
