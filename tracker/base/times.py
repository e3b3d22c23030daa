"""Time stamps and durations. Inside the tracker both are seconds, as floats."""

import re
from datetime import UTC, datetime
from numbers import Real

from tracker.errors import excerpt
from tracker.values import is_missing

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 365.25 * DAY
SYNCED_FROM = datetime(2001, 1, 1, tzinfo=UTC).timestamp()
"""Clocks that have not been set count from 1970 or 2000."""

_MILLISECONDS_FROM = 1e11  # As seconds this is the year 5138; as milliseconds, 1973.
DURATION_UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("", "s", "sec", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hour", "hours"), HOUR),
    **dict.fromkeys(("d", "day", "days"), DAY),
}
_DURATION = re.compile(r"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*([a-z]*)")


def parse_time(raw: object) -> float | None:
    """Epoch seconds from epoch seconds, epoch milliseconds or ISO 8601 (UTC unless it has an offset)."""
    if type(raw) is float or type(raw) is int:
        if 0 <= raw < _MILLISECONDS_FROM:
            return float(raw)
        if abs(raw) < 1000 * _MILLISECONDS_FROM:
            return raw / 1000 if abs(raw) >= _MILLISECONDS_FROM else float(raw)
    if is_missing(raw):
        return None
    try:
        if type(raw) not in (bool, int, float) and isinstance(raw, Real):
            return parse_time(float(raw))
        if isinstance(raw, str):
            raw = _number_or_date(raw.strip())
            if isinstance(raw, float):
                return parse_time(raw)
        if isinstance(raw, datetime):
            return (raw if raw.tzinfo else raw.replace(tzinfo=UTC)).timestamp()
    except ValueError:
        pass
    raise ValueError(f"{excerpt(raw)} is not a time; use epoch seconds, epoch milliseconds or ISO 8601")


def _number_or_date(text: str) -> float | datetime:
    try:
        return float(text)
    except ValueError:
        return datetime.fromisoformat(text.upper())


def parse_duration(raw: object) -> float:
    """Seconds from a number, or from text such as `90s`, `5 min`, `6h` or `7 days`."""
    match = _DURATION.fullmatch(str(raw).strip().lower())
    try:
        if match and match[2] in DURATION_UNITS:
            return float(match[1]) * DURATION_UNITS[match[2]]
    except ValueError:
        pass
    raise ValueError(f"{excerpt(raw)} is not a duration; write seconds, or for example 90s, 5min, 6h or 7d")


def format_time(ts: float) -> str:
    """ISO 8601 in UTC, for messages."""
    try:
        return datetime.fromtimestamp(ts, UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    except (OverflowError, OSError, ValueError):
        return f"{ts:g}"


def format_duration(seconds: float) -> str:
    """A duration in its most natural unit, for messages."""
    for unit, size in (("years", YEAR), ("days", DAY), ("h", HOUR), ("min", MINUTE)):
        if abs(seconds) >= 2 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds:.3g} s"
