"""What the channels share: the error that a failed delivery raises, and the HTTP request to a receiver."""

from collections.abc import Mapping

import requests

from monitor.common import secrets
from monitor.errors import MonitorError

TIMEOUT_SECONDS = 10
_BAD_NOTICE = (400, 413, 422)


class DeliveryError(MonitorError):
    def __init__(
        self, reason: str, *, about_the_notice: bool = False, final: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(reason)
        self.about_the_notice = about_the_notice  # the receiver may still accept other notices
        self.final = final  # the notice is not to be retried
        self.retry_after = retry_after


def call(
    method: str,
    url: str,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    *,
    refusal_is_final: bool = False,
) -> None:
    """Send a request, or raise DeliveryError. A redirect fails: following it would turn a POST into a GET."""
    address = secrets.expand(url).strip()
    sent = {"User-Agent": "agent-monitor", **({"Content-Type": "application/json"} if body else {}), **(headers or {})}
    try:
        with requests.request(
            method, address, data=body, headers=sent, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as reply:
            status, wait = reply.status_code, reply.headers.get("Retry-After", "")
    except (requests.RequestException, ValueError) as error:
        raise DeliveryError(f"the receiver could not be reached ({type(error).__name__}).") from None
    if status >= 300:
        raise DeliveryError(
            f"the receiver answered {status}.",
            about_the_notice=status in _BAD_NOTICE,
            final=refusal_is_final and status in _BAD_NOTICE,
            retry_after=float(wait) if wait.isdecimal() else None,
        )
