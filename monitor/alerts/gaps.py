"""What keeps a monitor's notices from reaching anyone."""

from importlib.util import find_spec

from monitor.alerts.channels.apprise import NOT_INSTALLED
from monitor.common import secrets
from monitor.config.alerts import Alerting


def alerting_gaps(config: Alerting) -> list[str]:
    found = [f"The alert {r.name!r} has no channel to notify." for r in config.alerts if not config.channels_of(r)]
    settings = [config.heartbeat or "", *(channel.model_dump_json() for channel in config.channels)]
    unset = sorted({name for setting in settings for name in secrets.unset_names(setting)})
    found += [f"The environment variable {name} is not set, so its channel cannot be notified." for name in unset]
    if any(channel.apprise for channel in config.channels) and not find_spec("apprise"):
        found.append(NOT_INSTALLED)
    return found
