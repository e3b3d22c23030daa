"""Exact sequential updates of a belief about something that does not change."""

from collections.abc import Iterable
from typing import ClassVar

import numpy as np

from tracker.errors import Invalid
from tracker.estimators.discrete import Discrete, DiscreteConfig
from tracker.estimators.emissions import Floats
from tracker.estimators.protocol import Beliefs, Step, Value


class Bayes(Discrete):
    """posterior ∝ prior · Π P(sample | state) · Π P(finding in force | state).

    After the posterior, a state keeps the belief without held findings, so that one can be replaced or
    withdrawn exactly, even if it ruled a state out.
    """

    Config: ClassVar[type[DiscreteConfig]] = DiscreteConfig
    temporal = False

    def __init__(self, config: DiscreteConfig) -> None:
        super().__init__(config)
        held = [name for name, sensor in config.inputs.items() if sensor.kind == "held"]
        for name in held:
            if config.inputs[name].correlation_time is not None:
                message = "a held finding counts once in this family, so it has no correlation time"
                raise Invalid(message, "inputs", name, "correlation_time")
        self._holds = bool(held)

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Floats:
        state = super().start(key, beliefs)
        return np.concatenate((state[: self._size], state)) if self._holds else state

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        state = state.copy()
        if not self._holds:
            self._weigh_samples(state, step)
            return state, self._normalise(state, step.fresh)

        posterior, from_samples = state[: self._size], state[self._size :]
        kept = {name: value for name, value in step.after.items() if step.during.get(name) == value}
        new = [(name, value) for name, value in step.after.items() if name not in kept]
        findings = np.zeros(self._size)
        self._weigh_findings(findings, kept.items())
        log_before = self._normalise(from_samples[: self._size] + findings, kept.items())
        self._weigh_findings(findings, new)
        self._weigh_samples(from_samples, step)
        np.add(from_samples[: self._size], findings, out=posterior)
        log_after = self._normalise(posterior, [*step.fresh, *new])
        self._normalise(from_samples, step.fresh)
        return state, log_after - log_before

    def warnings(self) -> Iterable[Invalid]:
        yield from super().warnings()
        for state, probability in self.prior.items():
            if probability == 0:
                yield Invalid(f"with a prior of 0, no evidence can make {state!r} possible", "prior", state)

    def layout(self) -> dict[str, str]:
        return super().layout() | {"held findings": "some" if self._holds else "none"}

    def _weigh_findings(self, total: Floats, findings: Iterable[tuple[str, Value]]) -> None:
        for name, value in findings:
            self.emissions[name].add(total, value, self.sensors[name].weight)
