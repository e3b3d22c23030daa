"""Tells odometry that has started again from odometry that has been driven."""

import math

from tracker.estimators.localisation.motion import arc_between
from tracker.models.continuous import wrapped

JUMP, TOP_SPEED = 2.0, 20.0
"""Odometry that moves by more than these metres, plus these a second, has been reset."""
_RESET = 0.99
"""The chance that odometry which is back at its origin after a pause was reset, if it could be driven."""
_BRISK = 2.0
"""The metres a second that few robots reach, unless they have been seen to."""


def chance_of_reset(
    last: list[float], end: list[float], age: float, gap: float, fastest: float, turning: float
) -> float:
    """That odometry has started again, and not been driven to where it now is."""
    moved, turned = math.dist(last[:2], end[:2]), abs(wrapped(end[2] - last[2]))
    if moved > JUMP + TOP_SPEED * age:
        return 1.0
    if not gap:
        return 0.0
    paused, too_far = age > 2 * gap, moved > 0.3 + 3 * fastest * age
    if moved >= 0.3 and math.hypot(*end[:2]) < 0.3 * moved:
        if too_far:
            return 1.0 if fastest else 0.5
        return 0.0 if not paused else _RESET if moved > 0.5 * fastest * age or not any(end[:2]) else 0.5
    if not any(end) and turned > 0.3 + (0.0 if paused else 3 * abs(turning) * age):
        return _RESET
    # It may start again from any pose, or else have sped up unheard.
    if paused and moved > max(JUMP, 1.2 * fastest * age):
        return 0.7 if too_far and moved > _BRISK * age else 0.3
    return 0.0


def arc_since_reset(end: list[float], metres: float, radians: float) -> tuple[float, float, float]:
    """The way from the odometry's origin, for a robot that may since have gone and turned so far."""
    if math.hypot(*end[:2]) >= JUMP + metres:
        return 0.0, 0.0, 0.0
    # Odometry that takes its heading from a compass or an IMU keeps that through a reset.
    kept = abs(wrapped(end[2])) > 0.3 + abs(radians)
    return arc_between((0.0, 0.0, end[2] * kept), end)
