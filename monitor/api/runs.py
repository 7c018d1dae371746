"""Running monitors now."""

from monitor.config.monitoring import checked_name
from monitor.refresh import refresh
from monitor.registry.discovery import open_registry
from monitor.report import RefreshReport


def refresh_monitor(endpoint_name: str) -> RefreshReport:
    """Ingest, judge and alert, now. Problems such as a missing key are in the report, and are not raised."""
    return refresh(open_registry(), checked_name(endpoint_name))
