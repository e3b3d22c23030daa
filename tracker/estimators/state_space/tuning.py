"""A `state_space` model as the fitter sees it."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tracker.errors import Invalid
from tracker.estimators.protocol import Step
from tracker.estimators.state_space.config import CurveConfig, StateSpaceConfig
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.filter import StateSpace
from tracker.estimators.state_space.sequences import forward, step_table
from tracker.estimators.tuning import FilterTrace, Place, Tunable, Tuning, label_input, written
from tracker.models.expressions.parser import spelling
from tracker.numerics.types import Floats

_KEYS = {
    "family",
    "method",
    "gaussians",
    "per",
    "parameters",
    "curves",
    "states",
    "modes",
    "variables",
    "inputs",
}


_DOF = 10.0


class StateSpaceTuning(Tuning[Floats]):
    """Parameters, curves' values, modes' rates and noises that are plain numbers are free, but no prior.

    A model for particles is fitted as a sum of Gaussians, whose likelihood has slopes.
    """

    most_steps = 20_000

    def __init__(self, model: Any) -> None:
        config: StateSpaceConfig = model.config
        self._settings = config.model_dump(include=_KEYS, exclude_unset=True, by_alias=True)
        if config.method == "particle":
            self._settings["method"] = "auto"
        self._equations = self._model({}).equations
        self.sensors, self.axes = list(self._equations.sensors), self._equations.sensor_axes
        self.tunables = [*self._parameters(config), *_plain_noises(config), *_rates(config)]
        self.tunables += [each for name, curve in config.curves.items() for each in _points(name, curve)]

    def _model(self, numbers: Mapping[Place, float]) -> StateSpace:
        return StateSpace(StateSpaceConfig.model_validate(written(self._settings, numbers)))

    def _parameters(self, config: StateSpaceConfig) -> Iterator[Tunable]:
        """One that only noises use, and that widens them, is a noise itself."""
        sensors = {name: config.inputs[name] for name in self.sensors}
        means = [state.rate for state in config.states.values()]
        means += [name if each.measures is None else each.measures for name, each in sensors.items()]
        means += (config.variables or {}).values()
        for name, value in config.parameters.items():
            place = ("parameters", name)
            if value <= 0 or any(_uses(text, name) for text in means) or not self._widens(place, value):
                yield Tunable(place, value)
                continue
            own = tuple(sensor for sensor, each in sensors.items() if _uses(each.sd, name))
            is_sd = bool(own) and all(str(sensors[sensor].sd).strip() == name for sensor in own)
            yield Tunable(place, value, "noise", sensors=own, is_sd=is_sd)

    def _widens(self, place: Place, value: float) -> bool:
        try:
            before, after = _spreads(self._equations), _spreads(self._model({place: 2 * value}).equations)
        except (Invalid, ValueError):
            return False
        return bool((after > before).any() and not (after < before).any())

    def quicker(self) -> "StateSpaceTuning | None":
        """One Gaussian, with heavy tails in place of gates.

        Noises that are far too wide would have a sum split at every step. Ones that are far too narrow would
        have many readings beyond their gates, and each that crosses one makes the likelihood leap.
        """
        model = self._model({})
        tails: dict[Place, object] = {}
        for name in self.sensors:
            if (sensor := model.config.inputs[name]).gate:
                tails |= {("inputs", name, "gate"): None, ("inputs", name, "dof"): sensor.dof or _DOF}
        if not (tails or model.machine.splits):
            return None
        single = copy.copy(self)
        single._settings = written(self._settings, tails)
        if model.machine.splits:
            single._settings |= {"method": "ukf", "gaussians": 1}
        single.most_steps = 5 * self.most_steps
        return single

    def reading_labels(self, sds: Mapping[str, float]) -> "StateSpaceTuning":
        told = copy.copy(self)
        sensors = {label_input(name): {"measures": name, "sd": sd, "gate": None} for name, sd in sds.items()}
        told._settings = self._settings | {"inputs": self._settings["inputs"] | sensors}
        told._equations = told._model({}).equations
        told.sensors = list(told._equations.sensors)
        return told

    def prepare(self, steps: Sequence[Step]) -> Floats:
        return step_table(self._equations, steps)

    def trace(
        self, numbers: Mapping[Place, float], entities: Sequence[Floats], variables: Sequence[str]
    ) -> list[FilterTrace]:
        model, traces = self._model(numbers), []
        places = {name: place for place, name in enumerate(model.equations.variables)}
        for table in entities:
            found = forward(model.machine, model.start(), table, bool(variables))
            beliefs = {
                name: found.moments[:, places[name]].T if name in places else found.modes.T
                for name in variables
            }
            traces.append(FilterTrace(found.log_likelihood, found.errors.T[0], found.errors.T[1], beliefs))
        return traces


def _uses(expression: object, name: str) -> bool:
    return isinstance(expression, str) and spelling(name) in map(spelling, re.findall(r"\w+", expression))


def _spreads(equations: Equations) -> Floats:
    """Every noise, at points of the prior in each mode, with the controls at their defaults and at 1."""
    states = np.array([(state.mean, state.sd) for state in equations.config.states.values()])
    points = states[:, :1] + states[:, 1:] * np.random.default_rng(0).standard_normal((equations.size, 16))
    points = np.vstack([points, np.arange(16) % max(len(equations.modes), 1)])
    formulas = (*equations.rates, *equations.sensors.values())
    trials: list[dict[str, float]] = [{}, dict.fromkeys(equations.controls, 1.0)]
    return np.abs([equations.evaluate(each.spread, points, given) for each in formulas for given in trials])


def _plain_noises(config: StateSpaceConfig) -> Iterator[Tunable]:
    for name, state in config.states.items():
        if isinstance(state.wander, float) and state.wander:
            yield Tunable(("states", name, "wander"), state.wander, "noise")
    for name, sensor in config.inputs.items():
        if isinstance(sensor.sd, float):
            yield Tunable(("inputs", name, "sd"), sensor.sd, "noise", sensors=(name,), is_sd=True)


def _rates(config: StateSpaceConfig) -> Iterator[Tunable]:
    for source, row in config.modes.rates.items() if config.modes else ():
        for target, rate in row.items():
            if rate:
                yield Tunable(("modes", "rates", source, target), rate, "positive")


def _points(name: str, curve: CurveConfig) -> Iterator[Tunable]:
    """A curve that rises or falls throughout stays so, and thus keeps one argument to each value."""
    rises = np.diff(curve.values)
    monotone, unit = (
        (rises > 0).all() or (rises < 0).all(),
        float(np.ptp(curve.values)) or abs(curve.values[0]),
    )
    for index, value in enumerate(curve.values):
        follows = ("curves", name, "is", index - 1) if monotone and index else None
        yield Tunable(("curves", name, "is", index), value, unit=unit or 1.0, follows=follows)
