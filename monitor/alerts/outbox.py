"""Delivering queued notices. One that fails stays queued, and is sent again with the same id."""

from datetime import timedelta
from typing import Any

import requests

from monitor import clock, secrets
from monitor.config.alerts import Channel
from monitor.errors import ConfigError
from monitor.registry import alerts
from monitor.registry.leases import Lease
from monitor.report import RefreshReport

GIVE_UP_AFTER = timedelta(days=3)
TIMEOUT_SECONDS = 10


def deliver(lease: Lease, report: RefreshReport) -> None:
    with lease.registry.read() as db:
        queued = alerts.undelivered(db, lease.monitor_id)
    blocked: list[dict[str, Any]] = []  # so that a recovery never overtakes its firing
    for item in queued:
        if item.channel in blocked:
            continue
        failure = _post(Channel.parse(item.channel), item.notice)
        expired = clock.now() - item.created_at > GIVE_UP_AFTER
        if failure:
            fate = f"It was dropped after {GIVE_UP_AFTER.days} days." if expired else "The next run tries again."
            report.add_problem(f"The notice of the alert {item.notice['alert']!r} was not delivered: {failure} {fate}")
        if failure and not expired:
            blocked.append(item.channel)
        else:
            with lease.write() as db:
                alerts.remove_notice(db, item.id)


def _post(channel: Channel, notice: dict[str, Any]) -> str | None:
    """Why it failed, if it did; never in the library's words, which quote the URL, and the URL is the secret."""
    try:
        url = secrets.expand(channel.webhook)
        with requests.post(url, json=notice, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True) as reply:
            return None if reply.status_code < 300 else f"the webhook answered {reply.status_code}."
    except ConfigError as error:
        return str(error)
    except (requests.RequestException, ValueError) as error:
        return f"the webhook could not be reached ({type(error).__name__})."
