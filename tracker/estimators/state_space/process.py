"""The equations as a `ContinuousModel`, from which particles, simulations and first passages draw."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.transition import EquationsTransition
from tracker.models.axes import Circle
from tracker.models.censoring import NumericInput
from tracker.models.continuous import (
    ContinuousModel,
    Controls,
    Observation,
    Readout,
    element,
)
from tracker.models.noise import NoisyReadout, SensorNoise
from tracker.numerics.types import Floats
from tracker.values import Value


@dataclass(frozen=True)
class InDegrees(Observation):
    """A sensor whose readings are in degrees, from `low` on."""

    radians: Observation
    low: float

    def log_likelihood(self, points: Floats, controls: Controls, value: Value) -> Floats:
        return self.radians.log_likelihood(points, controls, math.radians(value)) + math.log(math.radians(1))

    def draw(self, points: Floats, controls: Controls, random: np.random.Generator) -> Floats | None:
        drawn = self.radians.draw(points, controls, random)
        return None if drawn is None else (np.degrees(drawn) - self.low) % 360 + self.low


def continuous_model(equations: Equations, restarts: bool = True) -> ContinuousModel:
    """A sensor's `gate` is no part of it."""
    config, observations = equations.config, {}

    def readout(node: int, factor: float = 1.0) -> Readout:
        plain: Readout = partial(equations.evaluate, node)
        return plain if factor == 1 else lambda points, controls: factor * plain(points, controls)

    for name, formula in equations.sensors.items():
        sensor, axis = config.inputs[name], equations.sensor_axes[name]
        factor = math.tau / axis.turn if axis.turn else 1.0
        steady = not equations.graph.reads[formula.spread]
        sd = (
            factor * float(equations.constants[formula.spread]) if steady else readout(formula.spread, factor)
        )
        noise = SensorNoise(
            sensor if factor == 1 else NumericInput(), 1.0, dof=sensor.dof, angle=bool(axis.turn)
        )
        observation: Observation = NoisyReadout(readout(formula.value, factor), sd, noise)
        if isinstance(axis, Circle) and factor != 1:
            observation = InDegrees(observation, axis.low if sensor.min is None else sensor.min)
        observations[name] = observation

    variables: dict[str, Readout] = {name: partial(equations.read, name) for name in equations.variables}
    variables |= {config.modes.variable: element(equations.size)} if config.modes else {}
    return ContinuousModel(EquationsTransition(equations, restarts), observations, variables)
