"""What a model expects of a numeric input, by which the engine recognises a faulty sensor."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tracker.models.axes import Axis, Circle, Logarithm

TAIL = 0.01
"""The share of readings that may lie beyond each end of a scale."""
REACH = NormalDist().inv_cdf(1 - TAIL)
_NARROW = 0.02
"""A normal this narrow, as a share of its whole scale, is a value at which the sensor rests."""

Normals = Sequence[tuple[float, float, float]]
"""A mixture, as (weight, mean, sd)."""


@dataclass(frozen=True, slots=True)
class Scale:
    """Nearly all readings lie between `low` and `high`, whatever the hidden state."""

    low: float
    high: float
    noisy: bool = True
    """Whether the model takes each reading to have noise of its own, so that it cannot stay constant."""
    rests: tuple[float, ...] = ()
    """Values at which a sound sensor may stay, as a light meter does at 0."""
    drift: Callable[[float], float] | None = None
    """For an input that wanders without bound: the sd of the change between readings so many seconds apart.

    The scale then holds only at the start.
    """
    thresholds: tuple[float, ...] = ()
    """The points that the model compares readings with. A value among or near them is no error code."""
    normals: tuple[tuple[float, float], ...] = ()
    """The means and sds that the model describes readings by. A change of units moves them all."""
    relative: bool = False
    """Whether it is a log scale. `drift` is then that of the logarithm."""

    @classmethod
    def normal(
        cls,
        mean: float,
        sd: float,
        rests: tuple[float, ...] = (),
        drift: Callable[[float], float] | None = None,
        noise: float = 0.0,
    ) -> "Scale":
        """`noise` is the sensor's own part of `sd`, where the rest is that of what it reads."""
        normals = tuple((mean, each) for each in (noise, math.sqrt(max(sd**2 - noise**2, 0))) if each)
        return cls(mean - REACH * sd, mean + REACH * sd, rests=rests, drift=drift, normals=normals)

    @classmethod
    def on_axis(
        cls, axis: Axis, mean: float, sd: float, drift: Callable[[float], float] | None, noise: float
    ) -> "Scale":
        """`normal`, where the numbers describe a reading's point on an axis."""
        scale = cls.normal(mean, sd, drift=drift, noise=noise)
        if isinstance(axis, Circle):
            return cls(axis.low, axis.high)
        if isinstance(axis, Logarithm):
            low, median, high = axis.value(np.array([scale.low, mean, scale.high])).tolist()
            normals = tuple((median, median * each) for _, each in scale.normals)
            return cls(low, high, drift=drift, normals=normals, relative=True)
        return scale

    def drift_between(self, old: float, new: float) -> Callable[[float], float] | None:
        """`drift` in the input's own units, for a change from one value to another."""
        if not (self.relative and (drift := self.drift)) or min(old, new) <= 0:
            return self.drift
        # By their logarithmic mean, so that the change is as many sds as that of the logarithm is.
        size = new if math.isclose(old, new) else (new - old) / (math.log(new) - math.log(old))
        return lambda seconds: size * drift(seconds)

    @classmethod
    def of_states(cls, states: Sequence[Normals]) -> "Scale":
        """For an input with a mixture of normals in each hidden state."""
        from tracker.numerics.gaussian import mixture_quantile  # Loads Numba, which a scale need not.

        low = min(mixture_quantile(np.array(parts), TAIL) for parts in states)
        high = max(mixture_quantile(np.array(parts), 1 - TAIL) for parts in states)
        off = any(abs(mean) < sd < _NARROW * (high - low) for parts in states for _, mean, sd in parts)
        normals = tuple((float(mean), float(sd)) for parts in states for _, mean, sd in parts)
        return cls(low, high, rests=(0.0,) if off else (), normals=normals)

    @classmethod
    def of_thresholds(cls, points: Sequence[float]) -> "Scale":
        """For a model that only compares readings with some points, which tell no more than their size."""
        size = max(1.0, *map(abs, points))
        return cls(-size, size, False, (), lambda seconds: 10 * size, tuple(points), normals_at(points))

    def union(self, other: "Scale") -> "Scale":
        """What either of two models expects."""
        drifts = [scale.drift for scale in (self, other) if scale.drift]
        return Scale(
            min(self.low, other.low),
            max(self.high, other.high),
            self.noisy and other.noisy,
            (*self.rests, *other.rests),
            (lambda seconds: max(drift(seconds) for drift in drifts)) if drifts else None,
            (*self.thresholds, *other.thresholds),
            (*self.normals, *other.normals),
            self.relative,
        )


def normals_at(points: Sequence[float]) -> tuple[tuple[float, float], ...]:
    """`Scale.normals` for a model that has only points to compare readings with."""
    span = max(points) - min(points)
    return tuple((point, span / 2) for point in points if span)
