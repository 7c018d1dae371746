"""What a user is told of a new monitor: what it will do, and what setup it still lacks."""

from importlib.util import find_spec

from monitor.alerts.channels.apprise import NOT_INSTALLED
from monitor.common import links, secrets
from monitor.errors import MonitorError
from monitor.judges.functions import unusable_functions
from monitor.judges.panel import destination, is_free, missing_setup
from monitor.metrics import GUIDELINES
from monitor.metrics.verdicts import checks_for
from monitor.registry import runs
from monitor.registry.database import Registry
from monitor.registry.monitors import StoredMonitor

NO_SCHEDULER = "No scheduler is running: start `monitor serve`, or have cron call `monitor run`."


def introduction(registry: Registry, monitor: StoredMonitor) -> str:
    config, checks = monitor.config, checks_for(monitor.config)
    lines = [f"Created the monitor {monitor.endpoint_name!r}. Its results will be in the table {monitor.view_name}."]
    if not config.metrics:
        lines.append("It has no metrics, so no text is sent to a judge. It tracks volume, latency, errors and cost.")
    else:
        limit = config.judge.daily_budget_usd
        budget = "There is no daily budget." if limit is None else f"The daily budget is ${limit:g}."
        cost = "It costs nothing." if is_free(config.judge, checks) else budget
        lines.append(f"{config.sample * 100:g}% of requests are judged. {destination(config.judge, checks)} {cost}")
    if config.publish:
        lines.append(secrets.scrub(f"Every request is also copied to {config.publish.url}.", config.publish.url))
    lacks = gaps(registry, monitor)
    if config.source is None:
        lacks.append("It has no source, so it takes only traces from the Tracer or OTLP; set `source` to read logs.")
    with registry.read() as db:
        url = runs.scheduler_url(db)
    if not url:
        lacks.append(NO_SCHEDULER)
    lines.append(f"Its page: {links.monitor_page(url or links.DEFAULT_URL, monitor.endpoint_name)}")
    return "\n  ".join(lines + lacks)


def gaps(registry: Registry, monitor: StoredMonitor) -> list[str]:
    """A sentence for each missing piece of setup, as this process sees it; a scheduler's environment may differ."""
    from monitor.sources.kinds import why_unreadable

    config, checks = monitor.config, checks_for(monitor.config)
    found = [missing_setup(config.judge, checks), *unusable_functions(checks)]
    found += [
        f"{name} is not judged until it is among the metrics."
        for name in config.custom_metrics
        if name not in config.metrics
    ]
    if config.source:
        try:
            found.append(why_unreadable(config.source, registry.home))
        except MonitorError as error:
            found.append(secrets.scrub(f"Cannot read {config.source.url}: {error}", config.source.url))
    if config.global_guidelines and GUIDELINES not in config.metrics:
        found.append(f"The guidelines are not judged until {GUIDELINES} is among the metrics.")
    found += [f"The alert {r.name!r} has no channel to notify." for r in config.alerts if not config.channels_of(r)]
    settings = [config.heartbeat or "", *(channel.model_dump_json() for channel in config.channels)]
    unset = sorted({name for setting in settings for name in secrets.unset_names(setting)})
    found += [f"The environment variable {name} is not set, so its channel cannot be notified." for name in unset]
    if any(channel.apprise for channel in config.channels) and not find_spec("apprise"):
        found.append(NOT_INSTALLED)
    return [gap for gap in found if gap]
