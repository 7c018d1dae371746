"""The app under evaluation, whether a function, an import path or a chat URL, as one kind of callable."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry

from monitor.common import secrets
from monitor.config.base import parse_duration
from monitor.config.evaluation import AppConfig, EvaluationConfig
from monitor.errors import ConfigError, MonitorError
from monitor.traces.cells.jsontext import decoded
from monitor.traces.cells.values import read_error
from monitor.traces.payloads import read_response

EVALUATION_HEADER = "X-Monitor-Evaluation"
LARGEST_REPLY_BYTES = 32 * 2**20
# Only a rate limit, which the evaluation itself brings about. Any other failure is a finding.
_RETRY = Retry(
    4, connect=0, read=False, status_forcelist=[429], allowed_methods=None, backoff_factor=0.5, raise_on_status=False
)


@dataclass(frozen=True, slots=True)
class App:
    name: str
    function: Callable[..., Any]
    takes_history: bool


@dataclass(frozen=True, slots=True)
class Payload:
    """A server's reply, which is no answer in itself even where it is text, as a stream of events is."""

    body: Any


@contextmanager
def open_app(app: AppConfig, config: EvaluationConfig, folders: Sequence[Path]) -> Iterator[App]:
    """`folders` are searched for the module of an import path."""
    if app.url:
        with closing(ChatApp(app, config.concurrency, parse_duration(config.timeout).total_seconds())) as chat:
            yield App(app.name, chat.ask, takes_history=True)
        return
    # The folders stay on the path while the app runs, since it may import more.
    with _on_the_path(folders if isinstance(app.function, str) else ()):
        function = _imported(app.function) if isinstance(app.function, str) else app.function
        if not callable(function):
            raise ConfigError(f"The app {app.name} is not a function, but of the type {type(function).__name__}.")
        yield App(app.name, function, _takes_history(function, app.name))


@contextmanager
def _on_the_path(folders: Sequence[Path]) -> Iterator[None]:
    """Put the folders on sys.path for a while, even those already there: another evaluation may remove its own."""
    sys.path[:0] = entries = list(map(str, folders))
    try:
        yield
    finally:
        for entry in entries:
            with suppress(ValueError):
                sys.path.remove(entry)


def _imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (Exception, SystemExit) as error:
        raise ConfigError(f"The app {path} cannot be imported ({type(error).__name__}: {error!s:.300}).") from error


def _takes_history(function: Callable[..., Any], name: str) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:  # a built-in
        return False
    takes_history = "history" in signature.parameters
    # A decorator may fill in parameters of the function that it wraps.
    if not hasattr(function, "__wrapped__"):
        try:
            signature.bind("", **({"history": []} if takes_history else {}))
        except TypeError as error:
            raise ConfigError(f"The app {name} must take the question as its one argument ({error}).") from None
    return takes_history


class ChatApp:
    """An app behind a URL that speaks OpenAI's Chat Completions."""

    def __init__(self, app: AppConfig, concurrency: int, seconds: float) -> None:
        self._app, self._seconds = app, seconds
        self._url = _chat_url(secrets.expand(app.url or ""))
        key = secrets.expand(app.api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise ConfigError(f"The app's key in {app.api_key} must be one line of ASCII text.")
        self._headers = {EVALUATION_HEADER: "true"} | ({"Authorization": f"Bearer {key}"} if key else {})
        self._session = requests.Session()
        self._session.mount(f"{urlsplit(self._url).scheme}://", HTTPAdapter(1, concurrency, _RETRY))

    def close(self) -> None:
        self._session.close()

    def ask(self, question: str, history: list[dict[str, str]]) -> Payload:
        app = self._app
        system = [{"role": "system", "content": app.system_prompt}] if app.system_prompt else []
        body: dict[str, Any] = {"messages": [*system, *history, {"role": "user", "content": question}]}
        status, text = self._post(body | ({"model": app.model} if app.model else {}))
        reply = read_response(payload := decoded(text))
        if status >= 300 or (reply and reply.error):
            cause = (reply.error if reply else None) or read_error(text) or ""
            raise MonitorError(f"The app answered with status {status}: {self._excerpt(cause)}")
        if reply is None:
            raise MonitorError(f"The app's reply is no chat completion: {self._excerpt(text)}")
        return Payload(payload)

    def _post(self, body: dict[str, Any]) -> tuple[int, str]:
        try:
            # No redirects: the key is for this host alone.
            with self._session.post(
                self._url, json=body, headers=self._headers, timeout=self._seconds, allow_redirects=False, stream=True
            ) as reply:
                content = bytearray()
                for part in reply.iter_content(2**16):
                    content += part
                    if len(content) > LARGEST_REPLY_BYTES:
                        raise MonitorError(f"The app's reply is larger than {LARGEST_REPLY_BYTES // 2**20} MB.")
                return reply.status_code, content.decode(errors="replace")
        except requests.RequestException as error:  # its message would quote the URL
            raise MonitorError(f"{self._app.name} cannot be reached ({type(error).__name__}).") from None

    def _excerpt(self, text: str) -> str:
        return secrets.scrub(text, self._app.url or "", self._app.api_key or "")[:300]


def _chat_url(url: str) -> str:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            base = parts.path.rstrip("/") or "/v1"
            return parts._replace(path=f"{base}/chat/completions" if base.endswith("/v1") else parts.path).geturl()
    except ValueError:
        pass
    raise ConfigError("The app's url must start with http:// or https://, as in http://localhost:8000/v1.")
