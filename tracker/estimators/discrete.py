"""What the families with one categorical variable share.

A state is one float array: the log-probability of each state; then, if any input stands, the same without
those inputs; and last the seconds since each correlated input was read. An input stands if its latest value
counts once, and at once. Keeping the belief without it lets that value be replaced or withdrawn exactly,
even if it ruled a state out.
"""

import math
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from tracker.base.documents import Probability, normalised, require_keys
from tracker.config.model import ModelConfig
from tracker.errors import Conflict, Invalid
from tracker.estimators.capabilities import Capability, Sample
from tracker.estimators.protocol import Beliefs, Estimator, Input, Prediction, Step, Value, Variable
from tracker.models.emissions import SensorConfig, build_emission
from tracker.models.observations import add
from tracker.models.outcomes import Reader, draw_index, is_generative, outcome_table, reader, running_totals
from tracker.models.update import KEPT, NEW, SAMPLE, update
from tracker.numerics.log_tables import log
from tracker.numerics.logspace import normalise
from tracker.numerics.types import Floats

MAX_STATES = 256
_SMALLEST = sys.float_info.min
_ROUNDING = 1e-5
"""Seconds by which a sum of steps may miss the time that it stands for."""


class DiscreteConfig(ModelConfig):
    """One categorical variable, and inputs that are independent given its state."""

    variable: str = Field(min_length=1)
    """The belief's name."""
    states: list[str] = Field(min_length=2, max_length=MAX_STATES)
    """Its states. Everything else refers to them by name, in any order."""
    prior: dict[str, Probability] | None = None
    """State → probability before the first reading. By default it is uniform, or for an `hmm` the long-run
    distribution, which needs every state to be reachable from every other."""
    inputs: dict[str, SensorConfig] = Field(min_length=1)
    """Name → sensor. Inputs count as independent given the state."""

    @model_validator(mode="after")
    def _names_each_state_once(self) -> Self:
        for index, state in enumerate(self.states):
            if state in self.states[:index]:
                raise Invalid(f"state {state!r} appears twice", "states", index)
        if self.prior is not None:
            require_keys(self.prior, self.states, "state", "prior")
            normalised(self.prior, "prior")
        return self


class Discrete(Estimator[Floats]):
    """One categorical belief, and inputs that are independent given its state."""

    renewable = frozenset({"samples with a correlation time", "inputs watched for faults"})

    def __init__(
        self, config: DiscreteConfig, prior: Mapping[str, float] | None, standing: Collection[str]
    ) -> None:
        super().__init__(config)
        self.variable = config.variable
        self.states = tuple(config.states)
        self.variables = {config.variable: Variable(self.states)}
        self.prior = prior or dict.fromkeys(self.states, 1.0)
        self.sensors = config.inputs
        self.emissions = {
            name: build_emission(name, sensor, self.states, self.prior)
            for name, sensor in config.inputs.items()
        }
        self.inputs = {
            name: Input(config.inputs[name], e.parse, e.scale, inert=not config.inputs[name].weight)
            for name, e in self.emissions.items()
        }
        self._size = len(self.states)
        self._standing = frozenset(standing)
        self._correlated = {
            name: sensor.correlation_time
            for name, sensor in sorted(config.inputs.items())
            if sensor.correlation_time and sensor.kind != "held"
        }
        self._chain = self._size if self._standing else 0
        """Where the belief without standing inputs begins."""
        self._describe_inputs(())

    def _describe_inputs(self, watched: Sequence[str]) -> None:
        """Lays out the sensor table of `models.update`."""
        slots = {name: index - len(self._correlated) for index, name in enumerate(self._correlated)}
        sensor_table: list[float] = []
        self._entries = {}
        for name, emission in self.emissions.items():
            self._entries[name] = float(len(sensor_table)), emission.encode
            sensor_table += [len(emission.sensor), emission.width, self.sensors[name].weight]
            sensor_table += [slots.get(name, 0), self._correlated.get(name, 0)]
            sensor_table += [watched.index(name) if name in watched else -1, *emission.sensor.tolist()]
        self._sensor_table = np.array(sensor_table)

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Floats:
        given = beliefs[self.variable]["probs"] if beliefs and self.variable in beliefs else self.prior
        probabilities = np.array([given[state] for state in self.states], dtype=np.float64)
        logs = log(probabilities / probabilities.sum())
        return np.concatenate((logs, logs if self._standing else (), list(self._correlated.values())))

    def summarise(self, state: Floats) -> dict[str, Any]:
        return {"beliefs": self._beliefs(state.tolist())}

    def _beliefs(self, logs: list[float]) -> Beliefs:
        probs = {}
        for name, own in zip(self.states, logs):  # noqa: B905 (the logs are the longer)
            probs[name] = math.exp(own) if own > -708.0 else _SMALLEST if own > -math.inf else 0.0
        return {self.variable: {"probs": probs}}

    def warm_up(self) -> None:
        super().warm_up()
        emission = next(iter(self.emissions.values()))
        add(np.zeros(self._size), emission.sensor, np.zeros(self._size), 0.0)
        self._normalise(self.start(), ())
        self._update(self.start(), Step())

    def warnings(self) -> Iterable[Invalid]:
        for emission in self.emissions.values():
            yield from emission.warnings()

    def renew(self, state: Floats) -> Floats:
        kept = self._size * (2 if self._standing else 1)
        return np.append(state[:kept], self.start()[kept:])

    def layout(self) -> dict[str, str]:
        return super().layout() | {"samples with a correlation time": ", ".join(self._correlated) or "none"}

    def predict_readings(
        self, state: Floats, inputs: Sequence[str], variables: Sequence[str]
    ) -> dict[str, Prediction]:
        self.require("rank")
        predictions: dict[str, Prediction] = {}
        for name in inputs:
            sensor = self.sensors[name]
            table = outcome_table(sensor, self.emissions[name]) if sensor.weight else "its weight is 0"
            joint = table if isinstance(table, str) else {self.variable: table * np.exp(state[: self._size])}
            predictions[name] = joint
        return predictions

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        self.require("sample")
        state, waits = self._draw_start(random), dict.fromkeys(self._readers, 0.0)
        truth = {self.variable: self.states[state]}
        return (Sample(truth, self._draw_readings(state, waits, step.elapsed, random)) for step in steps)

    def lacks(self) -> dict[Capability, str]:
        if self._drawn():
            return super().lacks()
        return super().lacks() | {"sample": "where no input is an independent reading of the state"}

    def _drawn(self) -> list[str]:
        """The inputs that a sensor model can give. An event drops repeats, so it is none of them."""
        return [
            name
            for name, sensor in self.sensors.items()
            if sensor.kind != "event" and is_generative(sensor) and not sensor.source
        ]

    @cached_property
    def _readers(self) -> dict[str, Reader]:
        """For the drawn inputs of which each reading counts once."""
        names = [
            name for name in self._drawn() if self.sensors[name].kind == "sample" or name in self._standing
        ]
        return {name: reader(self.sensors[name], self.emissions[name]) for name in names}

    def _draw_start(self, random: np.random.Generator) -> int:
        return draw_index(running_totals(np.exp(self.start()[: self._size])), random)

    def _draw_readings(
        self, state: int, waits: dict[str, float], elapsed: float, random: np.random.Generator
    ) -> dict[str, Value]:
        """An input `waits` for its correlation time, so that each reading is a whole, independent one."""
        readings = {}
        for name, read in self._readers.items():
            waits[name] -= elapsed
            if waits[name] <= _ROUNDING:
                readings[name], waits[name] = read(state, random), self._correlated.get(name, 0.0)
        return readings

    def _update(self, state: Floats, step: Step) -> float:
        """Applies the step's samples and standing findings in place.

        Returns the log-likelihood of what is new, given what stays.
        """
        size, ages, readings = self._size, len(self._correlated), self._readings(step)
        total = update(state, size, self._chain, ages, float(step.elapsed), self._sensor_table, readings)
        if not total > -math.inf:
            raise self._conflict(step, total)
        return total

    def _readings(self, step: Step) -> Floats:
        """The step's standing findings and samples, as `update` takes them."""
        numbers: list[float] = []
        if self._standing:
            for name, value in step.after.items():
                if name in self._standing:
                    entry, encode = self._entries[name]
                    numbers += (KEPT if step.during.get(name) == value else NEW, entry)
                    numbers += encode(value)
        for name, value in step.fresh:
            entry, encode = self._entries[name]
            numbers += (SAMPLE, entry)
            numbers += encode(value)
        return np.array(numbers)

    def _conflict(self, step: Step, total: float) -> Conflict:
        """Why `update` gave this total, which is NaN or −inf."""
        findings = [atom for atom in step.after.items() if atom[0] in self._standing]
        for name, value in (*findings, *step.fresh):
            try:
                self.emissions[name].add(np.zeros(self._size), value, 1.0)
            except Conflict as absurd:
                return absurd
        kept = [(name, value) for name, value in findings if step.during.get(name) == value]
        new = [atom for atom in findings if atom not in kept]
        return _impossible(kept if math.isnan(total) else [*step.fresh, *new])

    def _normalise(self, state: Floats, readings: Iterable[tuple[str, Value]]) -> float:
        """Normalises the belief in place and returns the log of its sum. A conflict names `readings`."""
        log_total = normalise(state, self._size)
        if log_total == -math.inf:
            raise _impossible(readings)
        return log_total


def _impossible(readings: Iterable[tuple[str, Value]]) -> Conflict:
    named = ", ".join(f"{name} = {value!s:.60}" for name, value in list(readings)[:20])
    return Conflict(f"no state that is still possible can give {named}")
