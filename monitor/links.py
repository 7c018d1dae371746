"""Addresses of the web pages."""

from urllib.parse import quote, urlencode

DEFAULT_PORT = 4318
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"


def monitor_page(base_url: str, endpoint_name: str) -> str:
    return f"{base_url.rstrip('/')}/monitors/{quote(endpoint_name, safe='')}"


def logs_page(base_url: str, endpoint_name: str, **filters: str) -> str:
    """The filters: metric, verdict (yes or no), version, and since and until as ISO 8601 times."""
    return f"{monitor_page(base_url, endpoint_name)}/logs{'?' * bool(filters)}{urlencode(filters)}"
