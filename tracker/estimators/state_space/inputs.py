"""What the engine is told of a model's sensors and controls."""

import math
from contextlib import suppress
from functools import lru_cache

import numpy as np

from tracker.estimators.protocol import Gauge, Input
from tracker.estimators.state_space.equations import Equations
from tracker.models.censoring import CensoredNumber
from tracker.models.continuous import ContinuousModel
from tracker.models.scale import Scale
from tracker.values import Choice

SET_ASIDE = "set aside: its last reading was far from its forecast, so either that or the belief is wrong"
UNKNOWN = "unknown: rates take it as 0, and sensors that depend on it are not used; give it a `default`"
"""What is said of a control that has no value."""

_SWITCH = Choice(("0", "1"))


class _Control(CensoredNumber):
    """A number, or a switch as 1 and 0."""

    def __call__(self, raw: object) -> float | None:
        if isinstance(raw, str):
            with suppress(ValueError):
                raw = _SWITCH(raw)
        return super().__call__(raw)


def declared_inputs(equations: Equations, model: ContinuousModel) -> dict[str, Input]:
    """Each input, with its parser and what to expect of it."""
    inputs = {}
    for name, source in equations.config.inputs.items():
        if source.kind == "control":
            inputs[name] = Input(source, _Control(source))
        else:
            parse = CensoredNumber(source, equations.sensor_axes[name])
            inputs[name] = Input(source, parse, _scale(equations, model, name))
    return inputs


def _scale(equations: Equations, model: ContinuousModel, name: str) -> Scale | None:
    """From the prior. What a control bears on has none, since nothing says how far that may move it."""
    formula, random = equations.sensors[name], np.random.default_rng(0)
    rates = [equations.rates[state] for state in equations.drivers(formula.value)]
    if equations.controls_in(*[node for each in (formula, *rates) for node in (each.value, each.spread)]):
        return None
    points = model.transition.start(256, random)
    values, sds = (equations.evaluate(node, points, {}) for node in (formula.value, formula.spread))
    if not (abs(values) + abs(sds) < 1e100).all():
        return None
    noise = float(np.median(abs(sds)))
    spread = math.hypot(noise, values.std())

    @lru_cache(maxsize=64)
    def change(octave: int) -> float:
        moved = model.transition.draw(points[:, :32], 2.0**octave, {}, np.random.default_rng(0))
        changes = np.nan_to_num(equations.evaluate(formula.value, moved, {}) - values[:32]).clip(
            -1e100, 1e100
        )
        return math.hypot(spread, math.sqrt(np.square(changes).mean()))

    def drift(seconds: float) -> float:
        return change(math.frexp(seconds)[1])

    return Scale.on_axis(equations.sensor_axes[name], float(values.mean()), spread, drift, noise)


def gauges_of(equations: Equations) -> dict[str, Gauge]:
    """The sensors that read a variable itself, with a steady normal noise."""
    gauges, variables = {}, {formula.value: name for name, formula in reversed(equations.variables.items())}
    for name, formula in equations.sensors.items():
        sensor = equations.config.inputs[name]
        if formula.value in variables and not (equations.graph.reads[formula.spread] or sensor.dof):
            limits, sd = CensoredNumber(sensor), float(equations.constants[formula.spread])
            gauges[name] = Gauge(variables[formula.value], sd, limits.below, limits.above)
    return gauges
