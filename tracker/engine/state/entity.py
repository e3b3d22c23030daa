"""All that is known of one entity. It is plain data, so it can be stored."""

import math
from typing import Any

import msgspec

from tracker.base.times import MINUTE, YEAR, format_duration, format_time
from tracker.calibration.events import Watches
from tracker.calibration.forecasts import Pending
from tracker.engine.alarms.state import AlarmState
from tracker.engine.ingest.monitoring.monitor import InputHealth
from tracker.engine.ingest.readings import Placed, Reading
from tracker.engine.messages import Rejected
from tracker.engine.state.clocks import Clock
from tracker.engine.state.rewinds import Rewinds, Waiting
from tracker.engine.state.timeline import Timeline
from tracker.estimators.stepper import FilterState, Stepper

MAX_JUMP = 10 * YEAR
LONGEST_BATCH = 30 * MINUTE
_NUDGE = 1e-6
_MOST_BORROWED = 3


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


class ThrottleState(msgspec.Struct, array_like=True, gc=False):
    """Where an entity stands under its model's limits on publishing."""

    published: dict[str, Any]
    """What the throttle compares of the last posterior that went out."""
    at: float
    held: dict[str, Any] | None = None
    """A newer one, which goes out at the arrival time `due`."""
    due: float = math.inf


class EarlyLabels(msgspec.Struct, array_like=True, gc=False):
    """What has run ahead of an entity's clock: labels, and the posteriors that answer for them."""

    reached: float = -math.inf
    """The entity has been idle up to this time on its clock."""
    due: float = math.inf
    """The arrival time at which it reaches the next label."""
    frontier: float = -math.inf
    """The latest time in the entity's history."""
    offset: float = -math.inf
    """The frontier less the arrival time at which it was set, until a late reading has used it."""


class Entity(msgspec.Struct, array_like=True, gc=False):
    """Its clock is that of its readings' stamps, and runs on with arrival time while none come."""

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
    alarm_state: AlarmState | None = None
    """Its alarms, once a rule has had anything to note."""
    announced: str = ""
    """A digest of what Home Assistant was last told of this entity."""
    routed: dict[str, int] | None = None
    """Digests of the latest samples from routes that ignore repeats."""
    feeds: dict[str, Feed] | None = None
    throttled: ThrottleState | None = None
    early: EarlyLabels | None = None
    """How far time has caught up with `awaited`."""

    inputs: InputHealth = msgspec.field(default_factory=InputHealth)
    clock: Clock = msgspec.field(default_factory=Clock)
    addresses: tuple[str, ...] = ()
    """What came under `id`, but names a device and not a reading."""
    revisions: dict[str, list[tuple[float, dict[str, Any]]]] | None = None
    """The times and values that have come under ids which may yet turn out to be addresses."""
    error: str = ""
    """What the model raised, until it takes a reading again."""
    name: str = ""
    """Its id. Like `topic`, it is set again at each load."""
    published: bytes = b""
    """Its last posterior on `topic`, for a broker that has lost it. A store of format 1 has none."""
    rewinds: Rewinds | None = None
    started_from: dict[str, dict[str, Any]] | None = None
    """The beliefs that a reset gave it in place of the prior. Empty if a store of format 1 had lost them."""
    inherited: bool = False
    """It began with a posterior that the broker retained, and not with a reading or a command."""
    watches: Watches | None = None
    """The chances of events with `within` that wait for their outcomes."""

    @property
    def awaits_readings(self) -> bool:
        """Whether any may score what was said before."""
        return bool(self.forecasts or self.watches)

    @property
    def waiting(self) -> Waiting | None:
        """Set while it has readings that its estimate has not taken in."""
        return self.rewinds.waiting if self.rewinds else None

    @property
    def ts(self) -> float:
        """Its clock: the time of its newest reading."""
        return self.timeline.estimate.ts

    @property
    def learning(self) -> bool:
        """Whether that was the status of its last posterior."""
        return b'"status":"learning"' in self.published

    @property
    def online(self) -> bool:
        """Whether any of its devices is known to be."""
        return self.feeds is not None and any(feed.online for feed in self.feeds.values())

    @property
    def now(self) -> float:
        """The newest time, on its clock, of which anything has been said."""
        known = (self.alarm_state.ts if self.alarm_state else -math.inf, self.ts, 0.0)
        return next(ts for ts in known if ts > -math.inf)

    def idle_for(self, at: float | None) -> float:
        """The seconds that its clock has run on at an arrival time."""
        return 0.0 if at is None else max(0.0, at - self.anchor)

    def arrival_of(self, ts: float) -> float:
        """The arrival time at which its clock, running on, reaches `ts`."""
        return self.anchor + (ts - self.timeline.estimate.ts)

    def predict(self, stepper: Stepper, ahead: float) -> FilterState:
        """What would be shown so many seconds after its newest reading."""
        return stepper.predict(self.timeline.estimate, self.ts + ahead, self.timeline.key)

    def present(self, at: float | None) -> float:
        """An arrival time on the entity's clock, after all its readings. The two clocks may disagree."""
        clock = self.ts
        if clock == -math.inf:
            return at or 0.0
        if at is None:
            return after(clock)
        arrived = at - self.clock.lag if clock == self.last_arrival_stamp else clock + self.idle_for(at)
        return max(after(clock), arrived)

    def is_next(self, ts: float, at: float | None, max_ahead: float) -> bool:
        """Whether a stamp simply moves a sound clock on, so that it can be taken as it is."""
        sound = not (self.clock.stall or self.clock.corrections)
        return (
            sound and 0 < ts - self.timeline.estimate.ts < MAX_JUMP and (at is None or ts <= at + max_ahead)
        )

    def note_arrival(self, accepted: Placed, before: float, at: float) -> None:
        """Learns how a message's arrival relates to its stamps, which moved the clock on from `before`."""
        clock, (newest, reading) = self.clock, accepted[-1]
        if reading.ts is None or newest <= before:
            return
        oldest = newest if len(accepted) == 1 else next(ts for ts, _ in accepted if ts > before)
        lag, held = at - newest, newest - oldest
        if clock.stamped > -math.inf:
            if not clock.steady:
                clock.steady = abs(lag - clock.lag) <= (newest - clock.stamped) / 2
            present = at - clock.lag
            held, fading = present - oldest, clock.batching - (present - clock.stamped) / 10
            held = held if held > fading else fading
        clock.lag, clock.stamped, clock.borrowed = lag, newest, 0
        clock.batching = 0.0 if held < 0 else held if held < LONGEST_BATCH else LONGEST_BATCH

    def stamp(self, reading: Reading, at: float | None) -> float:
        """A time for a reading that has none: on the entity's clock, after all others."""
        timeline, clock = self.timeline, self.clock
        if reading.id in timeline.ids:
            return timeline.ids[reading.id]
        if clock.lag > 0 and not clock.steady:
            # One old stamp may be a slow clock's, but also a lab result's or the end of a backlog.
            same_source = reading.values.keys() <= self.inputs.records.keys()
            clock.borrowed += at != self.anchor
            if not same_source or clock.borrowed > _MOST_BORROWED:
                clock.lag = 0.0
        newest = max(timeline.estimate.ts, self.last_arrival_stamp)
        earliest = after(newest) if newest > -math.inf else 0.0
        self.last_arrival_stamp = ts = earliest if at is None else max(at - clock.lag, earliest)
        return ts

    def label_time(self, ts: float | None, at: float | None) -> float | None:
        """A label's time on its clock. One from a sound clock is taken as it is."""
        if ts is None:
            return None if at is None else at - (self.clock.lag if self.clock.steady else 0.0)
        for correction in self.clock.corrections or ():
            if abs(ts - self.ts) > MAX_JUMP > abs(correction.apply(ts) - self.ts):
                return correction.apply(ts)
        return ts

    def shift(self, seconds: float) -> None:
        """Moves its clock, and all that is remembered on it, without letting time pass."""
        self.timeline.shift(seconds)
        self.inputs.shift(seconds)
        self.last_arrival_stamp += seconds
        self.clock, self.forecasts, self.revisions, self.early = Clock(), None, None, None
        self.watches = None
        for feed in (self.feeds or {}).values():
            feed.since += seconds
        if self.alarm_state:
            self.alarm_state.shift(seconds)
        if self.rewinds:
            self.rewinds.shift(seconds)


def require_not_ahead(ts: float, at: float | None, max_ahead: float) -> None:
    """Refuses a stamp that is more than `max_ahead` seconds after its arrival."""
    if at is not None and ts > at + max_ahead:
        raise Rejected(
            "future",
            f"stamped {format_time(ts)}, in the future: {format_duration(ts - at)} after its arrival, "
            f"and max_ahead is {format_duration(max_ahead)}",
        )


def require_near(ts: float, reference: float | None) -> None:
    """Refuses a jump of over ten years."""
    if reference is not None and abs(ts - reference) > MAX_JUMP:
        raise Rejected(
            "bad_time",
            f"stamped {format_time(ts)}, over ten years from the entity's newest, {format_time(reference)}",
        )


def after(ts: float) -> float:
    """The next time that is told apart from this one."""
    return max(ts + _NUDGE, math.nextafter(ts, math.inf))
