"""Sensors with a limited range, whose readings beyond it say only which side the value is on."""

import math
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from tracker.base.documents import Section
from tracker.config.model import InputConfig
from tracker.errors import Invalid, excerpt
from tracker.models.axes import LINE, LOGARITHM, Axis, Circle
from tracker.values import LARGEST, Number

Bounded = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]

UNREAD_BOUND = "is not a number; to read it as a bound"
"""In the refusal of a word such as `Low` by an input that has no such limit."""

_WORDS = {"low": -1, "lo": -1, "high": 1, "hi": 1}
_FAR = 20.0
_SIGNS = {"<": -1, "≤": -1, ">": 1, "≥": 1}


class Censored(Section):
    """The ends of what a sensor can measure. A reading at an end is still a measurement."""

    below: Bounded | None = None
    """A smaller number, `Low`, `Lo` or `<LIMIT` says only that the sensor would have read less than this."""
    above: Bounded | None = None
    """A larger number, `High`, `Hi` or `>LIMIT` says only that it would have read more than this."""

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.below is None and self.above is None:
            raise Invalid("give 'below', 'above' or both")
        if self.below is not None and self.above is not None and self.below >= self.above:
            raise Invalid(f"'above' must be more than 'below', which is {self.below:g}", "above")
        return self


class NumericInput(InputConfig):
    """An input that reads one number."""

    min: Bounded | None = None
    """A smaller number is rejected."""
    max: Bounded | None = None
    """A larger number is rejected."""
    censored: Censored | None = None
    """The ends of the sensor's range, beyond which a reading counts as a bound."""
    missing_below: Bounded | None = None
    """Smaller numbers are a device's error codes, and count as missing."""

    @model_validator(mode="after")
    def _range_is_not_empty(self) -> Self:
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise Invalid(f"max must be above min, which is {self.min:g}", "max")
        return self

    def require_axis(self, axis: Axis, *path: str) -> None:
        """Raises `Invalid`, for the input at `path`, if its limits make no sense on this axis."""
        limits = self.censored.model_dump(exclude_none=True) if self.censored else {}
        if limits and axis.turn:
            raise Invalid("an angle has no above or below", *path, "censored")
        for key, limit in limits.items():
            if axis is LOGARITHM and limit <= 0:
                cause = "on a log scale this must be above 0, such as half the smallest step of the sensor"
                raise Invalid(cause, *path, "censored", key)


class CensoredNumber:
    """Parses a `NumericInput`'s values to floats.

    A censored reading becomes the nearest float beyond its limit, so `value < below` or `value > above`
    tells it from a measurement, and the value itself is the limit.
    """

    __slots__ = ("_least", "_missing_below", "_most", "_number", "above", "axis", "below")
    form = Number.form

    def __init__(self, config: NumericInput, axis: Axis = LINE) -> None:
        limits, self.axis = config.censored, axis
        self.below = -math.inf if limits is None or limits.below is None else limits.below
        self.above = math.inf if limits is None or limits.above is None else limits.above
        self._missing_below = -math.inf if config.missing_below is None else config.missing_below
        low, high = config.min, config.max
        if isinstance(axis, Circle):
            # Either convention is understood, but an error code such as 999 must not count as a direction.
            low = axis.low - 0.501 * axis.turn if low is None else low
            high = axis.high + 0.501 * axis.turn if high is None else high
        self._number = Number(low, high)
        # A device gives a number near its limit for a bound. One far beyond that is a fault.
        least = -self.below if self.below > 0 else self.below - _FAR * max(1.0, -self.below)
        self._least = least if config.min is None else config.min
        self._most = self.above + _FAR * max(1.0, abs(self.above)) if config.max is None else config.max

    def side(self, value: float) -> int:
        """-1 for a parsed value that means "below the range", 1 for "above it", and 0 for a measurement."""
        return int(value > self.above) - int(value < self.below)

    def __call__(self, raw: object) -> float | None:
        if isinstance(raw, str) and (side := self._written_side(raw)):
            return self.beyond(side)
        number = _ANY_NUMBER(raw)
        if number is None or number < self._missing_below:
            return None
        side = self.side(number)
        self._number(number)
        if side and not self._least <= number <= self._most:
            raise ValueError(f"{number:g} is absurdly far beyond what the sensor can measure")
        if number <= 0 and not side and self.axis is LOGARITHM:
            raise ValueError(f"{number:g} has no logarithm; to read it as a bound, set 'censored.below'")
        return self.beyond(side) if side else number

    def points(self, values: Any) -> tuple[Any, Any]:
        """For a parsed value or an array of them: its point on the axis, and what its log-likelihood gains.

        The point of a censored reading lies just beyond that of its limit.
        """
        if self.axis is not LOGARITHM:
            return values, 0.0
        points, (below, above) = self.axis.point(values), self.limits
        measured = (self.below <= values) & (values <= self.above)
        points = np.where(measured, np.minimum(np.maximum(points, below), above), points)
        points[values < self.below] = math.nextafter(below, -math.inf)
        points[values > self.above] = math.nextafter(above, math.inf)
        return points, np.where(measured, self.axis.log_slope(points), 0.0)

    @property
    def limits(self) -> tuple[float, float]:
        """The points of `below` and `above`."""
        below, above = (x if math.isinf(x) else float(self.axis.point(x)) for x in (self.below, self.above))
        return below, above

    def beyond(self, side: int) -> float:
        """The parsed value of any reading that is censored on that side."""
        return math.nextafter(self.below if side < 0 else self.above, side * math.inf)

    def _written_side(self, raw: str) -> int:
        """The side that text such as "Low" or ">400" names, or 0."""
        text = raw.strip().casefold()
        side = _WORDS.get(text) or _SIGNS.get(text[:1], 0)
        if not side:
            return 0
        key, limit = ("below", self.below) if side < 0 else ("above", self.above)
        if math.isinf(limit):
            raise ValueError(f"{excerpt(raw)} {UNREAD_BOUND}, set 'censored.{key}'")
        if text not in _WORDS:
            stated = _ANY_NUMBER(text[1:].removeprefix("="))
            if stated is None or side * (stated - limit) < 0:
                raise ValueError(f"{excerpt(raw)} does not match 'censored.{key}', which is {limit:g}")
        return side


_ANY_NUMBER = Number()
