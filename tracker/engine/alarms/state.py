"""What an entity stores of its alarms."""

import math

import msgspec

from tracker.decisions.alarms import Alarm


class Snoozed(msgspec.Struct, array_like=True, gc=False):
    """When a rule's snooze ends."""

    until: float
    timed: bool
    """Whether `until` is an arrival time. If the command had none, it is on the entity's clock."""


class Notice(msgspec.Struct, array_like=True, gc=False):
    """What subscribers were told of a change to an alarm."""

    ts: float
    seq: int
    probability: float
    change: str


class AlarmState(msgspec.Struct, array_like=True, gc=False):
    """Every dict is keyed by rule."""

    alarms: dict[str, Alarm] = {}
    """Those raised, or in their dwell."""
    chances: dict[str, float] = {}
    announced: dict[str, str] = {}
    """The severity that subscribers last heard, until they hear that it cleared."""
    snoozes: dict[str, Snoozed] = {}
    ts: float = -math.inf
    """The time, on the entity's clock, of the last probabilities judged."""
    scheduled: float = math.inf
    """The arrival time at which the timers next look at it."""
    reported: dict[str, list[str]] = {}
    """The inputs that have reported since a raised alarm's probability fell below its clear level."""
    notices: dict[str, Notice] = {}
    """The last about each alarm in `announced`."""

    def shift(self, seconds: float) -> None:
        self.ts += seconds
        for rule, alarm in self.alarms.items():
            self.alarms[rule] = Alarm(alarm.severity, None if alarm.since is None else alarm.since + seconds)
        for snooze in self.snoozes.values():
            snooze.until += 0.0 if snooze.timed else seconds

    @property
    def raised(self) -> dict[str, str]:
        return {name: alarm.severity for name, alarm in self.alarms.items() if alarm.severity}
