"""What keeps a monitor's notices from reaching anyone."""

from monitor import secrets
from monitor.config.alerts import Alerting


def alerting_gaps(config: Alerting) -> list[str]:
    found = [
        f"The alert {r.name!r} has no channel to notify." for r in config.alerts if not (r.notify or config.notify)
    ]
    channels = [*config.notify, *(channel for rule in config.alerts for channel in rule.notify)]
    unset = {name for channel in channels for name in secrets.unset_names(channel.model_dump_json())}
    found += [
        f"The environment variable {name} is not set, so its channel cannot be notified." for name in sorted(unset)
    ]
    return found
