"""Which numbers an input can plausibly read, by its model's scale and its own last value."""

import math

from tracker.engine.ingest.monitoring.levels import follow, limits
from tracker.engine.ingest.monitoring.state import InputHealth, Level
from tracker.estimators import Input
from tracker.models.censoring import CensoredNumber
from tracker.models.observations import ABSURD
from tracker.models.scale import REACH

CONFIRMATIONS = 3
"""This many different wild values in a row are a real move. A code for an error is always the same."""
ENORMOUS = 1e9
"""Times the last value, or 1, which nothing confirms."""
LARGEST_FIRST = 1e14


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
            self.bounded, (self.low, self.high) = True, limits(scale.low, scale.high)

    def refusal(self, name: str, value: float, ts: float, health: InputHealth) -> str | None:
        """Why a number is absurd, if it is. One that `min` or `max` expressly allows never is."""
        scale, rests = self._scale, value in self.rests
        if scale and self.bounded:
            beyond = max(scale.low - value, value - scale.high)
            if rests or beyond < ABSURD * self._spread or self._declared[value > scale.high]:
                return None
            return f"{value:g} is absurd for a model that expects {scale.low:.4g} to {scale.high:.4g}"
        levels = health.levels = health.levels or {}
        if (level := levels.get(name)) is None:
            largest = ENORMOUS * max(1.0, abs(scale.low), abs(scale.high)) if scale else LARGEST_FIRST
            if abs(value) > min(largest, LARGEST_FIRST) and not self._declared[value > 0]:
                return f"{value:g} is absurdly large"
            levels[name] = Level(ts, value, value, value)
            return None
        if not rests:
            return self._follow(level, value, ts)
        if ts > level.ts:
            follow(level, ts, value, scale.drift if scale else None, rests=True)
        return None

    @property
    def _spread(self) -> float:
        return (self._scale.high - self._scale.low) / (2 * REACH) if self._scale else 0.0

    def _follow(self, level: Level, value: float, ts: float) -> str | None:
        change, drift = abs(value - level.value), self._scale.drift if self._scale else None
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
            follow(level, ts, value, drift, rests=False)
        return None
