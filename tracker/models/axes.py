"""The axis on which a quantity's belief is normal: the quantity itself, its logarithm, or a circle.

Readings, beliefs and bounds are in the quantity's own units everywhere else. A `point` is a place on the
axis. Methods that take `Any` take numbers or arrays.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from tracker.base.documents import Section
from tracker.errors import Invalid
from tracker.numerics.types import Floats
from tracker.values import LARGEST

Belief = dict[str, Any]
"""`mean`, `sd` and `quantiles`."""

QUANTILES = ("0.05", "0.5", "0.95")
_LOW, _MEDIAN, _HIGH = QUANTILES
_REACH = NormalDist().inv_cdf(float(_HIGH))
_FARTHEST = math.log(LARGEST)
_NARROW = 0.07
"""In turns. A normal this narrow has nothing on the far side of its circle."""
_ORDERS = np.arange(1, 21)
"""The terms of the Fourier series of any wider one."""


def normal_belief(mean: float, sd: float) -> Belief:
    """A normal distribution, as `summarise` gives a continuous variable."""
    quantiles = {_LOW: mean - _REACH * sd, _MEDIAN: mean, _HIGH: mean + _REACH * sd}
    return {"mean": mean, "sd": sd, "quantiles": quantiles}


@cache
def _normal_between() -> Callable[[float, float, float, float], float]:
    from tracker.numerics.gaussian import normal_between  # Loads Numba, which an axis need not.

    return normal_between


@dataclass(frozen=True)
class Axis:
    """A line, on which a point is the quantity itself."""

    @property
    def turn(self) -> float:
        """A whole turn of an angle, and 0 for any other quantity."""
        return 0.0

    def __str__(self) -> str:
        return "linear"

    def point(self, value: Any) -> Any:
        return value

    def value(self, point: Any) -> Any:
        return point

    def log_slope(self, point: Any) -> Any:
        """What turns a log density of points into one of values."""
        return 0.0

    def near(self, value: Any, other: Any) -> Any:
        """The same value, as close to `other` as it can be written."""
        return value

    def moments(self, mean: Any, sd: Any) -> tuple[Any, Any]:
        """The quantity's mean and sd, where those of its point are these."""
        return mean, sd

    def belief(self, mean: float, sd: float) -> Belief:
        """About the quantity, where its point is normal."""
        return normal_belief(mean, sd)

    def beliefs(self, means: Floats, sds: Floats) -> tuple[Floats, Floats, Floats]:
        """`belief` for many: means and sds (rows,), and quantiles (rows, 3)."""
        quantiles = self.value(means[:, None] + np.outer(sds, [-_REACH, 0, _REACH]))
        return *self.moments(means, sds), quantiles

    def normal(self, mean: float, sd: float) -> tuple[float, float]:
        """The inverse of `moments`. Raises `Invalid` for a mean that the quantity cannot have."""
        return mean, sd

    def span(self, low: float, high: float) -> tuple[float, float] | None:
        """The points of a range of values; None if the quantity cannot be in it. It is not for an angle."""
        return low, high

    def between(self, mean: float, sd: float, low: float, high: float) -> float:
        """P(low < quantity < high), where its point is normal."""
        return float(_normal_between()(mean, sd, low, high))

    def to_points(self, belief: Belief) -> Belief:
        """A belief about the quantity, as one about its point."""
        return belief

    def to_values(self, belief: Belief) -> Belief:
        """The reverse."""
        return belief


@dataclass(frozen=True)
class Logarithm(Axis):
    """A positive quantity, whose point is its natural logarithm. What it gives stops at `LARGEST`."""

    def __str__(self) -> str:
        return "on a log scale"

    def point(self, value: Any) -> Any:
        return np.log(np.maximum(value, math.ulp(0.0)))

    def value(self, point: Any) -> Any:
        return np.exp(np.minimum(point, _FARTHEST))

    def log_slope(self, point: Any) -> Any:
        return -point

    def moments(self, mean: Any, sd: Any) -> tuple[Any, Any]:
        variance = np.square(sd)
        return self.value(mean + variance / 2), self.value(mean + variance) * np.sqrt(-np.expm1(-variance))

    def belief(self, mean: float, sd: float) -> Belief:
        return self.to_values(normal_belief(mean, sd))

    def normal(self, mean: float, sd: float) -> tuple[float, float]:
        if mean <= 0:
            raise Invalid(f"a quantity on a log scale cannot have a mean of {mean:g}")
        variance = float(np.logaddexp(0.0, 2 * (self.point(sd) - math.log(mean))))
        return math.log(mean) - variance / 2, math.sqrt(variance)

    def span(self, low: float, high: float) -> tuple[float, float] | None:
        return (math.log(low) if low > 0 else -math.inf, math.log(high)) if high > 0 else None

    def between(self, mean: float, sd: float, low: float, high: float) -> float:
        return super().between(mean, sd, *span) if (span := self.span(low, high)) else 0.0

    def to_points(self, belief: Belief) -> Belief:
        points = {level: float(self.point(value)) for level, value in belief["quantiles"].items()}
        sd = (points[_HIGH] - points[_LOW]) / (2 * _REACH)
        return belief | {"mean": points[_MEDIAN], "sd": sd, "quantiles": points}

    def to_values(self, belief: Belief) -> Belief:
        mean, sd = self.moments(belief["mean"], belief["sd"])
        values = {level: float(self.value(point)) for level, point in belief["quantiles"].items()}
        return {"mean": float(mean), "sd": float(sd), "quantiles": values}


@dataclass(frozen=True)
class Circle(Axis):
    """An angle from `low` to `high`, which are one direction. Its point goes on past them, turn after turn.

    Quantiles ascend around the mean, so they may pass either end.
    """

    low: float
    high: float

    @property
    def turn(self) -> float:
        return self.high - self.low

    def __str__(self) -> str:
        return f"an angle with a turn of {self.turn:.4g}"

    def value(self, point: Any) -> Any:
        return self.near(point, self.low + self.turn / 2)

    def near(self, value: Any, other: Any) -> Any:
        return value - self.turn * ((value - other + self.turn / 2) // self.turn)

    def moments(self, mean: Any, sd: Any) -> tuple[Any, Any]:
        """The sd is that of the error the short way round."""
        terms = (-1.0) ** _ORDERS * self._fourier(sd) / np.square(math.pi * _ORDERS)
        wide = self.turn * np.sqrt(np.maximum(1 / 12 + terms.sum(axis=-1), 0.0))
        return self.value(mean), np.where(sd > _NARROW * self.turn, wide, sd)

    def belief(self, mean: float, sd: float) -> Belief:
        mean = self.value(mean)
        if sd <= _NARROW * self.turn:
            return normal_belief(mean, sd)
        return normal_belief(mean, float(self._reach(sd)) / _REACH) | {"sd": float(self.moments(0, sd)[1])}

    def beliefs(self, means: Floats, sds: Floats) -> tuple[Floats, Floats, Floats]:
        reaches, wide = _REACH * sds, sds > _NARROW * self.turn
        reaches[wide] = self._reach(sds[wide])
        means, sds = self.moments(means, sds)
        return means, sds, means[:, None] + np.outer(reaches, [-1, 0, 1])

    def between(self, mean: float, sd: float, low: float, high: float) -> float:
        mean, low, high = self.value(mean), max(low, self.low), min(high, self.high)
        if low >= high:
            return 0.0
        if sd <= _NARROW * self.turn:
            return sum(Axis().between(mean + k * self.turn, sd, low, high) for k in (-1, 0, 1))
        below, within = (self._from_mean(self._fourier(sd), (x - mean) / self.turn) for x in (low, high))
        return max(float(within - below), 0.0)

    def to_values(self, belief: Belief) -> Belief:
        """No belief is wider than one that holds every direction alike."""
        mean, quantiles = self.value(belief["mean"]), {}
        for level, point in belief["quantiles"].items():
            least, most = (
                (-0.5, 0.5) if level == _MEDIAN else sorted((float(level) - 0.5, 0.5 - float(level)))
            )
            quantiles[level] = mean + min(max(point - belief["mean"], least * self.turn), most * self.turn)
        return {"mean": mean, "sd": min(belief["sd"], self.turn / math.sqrt(12)), "quantiles": quantiles}

    def _fourier(self, sd: Any) -> Any:
        """The wrapped normal's coefficients (Mardia and Jupp 2000, section 3.5.7)."""
        return np.exp(-2 * np.square(np.multiply.outer(sd, math.pi * _ORDERS / self.turn)))

    def _reach(self, sd: Any) -> Any:
        """From the mean to the upper quantile, by Newton's method."""
        half = float(_HIGH) - 0.5
        turns, terms = np.minimum(_REACH * sd / self.turn, half), self._fourier(sd)
        for _ in range(5):
            density = 1 + 2 * np.sum(terms * np.cos(np.multiply.outer(turns, math.tau * _ORDERS)), axis=-1)
            turns = turns - (self._from_mean(terms, turns) - half) / density
        return turns * self.turn

    @staticmethod
    def _from_mean(terms: Any, turns: Any) -> Any:
        """The probability between the mean and so many turns from it, with their sign."""
        waves = np.sin(np.multiply.outer(turns, math.tau * _ORDERS)) / (math.pi * _ORDERS)
        return turns + np.sum(terms * waves, axis=-1)


LINE, LOGARITHM = Axis(), Logarithm()
RADIANS, DEGREES = Circle(-math.pi, math.pi), Circle(0.0, 360.0)


def _angle(raw: Any) -> Any:
    if isinstance(raw, str):
        if (word := raw.casefold()) not in ("true", "false", "radians", "degrees"):
            raise ValueError("expected true for radians, degrees, or the ends of a turn such as [-180, 180]")
        return word if word == "degrees" else word != "false"
    return raw


class OnAxis(Section):
    """A quantity that may be an angle, or on a log scale."""

    log: bool | None = None
    """Whether it is on a log scale. Its `mean` and every spread are then those of the natural logarithm, so
    that 0.1 is about 10%. Readings, limits and beliefs stay in the quantity's own units."""
    angle: Annotated[
        bool | Literal["degrees"] | Annotated[list[float], Field(min_length=2, max_length=2)] | None,
        BeforeValidator(_angle),
    ] = None
    """Makes it an angle: `true` is radians from -π to π, and `degrees` is from 0 to 360. Or give the ends of
    a turn, such as `[-180, 180]`."""

    @model_validator(mode="after")
    def _has_one_axis(self) -> Self:
        if self.log and self.angle:
            raise Invalid("an angle cannot be on a log scale", "log")
        if isinstance(self.angle, list) and not 1 / LARGEST < self.angle[1] - self.angle[0] < LARGEST:
            raise Invalid("the second end of a turn must be above the first", "angle")
        return self

    @property
    def axis(self) -> Axis:
        if isinstance(self.angle, list):
            return Circle(*self.angle)
        if self.angle:
            return DEGREES if self.angle == "degrees" else RADIANS
        return LOGARITHM if self.log else LINE
