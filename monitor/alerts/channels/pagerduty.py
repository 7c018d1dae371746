"""Notices as incidents, through version 2 of PagerDuty's Events API."""

import json
from hashlib import sha256
from typing import Any

from monitor.alerts.channels.transport import call
from monitor.alerts.notices import Notice
from monitor.alerts.states import State
from monitor.common import secrets
from monitor.config.channels import Channel

_LONGEST_SUMMARY = 1024


def send(channel: Channel, notice: Notice) -> None:
    event: dict[str, Any] = {
        "routing_key": secrets.expand(str(channel.pagerduty)).strip(),
        "dedup_key": sha256(f"{notice['endpoint_name']}\0{notice['alert']}".encode()).hexdigest(),
        "event_action": "resolve" if notice["state"] == State.OK else "trigger",
    }
    if notice["state"] != State.OK:
        event["links"] = [{"href": notice["link"], "text": "Open in agent-monitor"}]
        event["payload"] = {
            "summary": f"{notice['title']}. {notice['message']}"[:_LONGEST_SUMMARY],
            "source": notice["endpoint_name"],
            "severity": channel.severity,
            "timestamp": notice["time"],
            "custom_details": notice,
        }
    # A 400 is also its answer to a mistyped routing key, so the notice waits for that to be mended.
    call("POST", channel.url, json.dumps(event).encode())
