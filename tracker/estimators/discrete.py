"""What the families with one categorical variable share.

A state is one float array: the log-probability of each state; then, if any input stands, the same without
those inputs; and last the seconds since each correlated input was read. An input stands if its latest value
counts once, and at once. Keeping the belief without it lets that value be replaced or withdrawn exactly,
even if it ruled a state out.
"""

import math
import sys
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Self

import numpy as np
from pydantic import Field, model_validator

from tracker.documents import Probability, normalised, require_keys
from tracker.errors import Invalid
from tracker.estimators.config import ModelConfig
from tracker.estimators.emissions import Floats, SensorConfig, build_emission
from tracker.estimators.protocol import Beliefs, Conflict, Estimator, Input, Step, Value, Variable
from tracker.kernels import kernel

MAX_STATES = 256
_SMALLEST = sys.float_info.min


class DiscreteConfig(ModelConfig):
    variable: str = Field(min_length=1)
    states: list[str] = Field(min_length=2, max_length=MAX_STATES)
    prior: dict[str, Probability] | None = None
    inputs: dict[str, SensorConfig] = Field(min_length=1)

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
        self.inputs = {name: Input(config.inputs[name], e.parse) for name, e in self.emissions.items()}
        self._size = len(self.states)
        self._standing = frozenset(standing)
        self._correlated = {
            name: sensor.correlation_time
            for name, sensor in sorted(config.inputs.items())
            if sensor.correlation_time and sensor.kind != "held"
        }
        slots = {name: index - len(self._correlated) for index, name in enumerate(self._correlated)}
        self._readers = {
            name: (
                self.emissions[name].add,
                sensor.weight,
                slots.get(name, 0),
                self._correlated.get(name, 0.0),
            )
            for name, sensor in config.inputs.items()
        }

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Floats:
        given = beliefs[self.variable]["probs"] if beliefs and self.variable in beliefs else self.prior
        probabilities = np.array([given[state] for state in self.states], dtype=np.float64)
        with np.errstate(divide="ignore"):
            logs = np.log(probabilities / probabilities.sum())
        return np.append(np.tile(logs, 2 if self._standing else 1), list(self._correlated.values()))

    def summarise(self, state: Floats) -> dict[str, Any]:
        probs = {}
        for name, log in zip(self.states, state.tolist()):  # noqa: B905 (the array is the longer)
            probs[name] = math.exp(log) if log > -708 else _SMALLEST if log > -math.inf else 0.0
        return {"beliefs": {self.variable: {"probs": probs}}}

    def warm_up(self) -> None:
        super().warm_up()
        for emission in self.emissions.values():
            emission.warm_up()

    def warnings(self) -> Iterable[Invalid]:
        for emission in self.emissions.values():
            yield from emission.warnings()

    def renew(self, state: Floats) -> Floats:
        kept = self._size * (2 if self._standing else 1)
        return np.append(state[:kept], self.start()[kept:])

    def layout(self) -> dict[str, str]:
        return super().layout() | {"samples with a correlation time": ", ".join(self._correlated) or "none"}

    def _weigh(self, state: Floats, step: Step) -> float:
        """Applies the step's samples and standing findings in place.

        Returns the log-likelihood of what is new, given what stays.
        """
        if not self._standing:
            self._weigh_samples(state, step)
            return self._normalise(state, step.fresh)

        posterior, base = state[: self._size], state[self._size :]
        kept: list[tuple[str, Value]] = []
        new: list[tuple[str, Value]] = []
        for name, value in step.after.items():
            if name in self._standing:
                (kept if step.during.get(name) == value else new).append((name, value))
        findings = np.zeros(self._size)
        self._weigh_findings(findings, kept)
        log_before = self._normalise(base[: self._size] + findings, kept)
        self._weigh_findings(findings, new)
        self._weigh_samples(base, step)
        np.add(base[: self._size], findings, out=posterior)
        log_after = self._normalise(posterior, [*step.fresh, *new])
        self._normalise(base, step.fresh)
        return log_after - log_before

    def _weigh_findings(self, total: Floats, findings: Iterable[tuple[str, Value]]) -> None:
        for name, value in findings:
            add, weight, _, _ = self._readers[name]
            add(total, value, weight)

    def _weigh_samples(self, state: Floats, step: Step) -> None:
        """Adds the fresh readings' log-likelihoods in place. One that comes early counts in part."""
        if self._correlated:
            _age(state, len(self._correlated), step.elapsed)
        for name, value in step.fresh:
            add, weight, slot, correlation_time = self._readers[name]
            if slot:
                weight *= min(1.0, state.item(slot) / correlation_time)
                state[slot] = 0.0
            add(state, value, weight)

    def _normalise(self, state: Floats, readings: Iterable[tuple[str, Value]]) -> float:
        """Normalises the belief in place and returns the log of its sum. A conflict names `readings`."""
        log_total = normalise(state, self._size)
        if log_total == -math.inf:
            named = ", ".join(f"{name} = {value!s:.60}" for name, value in list(readings)[:20])
            raise Conflict(f"no state that is still possible can give {named}")
        return log_total


@kernel()
def normalise(logs: Floats, size: int) -> float:
    """Shifts the first `size` log-weights to log-probabilities, and returns the log of their sum."""
    top = -math.inf
    for i in range(size):
        top = max(top, logs[i])
    if top == -math.inf:
        return top
    total = 0.0
    for i in range(size):
        logs[i] -= top
        total += math.exp(logs[i])
    log_total = math.log(total)
    for i in range(size):
        logs[i] -= log_total
    return top + log_total


@kernel()
def _age(state: Floats, count: int, elapsed: float) -> None:
    for i in range(len(state) - count, len(state)):
        state[i] += elapsed
