"""The time of a reading, from the ways in which devices write it."""

from datetime import UTC, datetime, tzinfo
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, PlainValidator

from tracker.base.documents import Section
from tracker.base.times import SYNCED_FROM, epoch_seconds, format_time, parse_stamp, parse_zone
from tracker.config.routes.fields import PathText
from tracker.config.routes.paths import ABSENT, Scope
from tracker.errors import excerpt, suggest
from tracker.values import Number, is_missing

_PER_SECOND = {"seconds": 1.0, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_COUNT = Number(-1e20, 1e20)


def _format(text: str) -> str:
    if "%" not in text:
        if text not in ("auto", *_PER_SECOND):
            hint = suggest(text, ["auto", *_PER_SECOND, "%d.%m.%Y %H:%M"])
            raise ValueError(f"unknown time format; {hint}")
        return text
    example = datetime(2026, 3, 2, tzinfo=UTC)
    if "%y" not in text.lower() or datetime.strptime(example.strftime(text), text).date() != example.date():
        raise ValueError("a time format needs the year, the month and the day")
    return text


def ros_stamp(raw: dict[str, Any]) -> float:
    """Seconds, from ROS 2's `{sec, nanosec}` or ROS 1's `{secs, nsecs}`."""
    seconds = _COUNT(raw.get("sec", raw.get("secs")))
    if seconds is None:
        raise ValueError(f"{excerpt(raw)} has neither sec nor secs")
    return seconds + (_COUNT(raw.get("nanosec", raw.get("nsecs"))) or 0.0) / 1e9


class TimeField(Section):
    """Where a message has its time, and how that is written."""

    path: PathText
    """Where the time is. A message without it is stamped on arrival."""
    format: Annotated[str, AfterValidator(_format)] = "auto"
    """`seconds`, `milliseconds`, `microseconds`, `nanoseconds` or a `strptime` pattern. `auto` reads ISO
    8601, epoch stamps by their size, `{sec, nanosec}` and `{secs, nsecs}`."""
    zone: Annotated[tzinfo, PlainValidator(parse_zone, json_schema_input_type=str)] | None = None
    """The zone of times with no offset, such as `Europe/Berlin`; without it they are refused. In the hour
    that comes twice, the time nearer to the arrival is taken."""
    unsynced: Literal["arrival", "keep", "refuse"] = "arrival"
    """What to do with a time before 2001, which comes from a clock that has not been set."""

    def take(self, scope: Scope, at: float | None) -> float | None:
        """Epoch seconds, or None where the arrival time must stand in."""
        raw = self.path.find(scope)
        ts = None if raw is ABSENT or is_missing(raw) else self._parse(raw, at)
        if ts is None or ts >= SYNCED_FROM or self.unsynced == "keep":
            return ts
        if self.unsynced == "refuse":
            raise ValueError(f"{format_time(ts)} is from a clock that has not been set")
        return None

    def _parse(self, raw: Any, at: float | None) -> float | None:
        if isinstance(raw, dict):
            return ros_stamp(raw)
        if self.format in _PER_SECOND:
            return (_COUNT(raw) or 0.0) / _PER_SECOND[self.format]
        if self.format != "auto":
            return self._place(datetime.strptime(str(raw).strip(), self.format), at)
        try:
            stamp = parse_stamp(raw)
        except ValueError:
            raise ValueError(f"{excerpt(raw)} is not ISO 8601 or an epoch stamp; set time.format") from None
        return self._place(stamp, at) if isinstance(stamp, datetime) else stamp

    def _place(self, moment: datetime, at: float | None) -> float:
        ts = epoch_seconds(moment, self.zone or UTC, at)
        if moment.tzinfo is None and self.zone is None and ts >= SYNCED_FROM:
            raise ValueError(f"{moment.isoformat()} has no offset; set time.zone")
        return ts
