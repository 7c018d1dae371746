"""Secrets are written as ${NAME}, read from the environment when used, and kept out of messages."""

import os
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from monitor.errors import ConfigError

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_URL_PASSWORD = re.compile(r"(://[^/\s:]*:)(?!\$\{)[^\s]+(?=@)")
_PASSWORD_REFERENCE = re.compile(r"(://[^/\s:]*:)(\$\{\w+\})(?=@)")
_URL_OPTION = re.compile(
    r"([?&][\w-]*(?:pass|pwd|secret|token|key|credential|sig|odbc_connect)[\w-]*=)(?!\$\{)[^&\s]+", re.I
)
MASK = "***"


def expand(text: str) -> str:
    if missing := unset_names(text):
        raise ConfigError(f"The environment variable {missing[0]} is not set.")
    return REFERENCE.sub(lambda match: os.environ[match[1]], text)


def expand_url(url: str) -> str:
    """The URL with each ${NAME} expanded. A password is quoted, so that it may hold any character."""
    return expand(_PASSWORD_REFERENCE.sub(lambda match: match[1] + quote(expand(match[2]), safe=""), url))


def unset_names(text: str) -> list[str]:
    return [name for name in REFERENCE.findall(text) if not os.environ.get(name)]


def scrub(message: str, *settings: str) -> str:
    """Make `message` safe to show, given the unexpanded settings whose secrets it may quote."""
    message = hidden(message, *settings)
    return _URL_OPTION.sub(rf"\1{MASK}", _URL_PASSWORD.sub(rf"\1{MASK}", message))


def hidden(text: str, *settings: str) -> str:
    """The text with ${NAME} in place of each value that the settings refer to. `revealed` undoes it."""
    return _swapped(text, {value: reference for reference, value in _values(settings).items()})


def revealed(text: str, *settings: str) -> str:
    return _swapped(text, _values(settings))


def _values(settings: Sequence[str]) -> dict[str, str]:
    references = (found for setting in settings for found in REFERENCE.finditer(setting))
    return {found[0]: value for found in references if (value := os.environ.get(found[1]))}


def _swapped(text: str, swaps: dict[str, str]) -> str:
    longest_first = "|".join(map(re.escape, sorted(swaps, key=len, reverse=True)))
    return re.sub(longest_first, lambda found: swaps[found[0]], text) if swaps else text


def masked(setting: Any, secret_keys: Sequence[str], key: str = "") -> Any:
    """A configuration for display, without the secrets that were written out in it in place of ${NAME}."""
    if isinstance(setting, dict):
        return {name: masked(value, secret_keys, name) for name, value in setting.items()}
    if isinstance(setting, list):
        return [masked(item, secret_keys, key) for item in setting]
    if not isinstance(setting, str):
        return setting
    return MASK if key in secret_keys and not REFERENCE.search(setting) else scrub(setting)
