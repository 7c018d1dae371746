"""Notices to any service that the apprise library knows."""

import logging
import re
from typing import Any

from monitor.alerts.channels.transport import DeliveryError
from monitor.alerts.notices import Notice, body_of
from monitor.alerts.states import State
from monitor.common import secrets
from monitor.config.channels import Channel

NOT_INSTALLED = "An apprise channel needs the `apprise` extra of agent-monitor; install it."
_ROOM_FOR_SEPARATORS = 32  # what a service puts around the title, where that counts as part of the body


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
    taken = [apprise.Apprise(service).notify(notify_type=kind, **_fitted(notice, service)) for service in services]
    if not all(taken):
        raise DeliveryError("the service did not take it.")


def _fitted(notice: Notice, service: Any) -> dict[str, Any]:
    """The notice in the service's own format and within its limit. Left to apprise, the link is escaped or cut off."""
    from apprise import NotifyFormat
    from apprise.conversion import convert_between

    form = service.resolve_format(NotifyFormat.TEXT)

    def escaped(text: str) -> str:
        return str(convert_between(NotifyFormat.TEXT, form, text))  # type: ignore[no-untyped-call]

    title, text = _inert(notice["title"]), _inert(body_of(notice))
    title = title if service.title_maxlen > 0 else escaped(title)  # a service with no titles puts it in the body
    link = f"\n[Open in agent-monitor]({notice['link']})"
    link = link if form == NotifyFormat.MARKDOWN else escaped(f"\n{notice['link']}")
    room = service.body_maxlen - len(f"{title}{link}".encode()) - _ROOM_FOR_SEPARATORS
    while len(text) > 1 and (size := len(escaped(text).encode())) > room:
        text = text[: max(0, len(text) * room // size - 2)] + "…"
    return {"title": title, "body": escaped(text) + link, "body_format": form}


def _inert(text: str) -> str:
    """The text with zero-width spaces in its mentions and links, which chat services find even in plain text."""
    return re.sub(r"@|<(?=\S)|\](?=\()", "\\g<0>\u200b", text)
