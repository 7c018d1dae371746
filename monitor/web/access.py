"""Who may ask: this machine's own pages and programs or, once a token is set, whoever holds it."""

import hmac
import ipaddress
import os
import re
from datetime import timedelta

from fastapi import Request, Response
from fastapi.responses import JSONResponse, PlainTextResponse, RedirectResponse
from google.rpc.status_pb2 import Status
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monitor.common import clock, links
from monitor.errors import ConfigError
from monitor.web.otlp import PROTOBUF

TOKEN_VARIABLE = "MONITOR_TOKEN"
SHORTEST_TOKEN = 16
COOKIE = "monitor_session"
SESSION = timedelta(days=7)
SIGN_IN = "/sign-in"

# The hash is that of the empty text: plotly adds an empty <style>, and fills it from script.
# The styles of its maps are refused, which browsers log; no chart needs them.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'sha256-47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU='; "
    "img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([^:]+))(?::\d+)?")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def token_for(host: str) -> str | None:
    """The token that a server on this address asks for, if any."""
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    example = "`openssl rand -hex 24` makes one"
    if not token and not _is_loopback(host):
        raise ConfigError(f"Other machines can reach {host!r}, so set {TOKEN_VARIABLE} to a secret first; {example}.")
    if token and not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},}}", token):
        raise ConfigError(f"{TOKEN_VARIABLE} must be {SHORTEST_TOKEN} or more ASCII characters, no spaces; {example}.")
    return token or None


def is_token(given: str, token: str) -> bool:
    return hmac.compare_digest(given.strip().encode(), token.encode())


def new_session(token: str) -> str:
    """The value of a new session cookie. It does not reveal the token, and changing the token ends the session."""
    return _signed(str(int((clock.now() + SESSION).timestamp())), token)


def _signed(expiry: str, token: str) -> str:
    return f"{expiry}.{hmac.digest(token.encode(), f'session until {expiry}'.encode(), 'sha256').hex()}"


def _holds(request: Request, token: str) -> bool:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer" and is_token(given, token):
        return True
    session = request.cookies.get(COOKIE, "")
    expiry = session.partition(".")[0]
    return is_token(session, _signed(expiry, token)) and int(expiry) > clock.now().timestamp()


def from_another_site(request: Request) -> bool:
    """Whether a browser says that another site's page made the request. Programs such as exporters never do."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != request.headers.get("host", "").lower()


class Gate:
    """The middleware that checks access. It stands before every route, so that none is left open by mistake."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                for name, value in HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        # Routes see the path as it was sent, or the "%2F" in a name would split it in two.
        scope["path"] = scope["raw_path"].decode("latin-1")
        await self._answerer(Request(scope))(scope, receive, send_with_headers)

    def _answerer(self, request: Request) -> ASGIApp:
        path, host = request.scope["path"], _HOST.fullmatch(request.headers.get("host", ""))
        # Anyone can point a name of theirs at 127.0.0.1, and have a visitor's browser read from it.
        if not self._token and not (host and _is_loopback(host[1] or host[2])):
            return _refusal(request, 403, f"This server answers only as localhost until {TOKEN_VARIABLE} is set.")
        follows_a_link = request.method == "GET" and request.headers.get("sec-fetch-mode") == "navigate"
        if from_another_site(request) and not follows_a_link:
            return _refusal(request, 403, "Requests from other sites' pages are refused.")
        request.state.admitted = not self._token or _holds(request, self._token)
        if request.state.admitted or path == SIGN_IN or path.startswith("/static/"):
            return self._app
        if path == "/healthz":
            return self._bare_health
        if request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            query = request.scope["query_string"].decode("latin-1")
            return RedirectResponse(links.with_query(SIGN_IN, next=f"{path}?{query}" if query else path), 303)
        refusal = _refusal(request, 401, f"Sign in, or send the header `Authorization: Bearer <{TOKEN_VARIABLE}>`.")
        refusal.headers["WWW-Authenticate"] = "Bearer"
        return refusal

    async def _bare_health(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The status code, and none of the body, which may name monitors and paths."""
        status = 500

        async def keep_status(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)

        await self._app(scope, receive, keep_status)
        await JSONResponse({"status": "ok" if status == 200 else "unhealthy"}, status)(scope, receive, send)


def _refusal(request: Request, status: int, reason: str) -> Response:
    if not request.scope["path"].startswith("/v1/"):
        return PlainTextResponse(reason, status)
    if request.headers.get("content-type", "").startswith(PROTOBUF):
        return Response(Status(message=reason).SerializeToString(), status, media_type=PROTOBUF)
    return JSONResponse({"message": reason}, status)
