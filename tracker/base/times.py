"""Time stamps and durations. Inside the tracker both are seconds, as floats."""

import re
from bisect import bisect_right
from datetime import UTC, datetime, tzinfo
from numbers import Real
from zoneinfo import ZoneInfo

from tracker.errors import excerpt
from tracker.values import is_missing

MINUTE = 60.0
HOUR = 60 * MINUTE
DAY = 24 * HOUR
YEAR = 365.25 * DAY
SYNCED_FROM = datetime(2001, 1, 1, tzinfo=UTC).timestamp()
"""Clocks that have not been set count from 1970 or 2000."""
YEAR_2100 = 130 * YEAR

EPOCH_LIMITS = (1e11, 1e14, 1e17, 1e20)
"""A stamp's size tells its unit: below these it is in seconds, milli-, micro- and nanoseconds.

Each is the year 5138 in one unit, and 1973 in the next.
"""
TIME_UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "second", "seconds"), 1.0),
    **dict.fromkeys(("min", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hour", "hours"), HOUR),
    **dict.fromkeys(("day", "days"), DAY),
}
DURATION_UNITS = TIME_UNITS | {"": 1.0, "m": MINUTE, "d": DAY}
"""After a number, these letters can mean nothing else."""

_DURATION = re.compile(r"([-+]?[\d.]+(?:e[-+]?\d+)?)\s*([a-z]*)")


def parse_time(raw: object) -> float | None:
    """Epoch seconds from an epoch stamp or ISO 8601, which is in UTC unless it has an offset."""
    stamp = parse_stamp(raw)
    return epoch_seconds(stamp, UTC) if isinstance(stamp, datetime) else stamp


def parse_stamp(raw: object) -> float | datetime | None:
    """Epoch seconds from a number, or a date that may yet lack its zone. None stands for a missing value."""
    if (type(raw) is float or type(raw) is int) and (size := abs(raw)) < EPOCH_LIMITS[-1]:
        ts = float(raw) if size < EPOCH_LIMITS[0] else raw / 1000.0 ** bisect_right(EPOCH_LIMITS, size)
        # Uptimes in nanoseconds, dates run together and 2⁶³ − 1 are as long as the finer stamps.
        if size < EPOCH_LIMITS[1] or SYNCED_FROM <= ts < YEAR_2100:
            return ts
    if is_missing(raw):
        return None
    try:
        if isinstance(raw, str):
            raw = _number_or_date(raw.strip())
            return parse_stamp(raw) if isinstance(raw, float) else raw
        if isinstance(raw, datetime):
            return raw
        if type(raw) not in (bool, int, float) and isinstance(raw, Real):
            return parse_stamp(float(raw))
    except ValueError:
        pass
    raise ValueError(f"{excerpt(raw)} is not a time; use epoch seconds, epoch milliseconds or ISO 8601")


def _number_or_date(text: str) -> float | datetime:
    try:
        return float(text)
    except ValueError:
        return datetime.fromisoformat(text.upper())


def epoch_seconds(moment: datetime, zone: tzinfo, near: float | None = None) -> float:
    """`zone` is that of a moment with no offset.

    The hour in which summer time ends comes twice. The one closer to `near` is taken, or else the first.
    """
    if moment.tzinfo:
        return moment.timestamp()
    first, second = (moment.replace(tzinfo=zone, fold=fold).timestamp() for fold in (0, 1))
    return second if near is not None and abs(second - near) < abs(first - near) else first


def parse_zone(name: object) -> tzinfo:
    """A time zone from its name in the IANA database."""
    try:
        return UTC if str(name).upper() == "UTC" else ZoneInfo(str(name))
    except (KeyError, ValueError, OSError):
        raise ValueError(f"unknown time zone {excerpt(name)}; write one such as Europe/Berlin") from None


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
