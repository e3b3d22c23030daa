"""All that is known of one entity. It is plain data, so it can be stored."""

import math
from statistics import median_low
from typing import Any

import msgspec

from tracker.calibration.early import EarlyLabels
from tracker.calibration.forecasts import Pending
from tracker.engine.alarm_state import Watch
from tracker.engine.messages import Rejected
from tracker.engine.readings import Reading
from tracker.engine.timeline import Timeline
from tracker.times import YEAR, format_duration, format_time

MAX_JUMP = 10 * YEAR
_NUDGE = 1e-6
_YEAR_1980, _YEAR_2000, _YEAR_2100 = 10 * YEAR, 30 * YEAR, 130 * YEAR


class Feed(msgspec.Struct, array_like=True, gc=False):
    """What a device has said of its availability."""

    device: str
    """Empty if it goes by its entity's id."""
    inputs: list[str]
    online: bool
    since: float = -math.inf
    """When it went offline, on the entity's clock."""

    @property
    def key(self) -> str:
        return repr((self.device, *self.inputs))


class Outgoing(msgspec.Struct, array_like=True, gc=False):
    """Where an entity stands under its model's limits on publishing."""

    said: dict[str, Any]
    """The gist of the last posterior that went out."""
    at: float
    held: dict[str, Any] | None = None
    """A newer one, which goes out at the arrival time `due`."""
    due: float = math.inf


class Entity(msgspec.Struct, array_like=True, gc=False):
    timeline: Timeline
    topic: str
    """Where its posteriors go."""
    seq: int = 0
    last_arrival_stamp: float = -math.inf
    awaited: list[float] = []
    """The times of labels that came before the readings that they score, ascending."""

    # Arrival times, which stay infinite while messages come without one.
    seen: float = math.inf
    """The last sign of life."""
    anchor: float = math.inf
    """When the entity's clock last moved."""
    refresh_at: float = math.inf
    scheduled: float = math.inf
    """When the timers next look at this entity."""

    refresh_wait: float = 0.0
    predicted: float = 0.0
    """How far past the entity's clock the last posterior looked."""
    stale: bool = False
    suspects: tuple[str, ...] = ()
    """What has a suspect notice in force."""
    forecasts: Pending | None = None
    """Those that wait for a reading to score them."""
    watch: Watch | None = None
    """Its alarms, once a rule has had anything to note."""
    announced: str = ""
    """A digest of what Home Assistant was last told of this entity."""
    routed: dict[str, int] | None = None
    """Digests of the latest samples from routes that ignore repeats."""
    feeds: dict[str, Feed] | None = None
    outgoing: Outgoing | None = None
    early: EarlyLabels | None = None
    """How far time has caught up with `awaited`."""

    def present(self, at: float | None) -> float:
        """An arrival time on the entity's clock, after all its readings. The two clocks may disagree."""
        clock = self.timeline.frame.ts
        if clock == self.last_arrival_stamp:
            return self.stamp(Reading(None, None, {}), at)
        return max(_after(clock), clock if at is None else clock + (at - self.anchor))

    def stamp(self, reading: Reading, at: float | None) -> float:
        """A time for a reading that has none: distinct from all others, and in order of arrival."""
        timeline = self.timeline
        if reading.id in timeline.ids:
            return timeline.ids[reading.id]
        if at is None:
            at = _after(timeline.frame.ts) if timeline.frame.ts > -math.inf else 0.0
        ts = max(at, _after(self.last_arrival_stamp))
        while ts <= timeline.frame.ts and timeline.holds(ts):
            ts = _after(ts)
        self.last_arrival_stamp = ts
        return ts

    def reference(self, readings: list[Reading], latest: float) -> float | None:
        """The time that stamps must be near: the entity's clock, or else that of most of the readings."""
        if self.timeline.times:
            return self.timeline.frame.ts
        stamps = [reading.ts for reading in readings if reading.ts is not None and reading.ts <= latest]
        return median_low(stamps) if stamps else None


def require_not_ahead(ts: float, at: float | None, max_ahead: float) -> None:
    if at is not None and ts > at + max_ahead:
        raise Rejected(
            "future",
            f"stamped {format_time(ts)}, in the future: {format_duration(ts - at)} after its arrival, "
            f"and max_ahead is {format_duration(max_ahead)}",
        )


def require_near(ts: float, reference: float | None, *, may_set_clock: bool) -> None:
    """Refuses a jump of over ten years, unless a device that counted from 1970 has learned the date."""
    if reference is None or abs(ts - reference) <= MAX_JUMP:
        return
    if not (may_set_clock and reference < _YEAR_1980 and _YEAR_2000 < ts < _YEAR_2100):
        raise Rejected(
            "bad_time",
            f"stamped {format_time(ts)}, over ten years from the entity's newest, {format_time(reference)}",
        )


def _after(ts: float) -> float:
    return max(ts + _NUDGE, math.nextafter(ts, math.inf))
