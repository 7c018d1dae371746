"""Addresses of the web pages."""

import re
from urllib.parse import quote, unquote, urlencode

DEFAULT_PORT = 4318
DEFAULT_URL = f"http://127.0.0.1:{DEFAULT_PORT}"

# Browsers resolve "." and ".." however they are encoded, so these names get a "~" in front.
_ONLY_DOTS = re.compile(r"~*\.\.?")


def segment(name: str) -> str:
    """Any name as one segment of a path."""
    return "~" + name if _ONLY_DOTS.fullmatch(name) else quote(name, safe="")


def name_in(path_segment: str) -> str:
    name = unquote(path_segment)
    return name.removeprefix("~") if _ONLY_DOTS.fullmatch(name) else name


def with_query(path: str, /, **values: object) -> str:
    """The path with these values as its query. Those that are None or empty are left out."""
    query = urlencode({key: value for key, value in values.items() if value not in (None, "")}, safe=":")
    return f"{path}?{query}" if query else path


def monitor_page(base_url: str, endpoint_name: str) -> str:
    return f"{base_url.rstrip('/')}/monitors/{segment(endpoint_name)}"


def logs_page(base_url: str, endpoint_name: str, **filters: str) -> str:
    """The address of the logs page. Filters: metric, verdict (yes or no), version, since and until (ISO 8601)."""
    return with_query(f"{monitor_page(base_url, endpoint_name)}/logs", **filters)


def request_page(base_url: str, endpoint_name: str, request_id: str) -> str:
    return f"{monitor_page(base_url, endpoint_name)}/requests/{segment(request_id)}"
