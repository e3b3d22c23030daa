"""The coordinates in which numbers are searched. Each is 0 at the start, and 1 is a large change.

A positive number's is its logarithm. Any other's is an inverse hyperbolic sine, which is a logarithm far
from zero and still lets the number change its sign.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from fnmatch import fnmatchcase

import numpy as np

from tracker.base.times import DAY, HOUR, MINUTE
from tracker.errors import TrackerError, suggest
from tracker.estimators.tuning import Place, Tunable
from tracker.learning.rounding import rounded
from tracker.numerics.types import Floats, Mask

MOST_NUMBERS = 200
_NEAR_ZERO = 1 / 30
"""Below this share of its starting size, a number is searched on a linear scale."""
_FARTHEST = 60.0


def matches(place: Place, pattern: str) -> bool:
    """A pattern may name a whole section, or a number without its section."""
    return any(fnmatchcase(f".{'.'.join(map(str, place))}.", f"{lead}.{pattern}.*") for lead in ("", "*"))


def free_tunables(
    tunables: Sequence[Tunable], fixed: Collection[str], most: float = MOST_NUMBERS
) -> list[Tunable]:
    """Those that no pattern matches."""
    for pattern in fixed:
        if not any(matches(each.place, pattern) for each in tunables):
            names = [each.name for each in tunables]
            raise TrackerError(f"{pattern!r} matches nothing that is fitted; {suggest(pattern, names)}")
    free = [each for each in tunables if not any(matches(each.place, pattern) for pattern in fixed)]
    if not free:
        raise TrackerError("every number is fixed, so there is nothing to fit")
    if len(free) > most:
        raise TrackerError(f"{len(free)} numbers are free, and the limit is {most}; use --fixed")
    return free


class Space:
    """`floors` gives the least that some noises may be."""

    def __init__(self, tunables: Sequence[Tunable], floors: Mapping[Place, float] | None = None) -> None:
        self.tunables, self.size = tunables, len(tunables)
        places = [each.place for each in tunables]
        self._after = [
            (i, places.index(each.follows)) for i, each in enumerate(tunables) if each.follows in places
        ]
        self.start = np.array([each.value for each in tunables], float)
        self.floors = np.array([(floors or {}).get(place, 0.0) for place in places])
        self._bounds = np.array([each.bounds for each in tunables]).T
        self.noises: Mask = np.array([each.kind == "noise" for each in tunables])
        self.sensor_noises: Mask = self.noises & [bool(each.sensors) for each in tunables]
        self.signed: Mask = np.array([each.kind == "number" for each in tunables])
        units = np.array([each.unit or 0.0 for each in tunables])
        self._sizes = np.where(units > 0, units, np.where(self.start, np.abs(self.start), 1.0))
        self._centres = np.where(self.signed & (units > 0), self.start, 0.0)
        self._scales = np.where(self.signed, np.where(units > 0, units, _NEAR_ZERO * self._sizes), self.start)
        for later, earlier in self._after:
            self.signed[later], self._centres[later] = False, 0.0
            self._scales[later] = self.start[later] - self.start[earlier]
        self._origins = np.where(self.signed, np.arcsinh((self.start - self._centres) / self._scales), 0.0)

    def values(self, x: Floats) -> Floats:
        u = np.clip(x, -_FARTHEST, _FARTHEST) + self._origins
        values = self._centres + self._scales * np.where(self.signed, np.sinh(u), np.exp(u))
        for later, earlier in self._after:
            values[later] += values[earlier]
        return np.asarray(np.where(self.floors, np.hypot(values, self.floors), values).clip(*self._bounds))

    def numbers(self, x: Floats) -> dict[Place, float]:
        return {each.place: v for each, v in zip(self.tunables, self.values(x).tolist(), strict=True)}

    def straight(self, x: Floats, stride: Floats) -> Floats:
        """Where a stride ends if the numbers move in a straight line, and not their coordinates."""
        u = x + self._origins
        signed = np.arcsinh(np.sinh(u) + np.cosh(u) * stride) - self._origins
        return np.where(self.signed, signed, x + np.log(np.maximum(1 + stride, np.exp(-np.abs(stride)) / 2)))

    def mirrored(self, x: Floats, index: int) -> Floats:
        """With one signed number on the other side of zero."""
        return np.where(np.arange(self.size) == index, -x - 2 * self._origins, x)

    def jacobian(self, x: Floats) -> Floats:
        """(numbers, coordinates)"""
        nudges = 1e-4 * np.eye(self.size)
        return np.array([self.values(x + nudge) - self.values(x - nudge) for nudge in nudges]).T / 2e-4

    def sizes(self, x: Floats) -> Floats:
        """What the error of each number is to be compared with. It is 0 for a positive one."""
        given = np.array([bool(each.unit) for each in self.tunables])
        sizes = np.where(given, self._sizes, np.maximum(self._sizes, np.abs(self.values(x))))
        return np.where([each.kind == "number" for each in self.tunables], sizes, 0.0)


def as_written(tunable: Tunable, value: float, precision: float = math.inf) -> float | str:
    """Four significant digits, or as many more as `precision` needs, and a duration with its unit."""
    unit, size = "", 1.0
    if tunable.kind == "duration":
        units = (("days", DAY), ("h", HOUR), ("min", MINUTE))
        unit, size = next((each for each in units if value >= 2 * each[1]), (unit, size))
    step = min(1e-3 * (tunable.unit or abs(value)), precision) / size
    if not step:
        return rounded(value)
    low, high = (bound / size for bound in tunable.bounds)
    number = min(max(round(value / size, -math.floor(math.log10(step))), low), high)
    return f"{number:.15g}{unit}" if unit else number
