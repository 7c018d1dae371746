"""Where Claude is, the key to it, and what each model accepts. The SDK is not imported here."""

import os
import re
from urllib.parse import unquote, urlsplit

from monitor import secrets
from monitor.config.judge import JudgeConfig
from monitor.errors import ConfigError

DEFAULT_URL = "https://api.anthropic.com"
KEY_NAMES = ("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN")
_LONGEST_MESSAGE = 300

_BEFORE_EFFORT = re.compile(r"claude-(3|haiku-4|sonnet-4-5|(opus|sonnet)-4-([01]|\d{8})\b)")
_THINKS_ONLY_IF_ASKED = re.compile(r"claude-(3|[a-z]+-4)\b")
_CAN_STOP_THINKING = re.compile(r"claude-haiku-5-5\b")


def takes_effort(model: str) -> bool:
    return not _BEFORE_EFFORT.match(model)


def can_stop_thinking(model: str) -> bool:
    return bool(_CAN_STOP_THINKING.match(model))


def thinks_by_default(model: str) -> bool:
    return not _THINKS_ONLY_IF_ASKED.match(model)


def credential() -> tuple[str, str]:
    """The name of the variable that holds the key, and the key."""
    for name in KEY_NAMES:
        if key := os.environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise ConfigError(f"Set {name} again: it holds characters that no key has.")
            return name, key
    raise ConfigError("Set ANTHROPIC_API_KEY, or choose judge.model: local, which needs no key.")


def base_url(config: JudgeConfig) -> str:
    url = secrets.expand(config.base_url) if config.base_url else os.environ.get("ANTHROPIC_BASE_URL", "")
    url = url.strip() or DEFAULT_URL
    if not is_web_address(url):
        name = "judge.base_url" if config.base_url else "ANTHROPIC_BASE_URL"
        raise ConfigError(f"Set {name} to an address such as {DEFAULT_URL}.")
    return url


def is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises unless it is a number
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and url.isprintable() and " " not in url


def host(config: JudgeConfig) -> str:
    return secrets.scrub(urlsplit(base_url(config)).netloc.rpartition("@")[2], config.base_url or "")


def safe_to_show(message: str, config: JudgeConfig) -> str:
    """One short line with no secret in it. Servers quote the keys and addresses that they reject."""
    message = secrets.scrub(message, config.base_url or "")
    password = urlsplit(base_url(config)).password or ""
    for secret in (*(os.environ.get(name, "").strip() for name in KEY_NAMES), password, unquote(password)):
        if secret:
            message = message.replace(secret, secrets.MASK)
    return " ".join(message.split())[:_LONGEST_MESSAGE].rstrip(".")
