"""A `ContinuousModel` that a user writes as NumPy functions: `start`, `move`, and one for each input."""

import math
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tracker.errors import Invalid, excerpt, require_known
from tracker.estimators.particle.config import CustomConfig, ParticleInput
from tracker.estimators.particle.custom_code import Code, CodeError, Function
from tracker.estimators.particle.points import PointParticles
from tracker.estimators.protocol import Input, Parser, Variable
from tracker.models.censoring import CensoredNumber
from tracker.models.continuous import (
    ContinuousModel,
    Controls,
    Observation,
    Readout,
    Transition,
    element,
    wrapped,
)
from tracker.models.noise import NEVER, NoisyReadout
from tracker.numerics.types import Floats
from tracker.values import LARGEST, Number, Value, is_missing

TRIAL_PARTICLES = 257
_SHARED = ("n", "rng", "parameters")


class Numbers:
    """Parses a list of so many numbers."""

    def __init__(self, length: int, number: Number) -> None:
        self._length, self._number = length, number
        self.form = f"{length} numbers"

    def __call__(self, raw: object) -> list[float] | None:
        if is_missing(raw):
            return None
        numbers = [self._number(item) for item in raw] if isinstance(raw, list) else []
        if len(numbers) != self._length or None in numbers:
            raise ValueError(f"expected a list of {self.form}, not {excerpt(raw)}")
        return [number for number in numbers if number is not None]


class PythonTransition(Transition):
    """The user's `start` and `move`. The state's published variables come first."""

    names: Sequence[str]

    def __init__(self, code: Code, config: CustomConfig, inputs: Mapping[str, ParticleInput]) -> None:
        self._parameters = config.parameters
        self._controls = {
            name: [0.0] * config.lengths[name] if name in config.lengths else 0.0
            for name, source in inputs.items()
            if source.kind == "control"
        }
        self._start = code.function("start", _SHARED)
        self._move = code.function("move", ("state", "dt", "controls", *_SHARED))
        self.names = self._start(_names, **self._shared(TRIAL_PARTICLES, np.random.default_rng(0)))
        self.shown = [name for name in self.names if not name.startswith("_")]
        for position, name in enumerate(config.angles):
            require_known("variable", name, self.names, "custom", "angles", position)
        self.angles = [row for row, name in enumerate(self.names) if name in config.angles]
        for position, name in enumerate(config.exact or ()):
            require_known("variable", name, self.names, "custom", "exact", position)
        random = np.random.default_rng(0)
        start = self.start(TRIAL_PARTICLES, random)
        self.trial = self.draw(start, 1.0, {}, random)
        """Some points, a second after the start."""
        self.discrete = [
            row
            for row, name in enumerate(self.names)
            if name in (config.exact or ()) or _is_a_choice(start[row], self.trial[row])
        ]

    def _shared(self, count: int, random: np.random.Generator | None) -> dict[str, Any]:
        return {
            "n": count,
            "rng": random,
            "parameters": deepcopy(self._parameters) if self._parameters else {},
        }

    def arguments(
        self, points: Floats, controls: Controls, random: np.random.Generator | None
    ) -> dict[str, Any]:
        """What a function may ask for. Its arrays are copies, so it may change them."""
        given = {name: controls.get(name, unset) for name, unset in self._controls.items()}
        return self._shared(points.shape[1], random) | {
            "state": dict(zip(self.names, points.copy(), strict=True)),
            "controls": {name: np.array(v) if isinstance(v, list) else v for name, v in given.items()},
        }

    def _stack(self, count: int, state: Any) -> Floats:
        if not isinstance(state, Mapping) or state.keys() != set(self.names):
            raise CodeError(f"must return a dict of {', '.join(self.names)}, not {_sketch(state)}")
        return np.array([_column(count, repr(name), state[name]) for name in self.names])

    def start(self, count: int, random: np.random.Generator) -> Floats:
        points: Floats = self._start(partial(self._stack, count), **self._shared(count, random))
        return points

    def draw(self, points: Floats, elapsed: float, controls: Controls, random: np.random.Generator) -> Floats:
        check = partial(self._stack, points.shape[1])
        moved: Floats = self._move(check, dt=elapsed, **self.arguments(points, controls, random))
        return moved


@dataclass(frozen=True)
class _SensorFunction:
    function: Function
    transition: PythonTransition

    def _call(self, check: Any, points: Floats, controls: Controls, **more: Any) -> Floats:
        # Should it want randomness, that follows from the points, which follow from the step's key.
        random = (
            np.random.default_rng(points[:, :8].flatten().view(np.uint64))
            if self.function.wants("rng")
            else None
        )
        arguments = self.transition.arguments(points, controls, random)
        result: Floats = self.function(partial(check, points.shape[1]), **arguments, **more)
        return result


class _Read(_SensorFunction):
    """A `read_` function, as a `Readout`."""

    def __call__(self, points: Floats, controls: Controls) -> Floats:
        return self._call(lambda count, result: _column(count, "a reading", result), points, controls)


class _Weigh(_SensorFunction, Observation):
    """A `weigh_` function."""

    def log_likelihood(self, points: Floats, controls: Controls, value: Value) -> Floats:
        value = np.array(value) if isinstance(value, list) else value
        return self._call(_log_likelihoods, points, controls, value=value)

    def draw(self, points: Floats, controls: Controls, random: np.random.Generator) -> None:
        return None


def python_model(config: CustomConfig, inputs: Mapping[str, ParticleInput]) -> ContinuousModel:
    """Finds the functions and tries each once, so that a mistake shows before any reading comes."""
    try:
        code = Code(config.file)
        transition = PythonTransition(code, config, inputs)
        sensors = {
            name: _sensor(code, transition, name, source, config.lengths.get(name))
            for name, source in inputs.items()
            if source.kind != "control"
        }
    except CodeError as error:
        raise Invalid(str(error), "custom", "file") from None
    transition.discrete = sorted({*transition.discrete, *_tied(transition, sensors, inputs, config.lengths)})
    return ContinuousModel(transition, sensors, {name: element(i) for i, name in enumerate(transition.shown)})


def _sensor(
    code: Code,
    transition: PythonTransition,
    name: str,
    source: ParticleInput,
    length: int | None,
) -> Observation:
    subject, offered, trial = source.measures or name, ("state", "controls", *_SHARED), transition.trial
    read, weigh = f"read_{subject}", f"weigh_{subject}"
    if (read in code) == (weigh in code):
        problem = f"{code.path} must define either {read}(state) or {weigh}(state, value)"
        raise Invalid(problem, "inputs", name)
    if weigh in code:
        for key in sorted(source.model_fields_set & {"sd", "dof", "outliers", "censored", "angle"}):
            raise Invalid(f"{weigh} gives the whole likelihood, so this has no effect", "inputs", name, key)
        sensor = _Weigh(code.function(weigh, ("value", *offered)), transition)
        sensor.log_likelihood(trial, {}, _trial_reading(source, length))
        return sensor
    if length:
        raise Invalid(f"a list of numbers needs {weigh}(state, value) in place of {read}", "inputs", name)
    if (sd := source.sd) is None:
        raise Invalid(f"'sd', the sensor's noise around {read}, is missing", "inputs", name)
    mean = _Read(code.function(read, offered), transition)
    if source.angle is None and not source.censored and _turns(mean, trial, transition.angles):
        source = source.model_copy(update={"angle": True})
    return NoisyReadout(mean, sd, source.noise(math.hypot(mean(trial, {}).std(), sd)))


def _trial_reading(source: ParticleInput, length: int | None) -> Value:
    valid = Number(source.min, source.max)
    value = min(max(1.0, valid.low), valid.high)
    return [value] * length if length else value


def _tied(
    transition: PythonTransition,
    sensors: Mapping[str, Observation],
    inputs: Mapping[str, ParticleInput],
    lengths: Mapping[str, int],
) -> list[int]:
    """The elements whose valid range depends on others, as with a < b: the code fails if they are shuffled.

    The filter knows only each element's own limits, so it must not move these.
    """
    random = np.random.default_rng(0)

    def fails(rows: Sequence[int]) -> bool:
        points = np.tile(transition.trial, 4)
        points[rows] = random.permuted(points[rows], axis=1)
        try:
            with np.errstate(all="ignore"):
                transition.draw(points, 1.0, {}, random)
                for name, sensor in sensors.items():
                    if isinstance(sensor, NoisyReadout):
                        sensor.mean(points, {})
                    else:
                        sensor.log_likelihood(points, {}, _trial_reading(inputs[name], lengths.get(name)))
        except CodeError:
            return True
        return False

    rows = list(range(len(transition.names)))
    if not fails(rows) or fails([]):
        return []
    return [row for row in rows if fails([row])] or rows


def _turns(read: Readout, points: Floats, angles: Sequence[int]) -> bool:
    """Whether a reading turns with an angle, radian for radian, as a compass's or a bearing does."""
    for row in angles:
        turned = points.copy()
        turned[row] = np.roll(points[row], 1) if np.ptp(points[row]) else points[row] + 1e-3
        turn, change = turned[row] - points[row], read(turned, {}) - read(points, {})
        if any(np.abs(wrapped(change - sign * turn)).max() < 1e-9 for sign in (-1, 1)):
            return True
    return False


def _is_a_choice(start: Floats, moved: Floats) -> bool:
    """Whether an element takes a few values, and stays among them."""
    values = np.unique(start)
    return 1 < len(values) <= len(start) / 4 and bool(np.isin(moved, values).mean() > 0.9)


def custom_particles(config: CustomConfig, inputs: Mapping[str, ParticleInput]) -> PointParticles:
    """The particle filter's model of a user's Python."""
    for name in config.lengths:
        require_known("input", name, inputs, "custom", "lengths", name)
    parsed = {
        name: Input(each, _parser(name, each, config.lengths.get(name))) for name, each in inputs.items()
    }
    model = python_model(config, inputs)
    variables = {name: Variable(circular=name in config.angles) for name in model.variables}
    subjects = {
        name: inputs[name].measures or name
        for name, sensor in model.observations.items()
        if isinstance(sensor, NoisyReadout)
    }
    return PointParticles(model, parsed, variables, {f"{n} of {what}": what for n, what in subjects.items()})


def _parser(name: str, source: ParticleInput, length: int | None) -> Parser:
    if source.kind == "held":
        raise Invalid("this input must be a sample, an event or a control", "inputs", name, "kind")
    return Numbers(length, Number(source.min, source.max)) if length else CensoredNumber(source)


def _sketch(result: Any) -> str:
    return f"one of {excerpt(list(result))}" if isinstance(result, Mapping) else type(result).__name__


def _names(state: Any) -> list[str]:
    """The state's names, with the unpublished ones last."""
    named = isinstance(state, Mapping) and all(isinstance(name, str) for name in state)
    if not named or all(name.startswith("_") for name in state):
        raise CodeError(f"must return a dict of each variable's name and its n values, not {_sketch(state)}")
    return sorted(state, key=lambda name: name.startswith("_"))


def _shaped(count: int, what: str, result: Any) -> Floats:
    values = np.asarray(result)
    if values.shape not in ((), (count,)) or values.dtype.kind not in "biuf":
        found = f"the shape {values.shape}" if values.shape not in ((), (count,)) else excerpt(result)
        raise CodeError(f"must give {what} for each of the n = {count} particles, and gave {found}")
    return values.astype(float) if values.ndim else np.full(count, values, float)


def _column(count: int, what: str, result: Any) -> Floats:
    values = _shaped(count, what, result)
    if not np.abs(values).max() <= LARGEST:
        raise CodeError(f"gave {what} that is NaN or beyond ±{LARGEST:g}")
    return values


def _log_likelihoods(count: int, result: Any) -> Floats:
    values = _shaped(count, "a log-likelihood", result)
    if not values.max() <= LARGEST:
        raise CodeError("gave a log-likelihood that is NaN or +inf")
    return np.maximum(values, NEVER)
