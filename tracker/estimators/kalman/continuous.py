"""A `kalman` model as a `ContinuousModel`, with the configured noise: a volatility of 1, and no gate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tracker.estimators.kalman.config import KalmanInput
from tracker.estimators.kalman.system import System
from tracker.models.axes import Axis
from tracker.models.censoring import CensoredNumber
from tracker.models.continuous import ContinuousModel, Controls, Observation
from tracker.models.linear import LinearTransition
from tracker.models.noise import SensorNoise
from tracker.numerics.types import Floats
from tracker.values import Value


@dataclass(frozen=True)
class _Sum:
    """The `Readout` of a sum of elements, in its own units."""

    weights: Floats
    axis: Axis

    def __call__(self, points: Floats, controls: Controls) -> Floats:
        return np.asarray(self.axis.value(self.weights @ points))


class _Sensor(Observation):
    """Reads a sum of elements, with normal noise on the axis of its parser."""

    def __init__(self, weights: Floats, config: KalmanInput, parse: CensoredNumber) -> None:
        self._weights, self._sd, self._parse = weights, config.sd, parse
        self._noise = SensorNoise(config, config.sd, angle=bool(parse.axis.turn))

    def log_likelihood(self, points: Floats, controls: Controls, value: Value) -> Floats:
        parse = self._parse
        point, stretch = map(float, parse.points(value))
        errors = parse.axis.near(self._weights @ points - point, 0.0)
        radians = math.tau / (parse.axis.turn or math.tau)
        found = self._noise.log_likelihood(radians * errors, radians * self._sd, parse.side(value))
        return found + stretch + math.log(radians)

    def draw(self, points: Floats, controls: Controls, random: np.random.Generator) -> Floats:
        readings = self._parse.axis.value(random.normal(self._weights @ points, self._sd))
        return np.asarray(readings.clip(self._parse.beyond(-1), self._parse.beyond(1)))


def linear_model(
    system: System,
    sensors: Mapping[str, tuple[Floats, KalmanInput, CensoredNumber]],
    variables: Mapping[str, tuple[Floats, Axis]],
) -> ContinuousModel:
    """Each sensor and variable comes with its weights on the state."""
    return ContinuousModel(
        LinearTransition(system.names, system.means, system.root, system.drift, system.diffusion),
        {name: _Sensor(*each) for name, each in sensors.items()},
        {name: _Sum(*each) for name, each in variables.items()},
    )
