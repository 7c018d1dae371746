"""A Slack incoming webhook. Only the link is markup."""

import html
import json
import re

from monitor.alerts.channels.transport import call
from monitor.alerts.notices import Notice, body_of
from monitor.config.channels import Channel

_LONGEST_SECTION = 3000


def send(channel: Channel, notice: Notice) -> None:
    sections = notice["title"], body_of(notice)
    texts = [{"type": "plain_text", "text": _escaped(section), "emoji": False} for section in sections]
    link = f"<{html.escape(notice['link'], quote=False)}|Open in agent-monitor>"
    if len(link) <= _LONGEST_SECTION:
        texts.append({"type": "mrkdwn", "text": link, "verbatim": True})
    message = {
        "text": _escaped(f"{notice['title']}. {notice['message']}"),
        "mrkdwn": False,
        "unfurl_links": False,
        "unfurl_media": False,
        "blocks": [{"type": "section", "text": text} for text in texts if text["text"]],
    }
    call("POST", str(channel.slack), json.dumps(message).encode(), refusal_is_final=True)


def _escaped(text: str) -> str:
    """The text escaped for Slack and cut to its limit, though not inside an entity."""
    return re.sub(r"&\w*$", "", html.escape(text, quote=False)[:_LONGEST_SECTION])
