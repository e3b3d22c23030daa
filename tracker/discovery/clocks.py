"""Finds where a type of device writes its time, and whether that clock can be trusted."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import median
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from tracker.base.times import (
    DAY,
    HOUR,
    MINUTE,
    SYNCED_FROM,
    YEAR_2100,
    epoch_seconds,
    format_duration,
    parse_stamp,
)
from tracker.config.routes.paths import ABSENT, Path, Scope
from tracker.config.routes.time_field import ros_stamp
from tracker.discovery.payloads import Pick, Steps, names_of, path_of
from tracker.discovery.streams import Stream, items_of
from tracker.discovery.vocabulary import names_time

_LAYOUTS = (
    "%Y/%m/%d %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%d/%m/%Y %H:%M:%S",
    "%m/%d/%Y %H:%M:%S",
    "%d-%m-%Y %H:%M:%S",
    "%a %b %d %H:%M:%S %Y",
    "%a, %d %b %Y %H:%M:%S GMT",
)
_QUARTER = 15 * MINUTE
_AHEAD = 5 * MINUTE
"""Half of what a model accepts by default."""
_MOST_STREAMS, _MOST_STAMPS = 30, 200

Stamps = list[list[tuple[float | None, Any]]]
"""For each device, arrival times with what its clock said."""


class TimeSource(NamedTuple):
    """By what a route times its readings."""

    time: str | dict[str, str] | None
    """The route's key."""
    words: str
    lag: float = 0.0
    """How long after its time a reading usually arrives."""


def is_time(steps: Steps, values: Sequence[Any]) -> bool:
    """Whether values are dates. A number is one only if its name says so: it may be a meter's total."""
    named = bool(steps) and names_time(names_of(steps)[-1] if names_of(steps) else "")
    stamps = [_parse(it, None) or _parse(it, _layout([it])) for it in (values[0], values[-1])]
    return any(isinstance(it, datetime) or (named and it is not None and it >= SYNCED_FROM) for it in stamps)


def find_clock(streams: Sequence[Stream]) -> tuple[TimeSource, set[Steps]]:
    """The best clock, and the paths of all that keep pace with the arrivals."""
    streams, format = streams[:_MOST_STREAMS], streams[0].format
    found: dict[str, Stamps] = defaultdict(list)
    places: dict[str, Steps] = {}
    for stream in streams:
        for text in format.time or ():
            path = Path(text)
            own = [
                (None if message.retain else message.at, value)
                for message, payload in _spread(stream.sample)
                for item in items_of(format, message, payload)
                if (value := path.find(Scope(item, payload, {}))) is not ABSENT and value is not None
            ]
            found[text] += [own] * bool(own)
        for steps, values in stream.values.items() if format.time is None else ():
            if steps and Pick not in map(type, steps) and (is_time(steps, values) or _is_now(stream, steps)):
                places[text := path_of(steps)] = steps
                found[text].append([(at, it[steps]) for at, it in _spread(stream.rows) if steps in it])
    # A guessed zone could misplace readings by hours, so it is only for a log that has no other times.
    zone = format.zone if streams[0].sample[0][0].at is None else None
    judged = [_judge(text, stamps, zone) for text, stamps in found.items() if stamps]
    if usable := [clock for clock in judged if clock.time]:
        # An item's own time comes before that of its message.
        best = min(usable, key=lambda it: ("$." in str(it.time), round(abs(it.lag) / MINUTE)))
        return best, set(places.values())
    return (judged[0] if judged else TimeSource(None, "arrival")), set(places.values())


def _spread(rows: list[Any]) -> list[Any]:
    return rows if len(rows) <= _MOST_STAMPS else rows[:20] + rows[20 :: len(rows) // _MOST_STAMPS]


def _is_now(stream: Stream, steps: Steps) -> bool:
    for at, record in (stream.rows[0], stream.rows[-1]):
        stamp = _parse(record.get(steps), None)
        if at is None or not isinstance(stamp, float) or stamp < SYNCED_FROM or abs(stamp - at) > DAY:
            return False
    return True


def _parse(raw: Any, layout: str | None) -> float | datetime | None:
    try:
        if layout:
            return datetime.strptime(str(raw).strip(), layout)
        stamp = ros_stamp(raw) if isinstance(raw, dict) else parse_stamp(raw)
    except (ValueError, OverflowError):
        return None
    return None if isinstance(stamp, float) and not 0 <= stamp < YEAR_2100 else stamp


def _layout(values: Sequence[Any], at: float | None = None) -> str | None:
    """The `strptime` pattern of dates that are not ISO 8601. The arrival tells the day from the month."""
    if not isinstance(values[0], str) or ":" not in values[0] or _parse(values[0], None) is not None:
        return None
    fitting = [it for it in _LAYOUTS if all(_parse(value, it) for value in values)]
    return min(fitting, key=lambda it: abs(_seconds(_parse(values[0], it)) - at) if at else 0, default=None)


def _seconds(stamp: float | datetime | None) -> float:
    return epoch_seconds(stamp, UTC) if isinstance(stamp, datetime) else stamp or 0.0


def _judge(path: str, stamps: Stamps, zone: str | None) -> TimeSource:
    def refuse(reason: str) -> TimeSource:
        return TimeSource(None, f"arrival, since {path} {reason}")

    layout = _layout([raw for _, raw in stamps[0]], stamps[0][0][0])
    parsed = [[(at, _parse(raw, layout)) for at, raw in own] for own in stamps]
    if any(stamp is None for own in parsed for _, stamp in own[1:]):
        return refuse("is not always a time")
    parsed = [kept for own in parsed if (kept := [it for it in own if _seconds(it[1]) >= SYNCED_FROM])]
    if not parsed:
        return refuse("has not been set")
    for own in parsed:
        # Lists repeat an arrival, and polls repeat a time.
        if (
            2 * len({stamp for _, stamp in own}) < min(len({at for at, _ in own}), 8)
            and _span(own) > 2 * MINUTE
        ):
            return refuse("stands still")
    time = {"path": path} | ({"format": layout} if layout else {})
    naive = [(at, it) for own in parsed for at, it in own if isinstance(it, datetime) and not it.tzinfo]
    words = path
    if naive:
        arrived = _newest([(at, stamp) for at, stamp in naive if at is not None])
        if not (zone := _zone(arrived) if arrived else zone):
            return refuse("fits no one time zone" if arrived else "has no zone, and was only heard retained")
        time["zone"] = zone
        offset = f"{naive[-1][1].replace(tzinfo=ZoneInfo(zone)):%z}"
        words += f" at UTC{offset[:3]}:{offset[3:]}" + (", going by arrivals" if arrived else ", assumed")
    where = ZoneInfo(zone or "UTC")
    lags = []
    for own in parsed:
        seconds = [(at, epoch_seconds(it, where, at) if isinstance(it, datetime) else it) for at, it in own]
        if newest := _newest([it for it in seconds if it[0] is not None]):
            lags.append(median(at - ts for at, ts in newest))
    if lags and min(lags) < -_AHEAD:
        return refuse(f"is {format_duration(-min(lags))} ahead")
    lag = median(lags) if lags else 0.0
    words += f", {format_duration(lag)} behind" * (lag > MINUTE)
    return TimeSource(time if len(time) > 1 else path, words, lag)


def _span(stamps: list[tuple[float | None, Any]]) -> float:
    times = [at for at, _ in stamps if at is not None]
    return max(times) - min(times) if times else 0.0


def _newest(stamps: list[tuple[Any, Any]]) -> list[tuple[float, Any]]:
    """Of the items of one message, only the last was measured when it was sent."""
    return list(dict(sorted(stamps)).items())


def _zone(arrived: list[tuple[float, datetime]]) -> str | None:
    """A fixed offset that fits nearly all arrivals, or else a zone whose summer time does."""
    offsets = [(at, round((_seconds(stamp) - at) / _QUARTER) * _QUARTER) for at, stamp in arrived]
    usual = sorted(offset for _, offset in offsets)[len(offsets) // 2]
    if not -12 * HOUR <= usual <= 14 * HOUR:
        return None
    tried = offsets[:: 1 + len(offsets) // 50]

    def fits(name: str) -> bool:
        own = [(datetime.fromtimestamp(at, ZoneInfo(name)).utcoffset(), offset) for at, offset in tried]
        return sum(it is not None and it.total_seconds() == offset for it, offset in own) >= 0.9 * len(own)

    fixed = f"Etc/GMT{-usual / HOUR:+.0f}" if usual else "UTC"
    if not usual % HOUR and fits(fixed):
        return fixed
    return next((name for name in sorted(available_timezones()) if "/" in name and fits(name)), None)
