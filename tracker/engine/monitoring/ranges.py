"""Which numbers an input can plausibly read, by its model's scale and its own last value."""

import math

from tracker.engine.monitoring.state import InputHealth, Level
from tracker.estimators import Input
from tracker.estimators.censoring import CensoredNumber
from tracker.estimators.scale import REACH

ABSURD = 100.0
"""Standard deviations from all that is expected, at which a number is refused."""
JUMP = 30.0
"""Standard deviations of one change, at which doubling or halving looks like another unit."""
UNSETTLED = 20
CONFIRMATIONS = 3
"""This many different wild values in a row are a real move. A code for an error is always the same."""
ENORMOUS = 1e9
"""Times the last value, or 1, which nothing confirms."""
LARGEST_FIRST = 1e14


class Range:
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
            self.bounded, width = True, scale.high - scale.low
            # Another unit is at least a factor of 2 away, or for a narrow scale an offset.
            below = max(width, -scale.low)
            if scale.low > 0:
                # A quantity that spans orders of magnitude is spread as widely below its scale.
                below = scale.low - scale.low / max(2.0, scale.high / scale.low / 4)
            self.low = scale.low - min(3 * width, below)
            self.high = scale.high + min(3 * width, max(width, abs(scale.high)))

    def refusal(self, name: str, value: float, ts: float, health: InputHealth) -> str | None:
        """Why a number is absurd, if it is. One that `min` or `max` expressly allows never is."""
        if value in self.rests:
            return None
        scale = self._scale
        if scale and self.bounded:
            beyond = max(scale.low - value, value - scale.high)
            if beyond < ABSURD * self._spread or self._declared[value > scale.high]:
                return None
            return f"{value:g} is absurd for a model that expects {scale.low:.4g} to {scale.high:.4g}"
        levels = health.levels = health.levels or {}
        if (level := levels.get(name)) is None:
            largest = ENORMOUS * max(1.0, abs(scale.low), abs(scale.high)) if scale else LARGEST_FIRST
            if abs(value) > min(largest, LARGEST_FIRST) and not self._declared[value > 0]:
                return f"{value:g} is absurdly large"
            levels[name] = Level(ts, value)
            return None
        return self._follow(level, value, ts)

    @property
    def _spread(self) -> float:
        return (self._scale.high - self._scale.low) / (2 * REACH) if self._scale else 0.0

    def _follow(self, level: Level, value: float, ts: float) -> str | None:
        change, jumped = abs(value - level.value), False
        absurd = not self._declared[value > level.value]
        if absurd and change > ENORMOUS * max(1.0, abs(level.value)):
            return f"{value:g} is absurdly far from its last value, {level.value:g}"
        if ts < level.ts:
            return None
        if self._scale and self._scale.drift and change > JUMP * level.step:
            sd = max(self._scale.drift(ts - level.ts), level.step)
            if absurd and change > ABSURD * max(sd, self._spread):
                level.wild = sorted({*level.wild, value})
                if len(level.wild) < CONFIRMATIONS:
                    return f"{value:g} is absurdly far from its last value, {level.value:g}"
            jumped = change > JUMP * sd and change > max(abs(value), abs(level.value)) / 2
        level.unsettled = UNSETTLED if jumped else max(level.unsettled - 1, 0)
        level.ts, level.value, level.step = ts, value, change or level.step
        if level.wild:
            level.wild = []
        return None
