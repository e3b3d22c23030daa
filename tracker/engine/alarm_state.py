"""What an entity stores of its alarms."""

import math

import msgspec

from tracker.decisions.alarms import Alarm


class Snoozed(msgspec.Struct, array_like=True, gc=False):
    until: float
    timed: bool
    """Whether `until` is an arrival time. If the command had none, it is on the entity's clock."""


class Watch(msgspec.Struct, array_like=True, gc=False):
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

    @property
    def raised(self) -> dict[str, str]:
        return {name: alarm.severity for name, alarm in self.alarms.items() if alarm.severity}
