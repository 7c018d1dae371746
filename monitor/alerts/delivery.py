"""Delivering queued notices and the heartbeat. A notice that fails stays queued, and is tried again."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from monitor.alerts.channels import send
from monitor.alerts.channels.transport import DeliveryError, call
from monitor.common import clock
from monitor.common.process_state import result_of
from monitor.config.channels import Channel
from monitor.errors import Cause, ConfigError, Problem
from monitor.judges.halts import HELD_UP
from monitor.registry import outbox
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor
from monitor.registry.outbox import Undelivered
from monitor.report import RefreshReport

GIVE_UP_AFTER = timedelta(days=7)
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 5.0, 300.0
_SHORT_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 3.0, 3600.0
_TRIES_ONCE_REMOVED = 3

_MISSED = Cause(None, "The heartbeat was not delivered.")


def deliver(registry: Registry, monitor: StoredMonitor, *, by_run: bool, retry: bool = True) -> list[str]:
    """Send the queued notices, and return what went wrong. Channels go in parallel, so a dead one delays no other.

    Without `retry`, a channel that has already failed is left for later.
    """
    queues: dict[str, list[Undelivered]] = {}
    with registry.read() as db:
        for item in outbox.undelivered(db, monitor.id):
            queues.setdefault(Channel.parse(item.channel).destination, []).append(item)
    queues = {place: queue for place, queue in queues.items() if retry or not any(item.failures for item in queue)}
    if not queues:
        return []
    current = {channel.destination: channel for channel in monitor.config.channels}
    with ThreadPoolExecutor(len(queues)) as threads:
        sending = [threads.submit(_drain, registry, queues[place], current.get(place), by_run) for place in queues]
        return [problem for future in sending for problem in result_of(future)]


def _drain(registry: Registry, queue: Sequence[Undelivered], configured: Channel | None, by_run: bool) -> list[str]:
    """Send one channel's notices in order. `configured` has its present settings, so a fix reaches queued notices."""
    problems: list[str] = []
    held_up: set[str] = set()  # so that a recovery never overtakes its firing
    for item in queue:
        if (alert := item.notice["alert"]) in held_up:
            continue
        with registry.write() as db:
            if not outbox.claim(db, item.id, by_run=by_run):
                break
        channel = configured or Channel.parse(item.channel)
        failure = _try_to_send(channel, item)
        expired = clock.now() - item.created_at > GIVE_UP_AFTER
        unwanted = not configured and item.failures + 1 >= _TRIES_ONCE_REMOVED
        with registry.write() as db:
            if failure is None or failure.final or expired or unwanted:
                outbox.remove(db, item.id)
                fate = "It was dropped."
            else:
                backoff = min(LONGEST_RETRY_SECONDS, FIRST_RETRY_SECONDS * 2 ** min(item.failures, 10))
                wait = max(backoff, min(failure.retry_after or 0, _LONGEST_WAIT_SECONDS))
                behind = [n.id for n in queue if not failure.about_the_notice or n.notice["alert"] == alert]
                outbox.put_off(db, item.id, wait, behind)
                held_up.add(alert)
                fate = "It will be sent again."
        if failure and configured:
            problems.append(f"The {channel.kind} notice of the alert {alert!r} was not delivered: {failure} {fate}")
        if failure and not failure.about_the_notice and not expired:
            break
    return problems


def _try_to_send(channel: Channel, item: Undelivered) -> DeliveryError | None:
    notice = {key: value for key, value in item.notice.items() if key != "rationales" or channel.rationales}
    failure = send(channel, notice)
    if failure and failure.retry_after is not None and failure.retry_after <= _SHORT_WAIT_SECONDS:
        time.sleep(failure.retry_after)  # Slack takes a message a second, and under cron the next try is far off
        return send(channel, notice)
    return failure


def send_heartbeat(url: str | None, report: RefreshReport) -> None:
    is_passing_halt = report.by_cause.keys() == {HELD_UP}  # told as a failure of the judge if it repeats
    if url and (report.status == "ok" or is_passing_halt):
        try:
            call("GET", url)
        except (DeliveryError, ConfigError) as error:
            report.add_problem(Problem(_MISSED, f"The heartbeat was not delivered: {error}"))
