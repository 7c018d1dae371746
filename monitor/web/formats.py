"""Numbers, times and names as the pages write them."""

from datetime import UTC, datetime

from monitor import clock
from monitor.config.judge import GUIDELINES
from monitor.warehouse.evaluated import OVERALL

NOTHING = "–"


def count(number: float | None) -> str:
    return NOTHING if number is None else f"{number:,.0f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def compact(number: float | None) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if number is not None and number >= max(size * 0.99995, 10_000):
            return f"{number / size:.1f}{suffix}"
    return count(number)


def figure(number: float | None) -> str:
    return NOTHING if number is None else count(number) if abs(number) >= 1000 else f"{number:.4g}"


def percent(share: float | None) -> str:
    """Rounding never hides the last failure, or the first."""
    if share is None:
        return NOTHING
    text = f"{share:.1%}"
    if text == "100.0%":
        return "100%" if share > 1 - 1e-9 else ">99.9%"
    if text == "0.0%":
        return "0%" if share < 1e-9 else "<0.1%"
    return text


def duration(ms: float | None) -> str:
    if ms is None:
        return NOTHING
    if ms >= 120_000:
        return f"{ms / 60_000:,.1f} min"
    if ms >= 999.5:
        return f"{ms / 1000:.2f} s"
    return f"{ms:.0f} ms" if ms >= 10 else f"{ms:.2g} ms"


def dollars(usd: float | None) -> str:
    if usd is None:
        return NOTHING
    if usd == 0 or usd >= 0.1:
        return f"${usd:,.2f}"
    return f"${usd:.4f}" if usd >= 0.001 else f"${usd:.6f}" if usd >= 0.000001 else "<$0.000001"


def moment(time: datetime, *, seconds: bool = False) -> str:
    year = "" if time.year == clock.now().year else f" {time.year}"
    return f"{time:%b} {time.day}{year}, {time:%H:%M}" + (f":{time:%S}" if seconds else "")


def ago(time: datetime) -> str:
    seconds = (clock.now() - time).total_seconds()
    for size, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size:
            return f"{counted(int(seconds // size), unit)} ago"
    return "just now"


def iso(time: datetime) -> str:
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def metric_title(metric: str) -> str:
    if metric.startswith(f"{GUIDELINES}/"):
        return f"Guideline: {metric.partition('/')[2]}"
    return "Overall" if metric == OVERALL else metric[:1].upper() + metric[1:].replace("_", " ")
