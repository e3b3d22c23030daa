"""One alarm rule as a state machine over a probability. Times are on the entity's clock."""

import math

import msgspec

from tracker.config.alarm import AlarmConfig, half_the_odds

URGENT = "urgent"


class Alarm(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One rule's state for one entity."""

    severity: str | None = None
    """None unless it is raised."""
    since: float | None = None
    """When the dwell began, while one is running."""


QUIET = Alarm()


def dwell_end(rule: AlarmConfig, alarm: Alarm) -> float:
    """When the running dwell would raise the alarm; infinity if none is running."""
    return math.inf if alarm.since is None else alarm.since + rule.dwell


def judge(rule: AlarmConfig, alarm: Alarm, ts: float, probability: float, *, evidence: bool = True) -> Alarm:
    """The alarm after one more probability. Without `evidence` behind it, that can raise but never lower.

    A dwell is called off only below the clear level. Were it the raise level, a probability that hovers
    there would restart the dwell for ever.
    """
    if rule.urgent is not None and probability >= rule.urgent:
        return Alarm(URGENT)
    low = probability < rule.clear_level
    if alarm.severity:
        if not evidence:
            return alarm
        if low:
            return QUIET
        if alarm.severity == URGENT and rule.urgent and probability >= half_the_odds(rule.urgent):
            return alarm
        return Alarm(rule.severity)
    if probability >= rule.level:
        since = ts if alarm.since is None else min(ts, alarm.since)
        return Alarm(rule.severity) if ts >= since + rule.dwell else Alarm(since=since)
    return QUIET if low and (evidence or ts >= dwell_end(rule, alarm)) else alarm
