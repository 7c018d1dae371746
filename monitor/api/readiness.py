"""What a monitor will do, and what it lacks to do it."""

from monitor import secrets
from monitor.config.judge import GUIDELINES, LOCAL_MODEL
from monitor.errors import MonitorError
from monitor.judges.runner import destination, missing_setup
from monitor.registry import runs
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor

NO_SCHEDULER = "No scheduler is running: start `monitor serve`, or have cron call `monitor run`."


def introduction(registry: Registry, monitor: StoredMonitor) -> str:
    config = monitor.config
    lines = [f"Created the monitor {monitor.endpoint_name!r}. Its results will be in the table {monitor.view_name}."]
    if not config.metrics:
        lines.append("It has no metrics, so no text is sent anywhere. It tracks volume, latency, errors and cost.")
    else:
        limit = config.judge.daily_budget_usd
        budget = "There is no daily budget." if limit is None else f"The daily budget is ${limit:g}."
        cost = "It costs nothing." if config.judge.model == LOCAL_MODEL else budget
        lines.append(f"{config.sample * 100:g}% of requests are judged. {destination(config.judge)} {cost}")
    lacks = gaps(registry, monitor)
    if config.source is None:
        lacks.append("It has no source: set `source` to the path of your logs.")
    with registry.read() as db:
        if not runs.scheduler_url(db):
            lacks.append(NO_SCHEDULER)
    return "\n  ".join(lines + lacks)


def gaps(registry: Registry, monitor: StoredMonitor) -> list[str]:
    """As this process sees them; a scheduler may have other environment variables."""
    from monitor.sources.files import missing_files

    config, found = monitor.config, []
    if config.metrics:
        found.append(missing_setup(config.judge))
    if config.source:
        try:
            found.append(missing_files(config.source, registry.home))
        except MonitorError as error:
            found.append(secrets.scrub(f"Cannot read {config.source.url}: {error}", config.source.url))
    if config.global_guidelines and GUIDELINES not in config.metrics:
        found.append(f"The guidelines are not judged until {GUIDELINES} is among the metrics.")
    found += [
        f"The alert {r.name!r} has no channel to notify." for r in config.alerts if not (r.notify or config.notify)
    ]
    channels = [*config.notify, *(channel for rule in config.alerts for channel in rule.notify)]
    unset = {name for channel in channels for name in secrets.unset_names(channel.model_dump_json())}
    found += [
        f"The environment variable {name} is not set, so its channel cannot be notified." for name in sorted(unset)
    ]
    return [gap for gap in found if gap]
