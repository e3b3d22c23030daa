"""Which numbers an input can plausibly read: by its model's scale, or else by where it has been so far."""

import math
from collections.abc import Callable

import msgspec

from tracker.estimators import Input
from tracker.models.censoring import CensoredNumber
from tracker.models.observations import ABSURD
from tracker.models.scale import REACH

CONFIRMATIONS = 3
"""This many different wild values in a row are a real move. A code for an error is always the same."""
ENORMOUS = 1e9
"""Times the last value, or 1, which nothing confirms."""
LARGEST_FIRST = 1e14
JUMP, STRIDE = 12.0, 2.5
"""The standard deviations of one change that make a leap: anywhere, and to a place far from all before."""
SETTLED = 10
"""The readings after which the range so far means something."""
BRIEF, LONG, LONGEST = 20, 200, 1000
"""An excursion whose values vary is the new normal after as many readings as came before it, within the last
two. The first holds where the input has been before, or if little came before."""
GLITCH = 5
"""A shorter one teaches nothing by coming back."""


class Excursion(msgspec.Struct, array_like=True, gc=False):
    """Readings since a leap that looks like another unit, or an error code."""

    origin: float
    """The value before it."""
    low: float
    high: float
    count: int = 1


class Level(msgspec.Struct, array_like=True, gc=False):
    """Where an input has been, if its model sets it no bounds."""

    ts: float
    value: float
    least: float
    most: float
    low: float = math.inf
    high: float = -math.inf
    """Its range without the one value at each end, which may be an error code."""
    count: int = 1
    step: float = 0.0
    """Its largest recent change. Like those before, this leaves out excursions."""
    wild: list[float] = []
    """The different values that were refused since the last."""
    excursion: Excursion | None = None
    returned: bool = False
    """Whether an excursion with varying values has ended before."""
    shadow: float | None = None
    """From an excursion until its pull has faded, roughly where the filter stands."""


class PlausibleRange:
    """A number outside `low` and `high` is a stray. It counts as evidence, unless it is absurd."""

    def __init__(self, source: Input) -> None:
        config, parse, self._scale = source.config, source.parse, source.scale
        declared = [getattr(config, key, None) for key in ("min", "max")]
        self._declared = declared[0] is not None, declared[1] is not None
        self.rests = {*(() if config.rests_at == "any" else config.rests_at)}
        """Values that say nothing against the sensor, however odd or constant."""
        if isinstance(parse, CensoredNumber):
            self.rests |= {math.nextafter(parse.below, -math.inf), math.nextafter(parse.above, math.inf)}
        self.low, self.high = -math.inf, math.inf
        self.bounded = False
        if (scale := self._scale) and not scale.drift:
            self.bounded, (self.low, self.high) = True, _limits(scale.low, scale.high)
            if scale.relative and scale.low > 0:
                reach = math.sqrt(scale.high / scale.low)  # Half a width, in logarithms.
                self.low, self.high = min(self.low, scale.low / reach), max(self.high, scale.high * reach)
        self._usual = (-LARGEST_FIRST, LARGEST_FIRST) if config.usual == "any" else config.usual
        if self._usual:
            self.low, self.high = min(self.low, self._usual[0]), max(self.high, self._usual[1])
        self._ordinary = math.inf, -math.inf
        """Where an extreme that recurs is real. Many error codes differ from a reading only by their sign."""
        if scale and (points := scale.thresholds):
            least, most = min(points), max(points)
            low, high = max(_limits(least, most)[0], least - (most - least) / 2), most + (most - least) / 2
            self._ordinary = low if least < 0 else max(low, 0.0), high

    def refusal(self, name: str, value: float, ts: float, levels: dict[str, Level]) -> str | None:
        """Why a number is absurd, if it is. One that `min` or `max` expressly allows never is."""
        scale, rests = self._scale, value in self.rests
        if scale and self.bounded:
            beyond = max(scale.low - value, value - scale.high)
            near = beyond < ABSURD * self._spread or self.low <= value <= self.high
            if rests or near or self._declared[value > scale.high]:
                return None
            return f"{value:g} is absurd for a model that expects {scale.low:.4g} to {scale.high:.4g}"
        if (level := levels.get(name)) is None:
            largest = ENORMOUS * max(1.0, abs(scale.low), abs(scale.high)) if scale else LARGEST_FIRST
            if abs(value) > min(largest, LARGEST_FIRST) and not self._declared[value > 0]:
                return f"{value:g} is absurdly large"
            levels[name] = Level(ts, value, value, value)
            return None
        if not rests:
            return self._follow(level, value, ts)
        if ts > level.ts:
            _take(level, ts, value, scale.drift_between(level.value, value) if scale else None, rests=True)
        return None

    @property
    def _spread(self) -> float:
        return (self._scale.high - self._scale.low) / (2 * REACH) if self._scale else 0.0

    def _follow(self, level: Level, value: float, ts: float) -> str | None:
        change = abs(value - level.value)
        drift = self._scale.drift_between(level.value, value) if self._scale else None
        if self._usual:  # An edit may have set it since the first reading.
            low, high = self._usual
            level.low, level.high = min(level.low, low), max(level.high, high)
            level.least, level.most = min(level.least, low), max(level.most, high)
            level.step, level.count = max(level.step, high - low), max(level.count, SETTLED)
        if not self._declared[value > level.value]:
            wild = change > ENORMOUS * max(1.0, abs(level.value))
            # A return to where it has been is never wild, nor is a late reading far from the newest.
            new = ts >= level.ts and not level.low <= value <= level.high
            far = new and change > ABSURD * max(self._spread, level.step)
            if far and drift and not wild and change > ABSURD * drift(ts - level.ts):
                level.wild = sorted({*level.wild, value})
                wild = len(level.wild) < CONFIRMATIONS
            if wild:
                return f"{value:g} is absurdly far from its last value, {level.value:g}"
        if ts > level.ts or (ts == level.ts and change):
            level.wild.clear()
            if self._ordinary[0] <= value <= self._ordinary[1] and value in (level.least, level.most):
                level.low, level.high = min(level.low, value), max(level.high, value)
            _take(level, ts, value, drift, rests=False)
        return None


def _limits(low: float, high: float) -> tuple[float, float]:
    """Beyond these a number is off a scale: by a factor of 2, or for a narrow one by three widths."""
    width = high - low
    # A quantity that spans orders of magnitude is spread as widely below its scale.
    below = low - low / max(2.0, high / low / 4) if low > 0 else max(width, -low)
    return low - min(3 * width, below), high + min(3 * width, max(width, abs(high)))


def _take(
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
        low, high = _limits(level.low, level.high)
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
