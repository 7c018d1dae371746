"""The notice as JSON, signed as the Standard Webhooks specification says."""

import base64
import hmac
import json

from monitor.alerts.channels.transport import DeliveryError, call
from monitor.alerts.notices import Notice
from monitor.common import clock, secrets
from monitor.config.channels import Channel

_ENCODED = "whsec_"


def send(channel: Channel, notice: Notice) -> None:
    body, sent_at = json.dumps(notice).encode(), int(clock.now().timestamp())
    headers = {"webhook-id": notice["id"], "webhook-timestamp": str(sent_at)}
    if channel.secret:
        signed = f"{notice['id']}.{sent_at}.".encode() + body
        signature = hmac.digest(_key(secrets.expand(channel.secret)), signed, "sha256")
        headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    call("POST", str(channel.webhook), body, headers)


def _key(secret: str) -> bytes:
    try:
        is_encoded = secret.startswith(_ENCODED)
        return base64.b64decode(f"{secret.removeprefix(_ENCODED)}==") if is_encoded else secret.encode()
    except ValueError:
        raise DeliveryError(f"the secret begins with {_ENCODED}, but the rest is not base64.") from None
