"""Judges an input that may wander anywhere by where it has been so far."""

import math
from collections.abc import Callable

from tracker.engine.ingest.monitoring.state import Excursion, Level

JUMP, STRIDE = 12.0, 2.5
"""The standard deviations of one change that make a leap: anywhere, and to a place far from all before."""
SETTLED = 10
"""The readings after which the range so far means something."""
BRIEF, LONG, LONGEST = 20, 200, 1000
"""An excursion whose values vary is the new normal after as many readings as came before it, within the last
two. The first holds where the input has been before, or if little came before."""
GLITCH = 5
"""A shorter one teaches nothing by coming back."""


def limits(low: float, high: float) -> tuple[float, float]:
    """Beyond these a number is off a scale: by a factor of 2, or for a narrow one by three widths."""
    width = high - low
    # A quantity that spans orders of magnitude is spread as widely below its scale.
    below = low - low / max(2.0, high / low / 4) if low > 0 else max(width, -low)
    return low - min(3 * width, below), high + min(3 * width, max(width, abs(high)))


def follow(
    level: Level, ts: float, value: float, drift: Callable[[float], float] | None, *, rests: bool
) -> None:
    """Takes the next number. `drift` gives the sd of a change over so many seconds."""
    if (excursion := level.excursion) and (rests or not _goes_on(level, excursion, value)):
        level.excursion = None
    elif excursion is None and drift and not rests and _is_leap(level, ts, value, drift):
        level.excursion = Excursion(level.value, value, value)
        level.shadow = level.value if level.shadow is None else level.shadow
    elif excursion is None:
        if not level.low <= value <= level.high:
            _widen(level, value)
        if level.low <= min(value, level.value) and max(value, level.value) <= level.high:
            level.step = max(abs(value - level.value), 0.999 * level.step)
        level.count += 1
    if level.shadow is not None:
        level.shadow = _shadow(level, level.shadow, ts, value, drift) if drift else None
    level.ts, level.value = ts, value


def _shadow(
    level: Level, last: float, ts: float, value: float, drift: Callable[[float], float]
) -> float | None:
    """Where a local level filter stands after an excursion has pulled at it; None once it has caught up."""
    sd = drift(ts - level.ts)
    # The signal-to-noise ratio, and the steady gain that it gives.
    ratio = 2 * max((sd / drift(0.0)) ** 2 - 1, 0.0)
    gain = max(2 / (1 + math.sqrt(1 + 4 / ratio)) if ratio else 0.0, 1 / (level.count + 1))
    now = last + gain * (value - last)
    return now if level.excursion or abs(now - value) > STRIDE * sd else None


def _widen(level: Level, value: float) -> None:
    if value != level.least:
        level.low, level.least = min(level.low, max(value, level.least)), min(value, level.least)
    if value != level.most:
        level.high, level.most = max(level.high, min(value, level.most)), max(value, level.most)
    if level.least == 0:
        level.low = 0.0  # That is where many quantities rest.


def _is_leap(level: Level, ts: float, value: float, drift: Callable[[float], float]) -> bool:
    change, (smaller, larger) = abs(value - level.value), sorted((abs(value), abs(level.value)))
    if change <= larger / 2 or level.value == 0 or value == level.least == 0:
        return False  # Many quantities leave 0, and return to it, with a leap.
    if level.count >= SETTLED and level.low < level.high and not level.low <= value <= level.high:
        low, high = limits(level.low, level.high)
        if not low <= value <= high and value in (level.least, level.most):
            return True
        if (not low <= value <= high or larger > 10 * smaller > 0) and change > STRIDE * drift(ts - level.ts):
            return True
        if larger > 100 * smaller > 0:
            return True
    return change > 3 * level.step and change > JUMP * drift(ts - level.ts)


def _goes_on(level: Level, excursion: Excursion, value: float) -> bool:
    """It ends where most of the leap is undone. Values that vary are real, if they last or come back."""
    away = abs(level.value - excursion.origin)
    ended = abs(value - excursion.origin) < away / 2 < abs(value - level.value)
    if not level.low <= level.value <= level.high:
        outside = excursion.high < level.low or level.high < excursion.low
        abrupt = abs(value - level.value) > max(abs(value), abs(level.value)) / 2
        ended |= level.low <= value <= level.high and (outside or abrupt)
        ended |= value * level.value < 0 < value * excursion.origin and excursion.low == excursion.high
    if not ended:
        excursion.low, excursion.high = min(excursion.low, value), max(excursion.high, value)
        excursion.count += 1
    if excursion.low < excursion.high:
        familiar = level.low <= excursion.low and excursion.high <= level.most
        longest = BRIEF if familiar or level.count < SETTLED else min(max(LONG, level.count), LONGEST)
        recurs = ended and excursion.count >= GLITCH
        if (level.returned and recurs) or excursion.count > longest:
            level.low, level.high = min(level.low, excursion.low), max(level.high, excursion.high)
            level.step = max(level.step, away)
            return False
        level.returned |= recurs
    return not ended
