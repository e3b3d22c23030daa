"""A model written by the user as plain NumPy functions: `start`, `move`, and one for each input.

Their state is float64 and lives in the cloud's memory, so counters and small increments stay exact.
The filter resamples only each particle's column number in it.
"""

import math
from collections.abc import Mapping
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np

from tracker.errors import Conflict, Invalid, excerpt, require_known
from tracker.estimators import health
from tracker.estimators.particle.config import CustomConfig, ParticleInput
from tracker.estimators.particle.custom_code import Code, CodeError, Function
from tracker.estimators.particle.model import Cloud, Model, clip_belief, even_cloud, weight_between
from tracker.estimators.particle.noise import branch
from tracker.estimators.particle.sensor_noise import NEVER, SensorNoise
from tracker.estimators.protocol import Beliefs, Input, Parser, Step, Variable
from tracker.models.censoring import CensoredNumber
from tracker.numerics.types import Floats, Singles
from tracker.values import LARGEST, Number, is_missing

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


class Custom(Model):
    """A bootstrap filter's model (Gordon, Salmond and Smith 1993), from the functions in a file."""

    def __init__(self, config: CustomConfig, inputs: Mapping[str, ParticleInput]) -> None:
        self._config = config
        self._controls = {
            name: [0.0] * config.lengths[name] if name in config.lengths else 0.0
            for name, source in inputs.items()
            if source.kind == "control"
        }
        self._sensors: dict[str, Function] = {}
        self._noises: dict[str, SensorNoise] = {}
        for name in config.lengths:
            require_known("input", name, inputs, "custom", "lengths", name)
        self.inputs = {name: Input(source, self._parser(name, source)) for name, source in inputs.items()}
        try:
            self._load(Code(config.file), inputs)
        except CodeError as error:
            raise Invalid(str(error), "custom", "file") from None

    def _parser(self, name: str, source: ParticleInput) -> Parser:
        if source.kind == "held":
            raise Invalid("this input must be a sample, an event or a control", "inputs", name, "kind")
        if name in self._config.lengths:
            return Numbers(self._config.lengths[name], Number(source.min, source.max))
        return CensoredNumber(source)

    def _load(self, code: Code, inputs: Mapping[str, ParticleInput]) -> None:
        """Finds the functions and tries each once, so that a mistake shows before any reading comes."""
        self._start = code.function("start", _SHARED)
        self._move = code.function("move", ("state", "dt", "controls", *_SHARED))
        self._names: list[str] = self._start(_names, **self._shared(TRIAL_PARTICLES, 0))
        shown = [name for name in self._names if not name.startswith("_")]
        for position, name in enumerate(self._config.angles):
            require_known("variable", name, shown, "custom", "angles", position)
        self.variables = {name: Variable(circular=name in self._config.angles) for name in shown}
        self.rows = "columns of " + ", ".join(self._names)
        cloud = self.start(TRIAL_PARTICLES, 0, {})
        self.move(cloud, Step(elapsed=1.0), 0)
        for name, source in inputs.items():
            if source.kind != "control":
                self._load_sensor(code, name, source, self._arguments(cloud, {}, 0))
        self.watched = {f"{n} of {inputs[n].measures or n}": self._sensors[n].name for n in self._noises}

    def _load_sensor(self, code: Code, name: str, source: ParticleInput, trial: dict[str, Any]) -> None:
        subject, offered = source.measures or name, ("state", "controls", *_SHARED)
        read, weigh = f"read_{subject}", f"weigh_{subject}"
        if (read in code) == (weigh in code):
            problem = f"{code.path} must define either {read}(state) or {weigh}(state, value)"
            raise Invalid(problem, "inputs", name)
        if weigh in code:
            for key in sorted(source.model_fields_set & {"sd", "dof", "outliers", "censored"}):
                raise Invalid(
                    f"{weigh} gives the whole likelihood, so this has no effect", "inputs", name, key
                )
            self._sensors[name] = code.function(weigh, ("value", *offered))
            valid = Number(source.min, source.max)
            value = min(max(1.0, valid.low), valid.high)
            length = self._config.lengths.get(name)
            check = partial(_log_likelihoods, TRIAL_PARTICLES)
            self._sensors[name](check, value=np.full(length, value) if length else value, **trial)
        elif name in self._config.lengths:
            raise Invalid(f"a list of numbers needs {weigh}(state, value) in place of {read}", "inputs", name)
        elif source.sd is None:
            raise Invalid(f"'sd', the sensor's noise around {read}, is missing", "inputs", name)
        else:
            self._sensors[name] = code.function(read, offered)
            expected = self._sensors[name](partial(_column, TRIAL_PARTICLES, "a reading"), **trial)
            self._noises[name] = SensorNoise(source, source.sd, math.hypot(expected.std(), source.sd))

    def _shared(self, count: int, key: int) -> dict[str, Any]:
        return {
            "n": count,
            "rng": np.random.default_rng(key),
            "parameters": deepcopy(self._config.parameters),
        }

    def _arguments(self, cloud: Cloud, controls: Mapping[str, Any], key: int) -> dict[str, Any]:
        """What a function may ask for. Its arrays are copies, so it may change them."""
        table = _table(cloud)
        given = {name: controls.get(name, unset) for name, unset in self._controls.items()}
        return self._shared(table.shape[1], key) | {
            "state": dict(zip(self._names, table, strict=True)),
            "controls": {name: np.array(v) if isinstance(v, list) else v for name, v in given.items()},
        }

    def _stack(self, count: int, state: Any) -> Floats:
        if not isinstance(state, Mapping) or state.keys() != set(self._names):
            raise CodeError(f"must return a dict of {', '.join(self._names)}, not {_sketch(state)}")
        return np.array([_column(count, repr(name), state[name]) for name in self._names])

    def _keep(self, cloud: Cloud, table: Floats) -> None:
        cloud["particles"] = np.arange(table.shape[1], dtype=np.float32)[None]
        cloud["origin"] = table[: len(self.variables)].mean(axis=1)
        cloud["memory"] = cloud["memory"] | {"state": table}

    def start(self, count: int, key: int, beliefs: Beliefs) -> Cloud:
        shared = self._shared(count, key)
        table = self._start(partial(self._stack, count), **shared)
        for name, belief in beliefs.items():
            table[self._names.index(name)] = shared["rng"].normal(belief["mean"], belief["sd"], count)
        cloud = even_cloud(np.empty((1, count), np.float32), np.empty(0), {})
        self._keep(cloud, table)
        return cloud

    def move(self, cloud: Cloud, step: Step, key: int) -> None:
        arguments = self._arguments(cloud, step.during, key)
        self._keep(cloud, self._move(partial(self._stack, arguments["n"]), dt=step.elapsed, **arguments))

    def weigh(self, cloud: Cloud, step: Step, key: int) -> None:
        log_weights = cloud["log_weights"] = cloud["log_weights"].copy()
        count, table = len(log_weights), self.health_table(cloud)
        cloud["memory"] = cloud["memory"] | {"inputs": list(self.watched), "health": table}
        for place, (name, value) in enumerate(step.fresh):
            arguments = self._arguments(cloud, step.after, branch(key, 2 * place))
            if (noise := self._noises.get(name)) is None:
                value = np.array(value) if isinstance(value, list) else value
                log_weights += self._sensors[name](partial(_log_likelihoods, count), value=value, **arguments)
            else:
                expected = self._sensors[name](partial(_column, count, "a reading"), **arguments)
                side = noise.parse.side(value)
                added, sums = noise.weigh((expected - value).astype(np.float32), log_weights, side)
                z, sd = noise.surprise(sums, side, key, place)
                index = list(self._noises).index(name)
                health.observe(table, index, z, sd, not side)
                log_weights += added
            if log_weights.max() <= NEVER / 2:
                raise Conflict(f"no particle can explain {name} = {excerpt(value)}")

    def values(self, cloud: Cloud) -> Singles:
        return (_table(cloud)[: len(self.variables)] - cloud["origin"][:, None]).astype(np.float32, order="C")

    def annotate(self, cloud: Cloud, summary: dict[str, Any]) -> None:
        if self._noises:
            summary["health"] |= health.report(self.health_table(cloud), list(self._noises))
        for (name, variable), values in zip(self.variables.items(), _table(cloud), strict=False):
            if not variable.circular:
                clip_belief(summary["beliefs"][name], float(values.min()), float(values.max()))

    def probability(self, cloud: Cloud, variable: str, low: float, high: float) -> float:
        if self.variables[variable].circular:
            return super().probability(cloud, variable, low, high)
        return weight_between(_table(cloud)[self._names.index(variable)], cloud["log_weights"], low, high)

    def scratch_bytes(self, count: int) -> int:
        """The state is copied for each function. What the functions themselves do is unknown."""
        copies = 8 * len(self._names) * (1 + len(self._sensors))
        parts = max((len(noise.mixture[0]) for noise in self._noises.values()), default=0)
        return count * (copies + 4 * parts)

    def example(self) -> Step:
        trial, fresh = self._arguments(self.start(TRIAL_PARTICLES, 0, {}), {}, 0), []
        for name, noise in self._noises.items():
            usual = float(self._sensors[name](partial(_column, TRIAL_PARTICLES, "a reading"), **trial)[0])
            ends = (noise.parse.below - noise.sd, noise.parse.above + noise.sd)
            fresh += [(name, value) for value in (usual, *ends) if math.isfinite(value)]
        return Step(elapsed=1.0, fresh=fresh)


def _table(cloud: Cloud) -> Floats:
    """(names, n): a copy of the particles' state."""
    table: Floats = cloud["memory"]["state"].take(cloud["particles"][0].astype(np.intp), axis=1)
    return table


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
    return np.full(count, values, float)


def _column(count: int, what: str, result: Any) -> Floats:
    values = _shaped(count, what, result)
    if not np.abs(values).max() <= LARGEST:
        raise CodeError(f"gave {what} that is NaN or beyond ±{LARGEST:g}")
    return values


def _log_likelihoods(count: int, result: Any) -> Singles:
    values = _shaped(count, "a log-likelihood", result)
    if not values.max() <= LARGEST:
        raise CodeError("gave a log-likelihood that is NaN or +inf")
    return np.maximum(values, NEVER).astype(np.float32)
