"""Any service that the apprise library knows."""

import logging
import re

from monitor import secrets
from monitor.alerts.channels.failures import DeliveryError
from monitor.alerts.notices import Notice, body_of
from monitor.alerts.states import State
from monitor.config.channels import Channel

NOT_INSTALLED = "An apprise channel needs the `apprise` extra of agent-monitor; install it."


def send(channel: Channel, notice: Notice) -> None:
    try:
        import apprise
    except ImportError:
        raise DeliveryError(NOT_INSTALLED) from None
    logging.getLogger("apprise").disabled = True  # its warnings quote URLs
    services = apprise.Apprise()
    if not services.add(secrets.expand(str(channel.apprise))):
        raise DeliveryError("apprise does not understand the URL.")
    kind = apprise.NotifyType.SUCCESS if notice["state"] == State.OK else apprise.NotifyType.FAILURE
    body = f"{_inert(body_of(notice))}\n{notice['link']}"
    if not services.notify(body, _inert(notice["title"]), kind, body_format=apprise.NotifyFormat.TEXT):
        raise DeliveryError("the service did not take it.")


def _inert(text: str) -> str:
    """Chat services find mentions and links even in plain text; a space of no width breaks them."""
    return re.sub(r"@|<(?=\S)|\](?=\()", "\\g<0>\u200b", text)
