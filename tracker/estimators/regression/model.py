"""A belief about a number, from estimates of it and from how they have erred."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from tracker.base.documents import Duration, PositiveDuration, Section
from tracker.config.model import EventConfig, InputConfig, ModelConfig
from tracker.errors import Invalid
from tracker.estimators.capabilities import Sample
from tracker.estimators.fitting import Fitter
from tracker.estimators.protocol import QUANTILES, Beliefs, Estimator, Input, Step, Variable
from tracker.estimators.regression.estimates import EstimateParser
from tracker.models.emissions import GaussianConfig
from tracker.models.observations import ABSURD
from tracker.models.scale import Scale
from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats
from tracker.values import Number

LEVELS = (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)
_NORMAL = NormalDist()
_SCORES = np.array([_NORMAL.inv_cdf(level) for level in LEVELS])
_GRID = np.array([_NORMAL.inv_cdf((place + 0.5) / 200) for place in range(200)])
_PUBLISHED = np.array([LEVELS.index(float(level)) for level in QUANTILES])
_MEAN, _SD, _AGE, _NOISE = range(4)


class EstimateConfig(InputConfig):
    """Estimates of the variable. Each is a number or, if `sd` is not set here, may have a `mean` and `sd`."""

    sd: float | None = Field(default=None, gt=0)
    """That of every estimate's error. Without it, one that gives none takes the prior's."""
    gain: float = 1.0
    """What each estimate is first multiplied by."""
    offset: float = 0.0
    """What is then added to it."""


class Errors(Section):
    """How far the truth has lain from the belief's mean, in units of the estimate's sd."""

    at: list[float] = Field(min_length=1, max_length=64)
    """Ascending means. The errors are interpolated between them, and stay the same beyond them."""
    quantiles: list[tuple[float, float, float, float, float, float, float]]
    """For each: the errors' quantiles at 1, 5, 25, 50, 75, 95 and 99%."""

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        _require_table("at", self.at, quantiles=self.quantiles)
        if any(low > high for row in self.quantiles for low, high in pairwise(row)):
            raise Invalid("each row must ascend", "quantiles")
        return self


class Changes(Section):
    """How the truth moves while no estimate comes."""

    after: list[PositiveDuration] = Field(min_length=1, max_length=64)
    """Ascending times. Means and variances are interpolated between them, from 0, and level beyond."""
    mean: list[float]
    """The mean change after each."""
    sd: list[float]
    """The standard deviation of that change."""

    @model_validator(mode="after")
    def _is_a_table(self) -> Self:
        _require_table("after", self.after, mean=self.mean, sd=self.sd)
        return self


def _require_table(key: str, points: list[float], **columns: Sequence[object]) -> None:
    if any(low >= high for low, high in pairwise(points)):
        raise Invalid("these must ascend", key)
    for name, column in columns.items():
        if len(column) != len(points):
            raise Invalid(f"this needs one entry for each of `{key}`", name)


class RegressionConfig(ModelConfig):
    """One number, and one input that estimates it."""

    variable: str = Field(min_length=1)
    """The belief's name."""
    prior: GaussianConfig
    """The belief before any estimate."""
    min: float | None = None
    """The least that it can be. A belief that would reach further stops there."""
    max: float | None = None
    """The most that it can be."""
    inputs: dict[str, EstimateConfig] = Field(min_length=1, max_length=1)
    """Name → the estimates, which usually come from a learned sensor."""
    memory: Duration = 0.0
    """The time over which the mean averages the estimates. With 0 it is the latest."""
    independent: float = Field(default=0.0, ge=0, le=1)
    """The share of an estimate's variance that averaging removes, so that a first estimate is less sure."""
    errors: Errors | None = None
    """The shape of the belief. By default it is normal."""
    changes: Changes | None = None
    """How the belief moves and widens between estimates. By default it stays."""

    @model_validator(mode="after")
    def _has_room(self) -> Self:
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise Invalid(f"min must be below max, which is {self.max:g}", "min")
        return self


class RegressionEstimator(Estimator[Floats]):
    """truth = clip(mean + sd · error), where the error's quantiles are linear in the normal score.

    A state holds the mean and sd as of the last estimate, the seconds since, and the sum of the squares of
    the estimates' weights in that mean, which is 0 until there has been one.
    """

    Config = RegressionConfig
    fitter = Fitter("tracker.learning.amounts:fit_regression", ("label", "inputs", "sensors", "start"))
    config: RegressionConfig

    def __init__(self, config: RegressionConfig) -> None:
        super().__init__(config)
        ((self._name, source),) = config.inputs.items()
        if source.kind != "sample":
            raise Invalid("each estimate is a `sample`", "inputs", self._name, "kind")
        self._usual, self._gain, self._offset = source.sd or config.prior.sd, source.gain, source.offset
        self._ends = (
            -math.inf if config.min is None else config.min,
            math.inf if config.max is None else config.max,
        )
        if not source.gain:
            raise Invalid("with a gain of 0, estimates would say nothing", "inputs", self._name, "gain")
        self.inputs = {self._name: self._estimates(source)}
        unit = source.unit if (source.gain, source.offset) == (1, 0) else None
        self.variables = {config.variable: Variable(stops=self._ends, unit=unit)}
        self.temporal = bool(config.changes or config.memory)
        self._normal = np.zeros(1), _SCORES[None].copy()
        errors, changes = config.errors, config.changes
        self._errors: tuple[Floats, Floats] = (
            (np.array(errors.at), np.array(errors.quantiles)) if errors else self._normal
        )
        self._changes = np.zeros((3, 1 + len(changes.after) if changes else 1))
        if changes:
            self._changes[:, 1:] = changes.after, changes.mean, np.square(changes.sd)

    def _estimates(self, source: EstimateConfig) -> Input:
        """The engine watches plain numbers for faults. Any others are only kept from being absurd."""
        mean, *ends = ((each - source.offset) / source.gain for each in (self.config.prior.mean, *self._ends))
        sd = math.hypot(self.config.prior.sd, self._usual) / abs(source.gain)
        if source.sd:
            return Input(source, Number(), Scale.normal(mean, sd, tuple(filter(math.isfinite, ends))))
        return Input(source, EstimateParser(mean - ABSURD * sd, mean + ABSURD * sd))

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Floats:
        belief = (beliefs or {}).get(self.config.variable) or self.config.prior.model_dump()
        return np.array([belief["mean"], belief["sd"], 0.0, 0.0])

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        """The model says nothing about how likely estimates are, so their log-likelihood is 0."""
        state = state.copy()
        state[_AGE] += step.elapsed
        if step.fresh:
            estimate = step.fresh[-1][1]
            mean, sd = estimate if isinstance(estimate, list) else (estimate, 0.0)
            mean, sd = self._gain * mean + self._offset, abs(self._gain) * sd
            gap = state[_AGE] if state[_NOISE] else math.inf
            mean, noise = _blend(state[_MEAN], state[_NOISE], gap, mean, self.config.memory, self._changes)
            state[:] = mean, (sd or self._usual) * self.narrowing(noise), 0.0, noise
        return state, 0.0

    def narrowing(self, noise: Any) -> Any:
        """The sd of an average over that of one estimate, for the sum of its weights' squares."""
        return (1 - self.config.independent + self.config.independent * noise) ** 0.5

    def average(self, gaps: Floats, estimates: Floats) -> Floats:
        """Rows of the mean and that sum after each estimate. `gaps` has seconds, or infinity at a start."""
        return _filter(gaps, self._gain * estimates + self._offset, self.config.memory, self._changes)

    def describe(self, means: Floats, sds: Floats, ages: Floats) -> Floats:
        """Rows of the mean, the sd and the three quantiles, so many seconds after estimates."""
        states: Floats = np.column_stack([means, sds, ages])
        return _describe(states, *self._errors, self._changes, *self._ends)

    def _shape(self, state: Floats) -> tuple[Floats, Floats]:
        return self._errors if state[_NOISE] else self._normal

    def summarise(self, state: Floats) -> dict[str, Any]:
        return {"beliefs": self._beliefs(state, *self._ends)}

    def unstopped(self, state: Floats) -> Beliefs:
        return self._beliefs(state, -math.inf, math.inf) if any(map(math.isfinite, self._ends)) else {}

    def _beliefs(self, state: Floats, low: float, high: float) -> Beliefs:
        row = _describe(state[None, :_NOISE], *self._shape(state), self._changes, low, high)[0].tolist()
        belief = {"mean": row[0], "sd": row[1], "quantiles": dict(zip(QUANTILES, row[2:], strict=True))}
        return {self.config.variable: belief}

    def probability(self, state: Floats, variable: str, low: float, high: float) -> float:
        """A value that has stopped at a bound counts as beyond it."""
        points = _points(state, *self._shape(state), self._changes)[1]

        def below(bound: float) -> float:
            if not self._ends[0] <= bound <= self._ends[1] or math.isinf(bound) or points[0] == points[-1]:
                return float(bound > min(max(points[0], self._ends[0]), self._ends[1]))
            return _NORMAL.cdf(_extended(bound, points, _SCORES))

        return max(below(high) - below(low), 0.0)

    def passage_bytes(self, event: EventConfig) -> int:
        raise Invalid("a regression model knows where its number will be, but not by what path; use `in`")

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        """A truth for the estimates of each step. Nothing links one error to the next."""
        state = self.start()
        for step in steps:
            state = self.step(state, step)[0]
            value = _extended(random.normal(), _SCORES, _points(state, *self._shape(state), self._changes)[1])
            yield Sample({self.config.variable: min(max(value, self._ends[0]), self._ends[1])}, {})

    def given_inputs(self) -> list[str]:
        return [self._name]


@kernel()
def _blend(
    mean: float, noise: float, gap: float, estimate: float, memory: float, changes: Floats
) -> tuple[float, float]:
    kept = math.exp(-gap / memory) if memory else 0.0
    moved = mean + float(np.interp(gap, changes[0], changes[1]))
    return estimate + kept * (moved - estimate), kept**2 * noise + (1 - kept) ** 2


@kernel()
def _filter(gaps: Floats, estimates: Floats, memory: float, changes: Floats) -> Floats:
    rows, mean, noise = np.empty((len(gaps), 2)), 0.0, 0.0
    for row in range(len(gaps)):
        mean, noise = _blend(mean, noise, gaps[row], estimates[row], memory, changes)
        rows[row, 0], rows[row, 1] = mean, noise
    return rows


@kernel()
def _extended(x: float, xs: Floats, ys: Floats) -> float:
    """Interpolates, and goes on beyond the ends. Where `xs` repeats, it gives the least."""
    place = 0
    while place < len(xs) - 2 and xs[place + 1] < x:
        place += 1
    width = max(xs[place + 1] - xs[place], 1e-300)
    return float(ys[place] + (ys[place + 1] - ys[place]) * min(max((x - xs[place]) / width, -1e6), 1e6))


@kernel()
def _points(state: Floats, at: Floats, errors: Floats, changes: Floats) -> tuple[float, Floats]:
    """The mean, and the quantiles at `LEVELS` before they are held to the bounds."""
    mean = state[_MEAN] + float(np.interp(state[_AGE], changes[0], changes[1]))
    variance = float(np.interp(state[_AGE], changes[0], changes[2]))
    points = np.empty(len(_SCORES))
    for level in range(len(points)):
        # The error and the change are independent, so their reaches from the median add in squares.
        median = state[_SD] * np.interp(state[_MEAN], at, errors[:, len(points) // 2])
        reach = state[_SD] * np.interp(state[_MEAN], at, errors[:, level]) - median
        points[level] = (
            mean
            + median
            + math.copysign(math.sqrt(reach**2 + variance * _SCORES[level] ** 2), _SCORES[level])
        )
    return mean, points


@kernel()
def _describe(states: Floats, at: Floats, errors: Floats, changes: Floats, low: float, high: float) -> Floats:
    rows = np.empty((len(states), 2 + len(_PUBLISHED)))
    for row in range(len(states)):
        mean, points = _points(states[row], at, errors, changes)
        mean, squares = min(max(mean, low), high), 0.0
        for score in _GRID:
            squares += (min(max(_extended(score, _SCORES, points), low), high) - mean) ** 2
        rows[row, 0], rows[row, 1] = mean, math.sqrt(squares / len(_GRID))
        for place in range(len(_PUBLISHED)):
            rows[row, 2 + place] = min(max(points[_PUBLISHED[place]], low), high)
    return rows
