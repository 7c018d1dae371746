"""Names for a database that limits their length. Each depends on nothing but the long one, so all writers agree."""

from hashlib import sha256

LONGEST_KEY = 255


def column_name(name: str, most_bytes: int) -> str:
    """The view's name; else without its `response/llm_judged/`; else cut short and marked, before its last part."""
    unprefixed = name.partition("/llm_judged/")[2] or name
    for candidate in (name, unprefixed):
        if len(candidate.encode()) <= most_bytes:
            return candidate
    check, _, part = unprefixed.rpartition("/")
    end = f"~{_mark(check.lower(), 8)}/{part}"
    return check.encode()[: most_bytes - len(end)].decode(errors="ignore") + end


def key(request_id: str) -> str:
    """The id, unless it is too long for an index or holds a NUL."""
    if len(request_id) <= LONGEST_KEY and "\0" not in request_id:
        return request_id
    end = f"~{_mark(request_id, 32)}"
    return request_id.replace("\0", "\ufffd")[: LONGEST_KEY - len(end)] + end


def _mark(text: str, digits: int) -> str:
    return sha256(text.encode()).hexdigest()[:digits]
