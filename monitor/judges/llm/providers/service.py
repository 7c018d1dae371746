"""A judge's service, as known without an SDK or a call: its address, key and options, and advice on its faults."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from monitor.common import secrets
from monitor.common.pricing import context_window, name_at
from monitor.config.judge import PROVIDERS, JudgeConfig
from monitor.errors import ConfigError
from monitor.judges import halts
from monitor.judges.halts import NO_KEY, Halt
from monitor.judges.llm.providers import CallError, Fault
from monitor.traces.cells.jsontext import clean

_LONGEST_MESSAGE = 300
_CAUSE_BY_STATUS = {401: halts.KEY_REFUSED, 403: halts.KEY_REFUSED, 404: halts.UNKNOWN_MODEL}
_USUAL_CONTEXT_TOKENS = 200_000
_ROOM_CHARS_PER_TOKEN = 2.5  # cautious for prose; denser text is cut further when the model says it is too long
# A name with no dot, or under a domain that is kept for private networks.
_PRIVATE_NAME = re.compile(r"[^.]+|.+\.(localhost|local|localdomain|internal|lan|corp|home|home\.arpa|svc)")
_OPENAI_URL = re.compile(r"https://([a-z]+\.)?api\.openai\.com(/|$)")
_VERTEX_MULTI_REGIONS = {
    "global": "https://aiplatform.googleapis.com/v1",
    "us": "https://aiplatform.us.rep.googleapis.com/v1",
    "eu": "https://aiplatform.eu.rep.googleapis.com/v1",
}
_BEFORE_EFFORT = re.compile(r"claude-(3|haiku-4|sonnet-4-5|(opus|sonnet)-4(@|-([01]|\d{8})\b))")
_THINKS_UNASKED = re.compile(r"claude-(?!3\b|[a-z]+-4\b)")
_CAN_STOP_THINKING = re.compile(r"claude-haiku-5-5\b")
_OPENAI_REASONS = re.compile(r"\bgpt-([5-9]|oss)|/o\d")
_GEMINI_THINKS = re.compile(r"\bgemini-(2\.5|[3-9]|flash|pro)(?!.*lite)")
_NEVER_SELF_HOSTED = re.compile(
    r"gpt-(?!oss)|o\d|claude|gemini|grok|deepseek-(chat|reasoner)|(mi|mini|magi|code|dev)stral[a-z0-9-]*-latest",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Service:
    """The address and credentials of a judge's model, from its configuration and the environment."""

    config: JudgeConfig
    url: str = field(repr=False)
    key: str | None = field(repr=False)  # without one, a cloud's SDK looks for credentials in its usual places
    key_variable: str | None
    region: str
    project: str

    @classmethod
    def of(cls, config: JudgeConfig) -> "Service":
        """Raises ConfigError, saying what to set."""
        _require_extra(config.provider)
        variable, key = _credential(config)
        project = config.project or _first_set("ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT")[1]
        if config.provider == "vertex" and not project:
            raise ConfigError("Set judge.project to the Google Cloud project that Vertex bills.")
        url = base_url(config)
        # A password in the address and a key would both need the Authorization header.
        if "@" in urlsplit(url).netloc and (key or not is_compatible_server(config)):
            raise ConfigError("Take the user and password out of the judge's address: they cannot go with a key.")
        return cls(config, url, key or None, variable, _region(config), project)

    @property
    def address(self) -> dict[str, Any]:
        """For an SDK, which appends an endpoint's path to the base, and would append it to a query."""
        base, _, query = self.url.partition("?")
        return {"base_url": base.rstrip("/").removesuffix("/chat/completions"), "default_query": dict(parse_qsl(query))}

    def safe_to_show(self, message: str) -> str:
        """One short line with no secret in it. Servers quote the keys, addresses and text that they reject."""
        message = secrets.scrub(message, self.config.base_url or "")
        password = urlsplit(self.url).password or ""
        signing = (os.environ.get(name) for name in ("AWS_SESSION_TOKEN", "AWS_SECRET_ACCESS_KEY"))
        for secret in filter(None, (self.key, password, unquote(password), *signing)):
            message = message.replace(secret, secrets.MASK)
        return " ".join(clean(message).split())[:_LONGEST_MESSAGE].rstrip(".")


def base_url(config: JudgeConfig) -> str:
    usual = PROVIDERS[config.provider]
    url = (secrets.expand(config.base_url) if config.base_url else os.environ.get(usual.url_variable, "")).strip()
    if not url:
        region = _region(config)
        multi_region = _VERTEX_MULTI_REGIONS.get(region) if config.provider == "vertex" else None
        return multi_region or usual.url.format(region=region)
    if not _is_web_address(url):
        name = "judge.base_url" if config.base_url else usual.url_variable
        raise ConfigError(f"Set {name} to an address such as {usual.url.format(region='REGION')}.")
    return url


def host(config: JudgeConfig) -> str:
    return secrets.scrub(urlsplit(base_url(config)).netloc.rpartition("@")[2], config.base_url or "")


def is_compatible_server(config: JudgeConfig) -> bool:
    """Whether the judge speaks OpenAI's protocol at an address that is not OpenAI's."""
    if config.provider != "openai":
        return False
    try:
        return not _OPENAI_URL.match(base_url(config))
    except ConfigError:
        return True


def is_self_hosted(config: JudgeConfig) -> bool:
    """Whether an open model is served on this machine or a private network. Any public host may send a bill."""
    if not is_compatible_server(config) or _is_only_sold(config.model.rpartition("/")[2]):
        return False
    try:
        name = (urlsplit(base_url(config)).hostname or "").rstrip(".")
    except ConfigError:
        return True  # this process has no address to call
    try:
        return not ipaddress.ip_address(name).is_global
    except ValueError:
        return bool(_PRIVATE_NAME.fullmatch(name))


def listed_as(config: JudgeConfig) -> str | None:
    """The model's name in the price list. None if no listed price or size holds for it at this host."""
    if not is_compatible_server(config):
        return config.model
    name = config.model.rpartition("/")[2]
    sold_as = name if _is_only_sold(name) else None
    try:
        return name_at(base_url(config), config.model_id) or sold_as
    except ConfigError:
        return sold_as


def listed_window(config: JudgeConfig) -> int | None:
    """The model's context window in tokens, by the price list."""
    name = listed_as(config)
    return context_window(name) if name else None


def readable_characters(config: JudgeConfig) -> int:
    """How long a prompt the model can be expected to read."""
    return int((config.context_tokens or listed_window(config) or _USUAL_CONTEXT_TOKENS) * _ROOM_CHARS_PER_TOKEN)


def halt_for(config: JudgeConfig, error: CallError) -> Halt:
    """The halt, with advice for the user, for a fault that no single trace is to blame for."""
    if error.fault is Fault.BILLING:
        return Halt(halts.BILLING, f"The judge's account cannot pay ({error}); add credit or raise its spend limit.")
    if error.fault is Fault.RATE_LIMITED:
        advice = "run again later, and if it keeps happening lower sample or raise the account's limit"
        return Halt(halts.RATE_LIMIT, f"The judge is rate limited ({error}); {advice}.")
    if error.fault is Fault.UNAVAILABLE:
        advice = "run again later, or check the network and judge.base_url"
        return Halt(halts.OUTAGE, f"The judge's service is unavailable ({error}); {advice}.")
    cause = NO_KEY if error.fault is Fault.NO_CREDENTIALS else _CAUSE_BY_STATUS.get(error.status)
    own_key = config.api_key or is_compatible_server(config)
    advice = f"{'judge.api_key' if own_key else PROVIDERS[config.provider].credentials}, judge.model and judge.base_url"
    return Halt(cause or halts.BAD_SETTING, f"The judge's service refuses every call ({error}); check {advice}.")


def _credential(config: JudgeConfig) -> tuple[str | None, str]:
    """The name of the variable that holds the key, and the key."""
    if config.api_key:
        variable, key = _first_set(*secrets.REFERENCE.findall(config.api_key))
        if not key:
            raise ConfigError(f"Set the environment variable in judge.api_key, {config.api_key}.", cause=NO_KEY)
    elif is_compatible_server(config):
        return None, ""  # OPENAI_API_KEY is for OpenAI alone
    else:
        usual = PROVIDERS[config.provider]
        variable, key = _first_set(*usual.key_variables)
        if not key and config.provider == "anthropic":
            raise ConfigError("Set ANTHROPIC_API_KEY, or choose judge.model: local, which needs no key.", cause=NO_KEY)
        if not key and config.provider == "openai":
            raise ConfigError(
                "Set OPENAI_API_KEY, or set judge.base_url to the address of your own server.", cause=NO_KEY
            )
    if not (key.isascii() and key.isprintable()):
        raise ConfigError(f"Set {variable} again: it holds characters that no key has.", cause=NO_KEY)
    return variable, key


def _region(config: JudgeConfig) -> str:
    variables = PROVIDERS[config.provider].region_variables
    region = config.region or _first_set(*variables)[1]
    if variables and not re.fullmatch(r"[a-z0-9-]+", region):  # it becomes part of a host name
        raise ConfigError(f"Set judge.region, or {variables[0]}, to the region that judged text may go to.")
    return region


def _require_extra(provider: str) -> None:
    try:
        installed = find_spec(PROVIDERS[provider].module)
    except ModuleNotFoundError:
        installed = None
    if not installed:
        raise ConfigError(f"Install agent-monitor with its {provider} extra to use a model after '{provider}/'.")


def _first_set(*variables: str) -> tuple[str | None, str]:
    return next(((name, value) for name in variables if (value := os.environ.get(name, "").strip())), (None, ""))


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises unless it is a number
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and bool(parts.hostname) and url.isprintable() and " " not in url


def takes_effort(model: str) -> bool:
    if model.startswith("openai/"):
        return bool(_OPENAI_REASONS.search(model) or _GEMINI_THINKS.search(model))
    return not _BEFORE_EFFORT.search(model)


def can_stop_thinking(model: str) -> bool:
    return bool(_CAN_STOP_THINKING.search(model)) and not model.startswith("openai/")


def thinks_by_default(model: str) -> bool:
    return bool(_THINKS_UNASKED.search(model) or _OPENAI_REASONS.search(model))


def usually_thinks(model: str) -> bool:
    """Whether the model spends tokens on thinking even when it is asked not to."""
    return (thinks_by_default(model) and not can_stop_thinking(model)) or bool(_GEMINI_THINKS.search(model))


def _is_only_sold(name: str) -> bool:
    """Whether a server that offers this model must be a gateway to a paid service."""
    return bool(_NEVER_SELF_HOSTED.match(name))
